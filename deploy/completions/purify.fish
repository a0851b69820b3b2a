# Completion for purify and purifyd. Commands and options come from their own --help.
function __purify_options
    set -l words (commandline -opc)
    string match -q '*purifyd' $words[1]; and set words $words[1]
    $words[1..2] --help 2>/dev/null | string replace -rf '^  (--[a-z-]+)\S* +' '$1\t'
end

function __purify_commands
    set -l words (commandline -opc)
    $words[1] --help | string replace -rf '^  ([a-z]+) +' '$1\t'
end

complete -c purify -n __fish_use_subcommand -f -a '(__purify_commands)'
complete -c purify -c purifyd -n 'string match -q -- "-*" (commandline -ct)' -a '(__purify_options)'
