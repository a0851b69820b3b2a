#include "tools/options.h"

#include <math.h>

enum {
    MAX_OPTIONS = 24
};

static char *describe(const struct option *option)
{
    double value = option->size ? (double)*option->size : option->real ? *option->real : -1;
    bool has_default =
        (option->size || option->real) && value >= option->least && value <= option->most;
    return has_default ? g_strdup_printf("%s (default %g)", option->help, value)
                       : g_strdup(option->help);
}

static bool store(const struct option *option, const char *text, GError **error)
{
    if (!text)
        return !option->required || FAIL(error, "--%s is required; see --help", option->name);
    if (option->text) {
        *option->text = g_strdup(text);
        return true;
    }
    char *end = NULL;
    double value = g_ascii_strtod(text, &end);
    if (end == text || *end || !(value >= option->least && value <= option->most) ||
        (option->size && value != floor(value)))
        return FAIL(error, "--%s must be a%s number from %.10g to %.10g, not '%s'", option->name,
                    option->size ? " whole" : "", option->least, option->most, text);
    if (option->size)
        *option->size = (size_t)value;
    else
        *option->real = value;
    return true;
}

char **options_parse(const struct usage *usage, int argc, char **argv, GError **error)
{
    g_autoptr(GPtrArray) strings = g_ptr_array_new_with_free_func(g_free);
    GOptionEntry entries[MAX_OPTIONS + 2] = {0};
    char *texts[MAX_OPTIONS] = {0};
    gboolean flags[MAX_OPTIONS] = {0};
    size_t count = 0;
    for (const struct option *option = usage->options; option && option->name; option++, count++) {
        g_assert(count < MAX_OPTIONS);
        g_ptr_array_add(strings, describe(option));
        entries[count] =
            (GOptionEntry){.long_name = option->name,
                           .arg = option->flag ? G_OPTION_ARG_NONE : G_OPTION_ARG_FILENAME,
                           .arg_data = option->flag ? (void *)&flags[count] : (void *)&texts[count],
                           .description = strings->pdata[count],
                           .arg_description = option->placeholder};
    }
    g_auto(GStrv) operands = NULL;
    entries[count] = (GOptionEntry){
        .long_name = G_OPTION_REMAINING, .arg = G_OPTION_ARG_FILENAME_ARRAY, .arg_data = &operands};

    g_autoptr(GOptionContext) context = g_option_context_new(usage->operands);
    g_autofree char *example = g_strconcat("Example:\n  ", usage->example, NULL);
    g_option_context_set_summary(context, usage->summary);
    g_option_context_set_description(context, example);
    g_option_context_add_main_entries(context, entries, NULL);
    g_autofree char **arguments = g_memdup2(argv, ((size_t)argc + 1) * sizeof *argv);
    char **unparsed = arguments;
    bool valid = g_option_context_parse(context, &argc, &unparsed, error);
    for (size_t i = 0; i < count; i++) {
        if (usage->options[i].flag)
            *usage->options[i].flag = flags[i];
        else
            valid = valid && store(&usage->options[i], texts[i], error);
        g_free(texts[i]);
    }
    if (!valid)
        return NULL;
    if (usage->operands && !operands)
        return FAIL_NULL(error, "expected %s; see --help", usage->operands);
    if (!usage->operands && operands)
        return FAIL_NULL(error, "unexpected argument '%s'; see --help", operands[0]);
    return operands ? g_steal_pointer(&operands) : g_new0(char *, 1);
}

char *options_command_line(int argc, char **argv)
{
    GString *line = g_string_new("purify");
    for (int i = 0; i < argc; i++) {
        bool plain = g_regex_match_simple("^[\\w./:=,-]+$", argv[i], G_REGEX_RAW, 0);
        g_autofree char *quoted = g_shell_quote(argv[i]);
        g_string_append_printf(line, " %s", plain ? argv[i] : quoted);
    }
    return g_string_free(line, false);
}

char **options_split(const char *option, const char *list, GError **error)
{
    g_auto(GStrv) items = g_strsplit(list, ",", -1);
    g_auto(GStrv) distinct = g_new0(char *, g_strv_length(items) + 1);
    size_t count = 0;
    for (char **item = items; *item; item++)
        if (*g_strstrip(*item) && !g_strv_contains((const char *const *)distinct, *item))
            distinct[count++] = g_strdup(*item);
    return count ? g_steal_pointer(&distinct) : FAIL_NULL(error, "no %s is named", option);
}
