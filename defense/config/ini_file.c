#include "defense/config/ini_file.h"

#include "model/base/paths.h"
#include "model/base/text_file.h"

#include <ini.h>
#include <string.h>

enum {
    MAX_LINE = 8192
};

static void setting_free(void *element)
{
    struct ini_setting *setting = element;
    g_free(setting->key);
    g_free(setting->value);
    g_free(setting);
}

static void section_free(void *element)
{
    IniSection *section = element;
    g_free(section->kind);
    g_free(section->name);
    g_ptr_array_unref(section->settings);
    g_free(section);
}

static const struct ini_setting *find_setting(const IniSection *section, const char *key)
{
    for (size_t i = 0; section && i < section->settings->len; i++) {
        const struct ini_setting *setting = section->settings->pdata[i];
        if (g_strcmp0(setting->key, key) == 0)
            return setting;
    }
    return NULL;
}

const IniSection *ini_find_section(const IniFile *file, const char *kind, const char *name)
{
    for (size_t i = 0; i < file->sections->len; i++) {
        const IniSection *section = file->sections->pdata[i];
        if (g_str_equal(section->kind, kind) && g_str_equal(section->name, name))
            return section;
    }
    return NULL;
}

static bool add_section(IniFile *file, const char *text, size_t line, GError **error)
{
    g_auto(GStrv) parts = g_regex_split_simple(
        "^\\[\\s*(\\w+)\\s*([^\\]]*?)\\s*\\]\\s*(?:[;#].*)?$", text, G_REGEX_RAW, 0);
    if (g_strv_length(parts) < 3)
        return FAIL(error, "a section header looks like [server] or [model NAME]");
    g_autofree char *kind = g_ascii_strdown(parts[1], -1);
    const IniSection *earlier = ini_find_section(file, kind, parts[2]);
    if (earlier)
        return FAIL(error, "this section already appears on line %zu", earlier->line);
    IniSection *section = g_new(IniSection, 1);
    *section = (IniSection){file->path, line, g_steal_pointer(&kind), g_strdup(parts[2]),
                            g_ptr_array_new_with_free_func(setting_free)};
    g_ptr_array_add(file->sections, section);
    return true;
}

static char *unquoted(const char *value)
{
    size_t length = strlen(value);
    bool quoted =
        length >= 2 && strchr("\"'", value[0]) && strchr(value + 1, value[0]) == value + length - 1;
    return quoted ? g_strndup(value + 1, length - 2) : g_strdup(value);
}

static int keep_setting(void *context, G_GNUC_UNUSED const char *section, const char *key,
                        const char *value)
{
    struct ini_setting *setting = context;
    setting->key = g_ascii_strdown(key, -1);
    setting->value = unquoted(value);
    return true;
}

/* inih gets one line at a time, since it reports neither lines nor empty sections. */
static bool add_setting(IniFile *file, const char *text, size_t line, GError **error)
{
    if (file->sections->len == 0)
        return FAIL(error, "this line is outside any section");
    IniSection *section = file->sections->pdata[file->sections->len - 1];
    struct ini_setting *setting = g_new0(struct ini_setting, 1);
    setting->line = line;
    g_ptr_array_add(section->settings, setting);
    ini_use_stack = true;
    ini_max_line = MAX_LINE + 3;
    ini_inline_comment_prefixes = ";#";
    if (strlen(text) > MAX_LINE)
        return FAIL(error, "the line is longer than %d bytes", MAX_LINE);
    if (ini_parse_string(text, keep_setting, setting) != 0 || !setting->key)
        return FAIL(error, "expected 'key = value', a [section] or a comment");
    const struct ini_setting *first = find_setting(section, setting->key);
    return first == setting ||
           FAIL(error, "'%s' is already set on line %zu", setting->key, first->line);
}

IniFile *ini_file_read(const char *path, GError **error)
{
    g_auto(GStrv) lines = text_file_lines(path, error);
    if (!lines)
        return NULL;
    g_autoptr(IniFile) file = g_new(IniFile, 1);
    *file = (IniFile){g_strdup(path), g_path_get_dirname(path),
                      g_ptr_array_new_with_free_func(section_free)};
    for (size_t i = 0; lines[i]; i++) {
        const char *line = lines[i];
        if (line[0] == '\0')
            continue;
        if (!(line[0] == '[' ? add_section : add_setting)(file, line, i + 1, error)) {
            g_prefix_error(error, "%s:%zu: ", path, i + 1);
            return NULL;
        }
    }
    return g_steal_pointer(&file);
}

