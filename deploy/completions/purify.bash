# Completion for purify and purifyd. Commands and options come from their own --help.
_purify() {
    local word=${COMP_WORDS[COMP_CWORD]} names=
    if [[ $1 == *purify && $COMP_CWORD == 1 ]]; then
        names=$("$1" --help | sed -n 's/^  \([a-z]\+\) .*/\1/p')
    elif [[ $word == -* ]]; then
        local command=("$1")
        [[ $1 == *purify ]] && command+=("${COMP_WORDS[1]}")
        names=$("${command[@]}" --help 2>/dev/null | sed -n 's/^  \(-., \)\?\(--[a-z-]*\).*/\2/p')
    fi
    mapfile -t COMPREPLY < <(compgen -W "$names" -- "$word")
}
complete -o default -F _purify purify purifyd