void ini_file_free(IniFile *file)
{
    if (!file)
        return;
    g_ptr_array_unref(file->sections);
    g_free(file->path);
    g_free(file->folder);
    g_free(file);
}

bool ini_blame(const IniSection *section, const char *key, GError **error)
{
    const struct ini_setting *setting = find_setting(section, key);
    if (section)
        g_prefix_error(error, "%s:%zu: ", section->path, setting ? setting->line : section->line);
    return false;
}

bool ini_check_keys(const IniSection *section, const char *const *known, GError **error)
{
    for (size_t i = 0; section && i < section->settings->len; i++) {
        const char *key = ((const struct ini_setting *)section->settings->pdata[i])->key;
        if (!g_strv_contains(known, key)) {
            g_autofree char *list = g_strjoinv(", ", (char **)known);
            /* A pasted secret that ends in = reads as a key. Ours have no digits. */
            bool secret = strlen(key) >= 16 && strpbrk(key, G_CSET_DIGITS);
            return INI_FAIL(section, key, error, "unknown key '%s'; this section takes %s",
                            secret ? "..." : key, list);
        }
    }
    return true;
}

const char *ini_text(const IniSection *section, const char *key)
{
    const struct ini_setting *setting = find_setting(section, key);
    return setting ? setting->value : NULL;
}

char *ini_path(const IniFile *file, const IniSection *section, const char *key, GError **error)
{
    if (*ini_text(section, key))
        return paths_resolve(ini_text(section, key), file->folder);
    (void)INI_FAIL(section, key, error, "%s names no file", key);
    return NULL;
}

char **ini_list(const IniSection *section, const char *key)
{
    const char *text = ini_text(section, key);
    g_auto(GStrv) pieces = g_strsplit(text ? text : "", ",", -1);
    GPtrArray *items = g_ptr_array_new();
    for (char **piece = pieces; *piece; piece++)
        if (*g_strstrip(*piece))
            g_ptr_array_add(items, unquoted(*piece));
    g_ptr_array_add(items, NULL);
    return (char **)g_ptr_array_free(items, false);
}

bool ini_parse_size(const IniSection *section, const char *key, const char *text, size_t least,
                    size_t most, size_t *value, GError **error)
{
    guint64 number = 0;
    if (!g_ascii_string_to_unsigned(text, 10, least, most, &number, NULL))
        return INI_FAIL(section, key, error, "%s must be a whole number from %zu to %zu, not '%s'",
                        key, least, most, text);
    *value = number;
    return true;
}

bool ini_parse_real(const IniSection *section, const char *key, const char *text, double least,
                    double most, double *value, GError **error)
{
    char *end = NULL;
    *value = g_ascii_strtod(text, &end);
    return (!*end && *value >= least && *value <= most) ||
           INI_FAIL(section, key, error, "%s must be a number from %.0f to %.0f, not '%s'", key,
                    least, most, text);
}

bool ini_parse_choice(const IniSection *section, const char *key, const char *text,
                      const char *const *choices, size_t *value, GError **error)
{
    for (size_t i = 0; choices[i]; i++) {
        if (g_ascii_strcasecmp(text, choices[i]) == 0) {
            *value = i;
            return true;
        }
    }
    g_autofree char *list = g_strjoinv(", ", (char **)choices);
    return INI_FAIL(section, key, error, "%s must be one of %s, not '%s'", key, list, text);
}

bool ini_size(const IniSection *section, const char *key, size_t least, size_t most, size_t *value,
              GError **error)
{
    const char *text = ini_text(section, key);
    return !text || ini_parse_size(section, key, text, least, most, value, error);
}

bool ini_choice(const IniSection *section, const char *key, const char *const *choices,
                size_t *value, GError **error)
{
    const char *text = ini_text(section, key);
    return !text || ini_parse_choice(section, key, text, choices, value, error);
}

bool ini_flag(const IniSection *section, const char *key, bool *value, GError **error)
{
    static const char *const words[] = {"no", "yes", "false", "true", "off", "on", "0", "1", NULL};
    size_t word = *value;
    bool valid = ini_choice(section, key, words, &word, error);
    *value = word % 2 == 1;
    return valid;
}
