#include "model/classifier/labels.h"

#include "model/base/paths.h"
#include "model/base/text_file.h"

enum {
    IMAGENET_CLASSES = 1000,
    MAX_TITLE_LINES = 8, /* down to a table's heading */
};

#define INDEX_TITLE "^\\W*(class|label)?.?(index|idx|id|number)\\W*$"
#define NAME_TITLE "^\\W*(\\w*.?name|label|class|description)\\W*$"

#define CSV_ESCAPE "\"(?=\")"
#define PYTHON_ESCAPE "\\\\(?=['\"])"

/* Each has the groups `index`, which may be empty, and `name`. */
#define QUOTED "(?|'(?<name>(?:[^'\\\\]|\\\\.)*+)'|\"(?<name>(?:[^\"\\\\]|\\\\.)*+)\")"
#define IN_PYTHON                                                                                  \
    "(?J)(?:['\"]?(?<index>\\d+)['\"]?\\s*:\\s*)?" QUOTED "(?:\\s*:\\s*(?<index>\\d+))?"
#define AFTER_INDEX "^\"?(?<index>\\d+)\"?\\h*[\\h:,;]\\h*(?|\"(?<name>.*)\"|(?<name>.+))$"
#define ALONE "^(?<index>)(?|\"(?<name>[^\"\\n]*)\"|(?<name>.+))$"

/* `labels` has its final length. Without an `index`, it is the `position`th. */
static bool place(GPtrArray *labels, const char *index, size_t position, const char *name,
                  GError **error)
{
    guint64 at = position;
    if (!name)
        return FAIL(error, "label %zu is not text", position);
    if ((index && *index &&
         !g_ascii_string_to_unsigned(index, 10, 0, labels->len - 1, &at, NULL)) ||
        labels->pdata[at])
        return FAIL(error, "the indices must go from 0 to %u, once each, and '%s' has '%s'",
                    labels->len - 1, name, index);
    labels->pdata[at] = g_utf8_make_valid(name, -1);
    return true;
}

static void make_room(GPtrArray *labels, int count)
{
    g_ptr_array_set_size(labels, 0);
    g_ptr_array_set_size(labels, count);
}

bool labels_from_json(GPtrArray *labels, const cJSON *json, GError **error)
{
    make_room(labels, cJSON_GetArraySize(json));
    size_t position = 0;
    const cJSON *item = NULL;
    cJSON_ArrayForEach (item, json) {
        const cJSON *name = cJSON_IsArray(item) && item->child ? item->child->prev : item;
        g_autofree char *number = item->string && cJSON_IsNumber(item) ? cJSON_Print(item) : NULL;
        if (!place(labels, number ? number : item->string, position++,
                   number ? item->string : cJSON_GetStringValue(name), error))
            return false;
    }
    return true;
}

/* The index and the name of each match, in turn. What matches `escape` is dropped from a name. */
static GPtrArray *find_all(const char *pattern, const char *text, const char *escape)
{
    g_autoptr(GRegex) regex = g_regex_new(pattern, G_REGEX_MULTILINE, 0, NULL);
    g_autoptr(GRegex) escapes = escape ? g_regex_new(escape, 0, 0, NULL) : NULL;
    g_autoptr(GMatchInfo) match = NULL;
    GPtrArray *found = g_ptr_array_new_with_free_func(g_free);
    if (!regex) /* a heading of thousands of columns */
        return found;
    for (g_regex_match(regex, text, 0, &match); g_match_info_matches(match);
         g_match_info_next(match, NULL)) {
        g_ptr_array_add(found, g_match_info_fetch_named(match, "index"));
        g_autofree char *name = g_match_info_fetch_named(match, "name");
        g_ptr_array_add(found, escapes ? g_regex_replace_literal(escapes, name, -1, 0, "", 0, NULL)
                                       : g_steal_pointer(&name));
    }
    return found;
}

/* The pattern of a row under this heading, or NULL if it names no index and label. */
static char *row_pattern(const char *heading, const char *separator)
{
    g_auto(GStrv) titles = g_strsplit(heading, separator, -1);
    g_autoptr(GString) pattern = g_string_new("^");
    bool has_index = false;
    bool has_name = false;
    for (char **title = titles; *title; title++) {
        g_string_append(pattern, title == titles ? "" : separator);
        if (!has_index && g_regex_match_simple(INDEX_TITLE, *title, G_REGEX_CASELESS, 0)) {
            g_string_append(pattern, "[ \"]*(?<index>\\d+)(?:\\.0*)?[ \"]*");
            has_index = true;
        } else if (!has_name && g_regex_match_simple(NAME_TITLE, *title, G_REGEX_CASELESS, 0)) {
            g_string_append_printf(pattern,
                                   " *(?|\"(?<name>(?:[^\"]|\"\")*)\"|(?<name>[^%s\\n]*?)) *",
                                   title[1] ? separator : "");
            has_name = true;
        } else {
            g_string_append_printf(pattern, "(?:\"[^\"]*\"|[^%s\\n]*)", separator);
        }
    }
    return has_index && has_name ? g_strconcat(pattern->str, separator, "*$", NULL) : NULL;
}

static GPtrArray *find_in_lines(const char *text)
{
    g_auto(GStrv) lines = g_strsplit(text, "\n", MAX_TITLE_LINES + 1);
    for (size_t i = 0; i < MAX_TITLE_LINES && lines[i]; i++) {
        for (const char *separator = ",;\t"; *separator; separator++) {
            g_autofree char *row = row_pattern(lines[i], (char[]){*separator, '\0'});
            if (row)
                return find_all(row, text, CSV_ESCAPE);
        }
    }
    g_autoptr(GPtrArray) alone = find_all(ALONE, text, NULL);
    g_autoptr(GPtrArray) indexed = find_all(AFTER_INDEX, text, CSV_ESCAPE);
    bool from_zero = false; /* or the numbers are part of the names, as in "30 km/h" */
    for (size_t i = 0; i < indexed->len; i += 2)
        from_zero |= g_str_equal(indexed->pdata[i], "0");
    return from_zero && indexed->len == alone->len ? g_steal_pointer(&indexed)
                                                   : g_steal_pointer(&alone);
}

bool labels_parse(GPtrArray *labels, const char *text, GError **error)
{
    if (!g_utf8_validate(text, -1, NULL))
        return FAIL(error, "it is not UTF-8; save it as that");
    text += strspn(text, " \t\r\n");
    bool is_literal = g_regex_match_simple("^[{[]\\s*(['\"[]|\\d+\\s*:)", text, 0, 0);
    g_autoptr(cJSON) json = is_literal ? cJSON_ParseWithOpts(text, NULL, true) : NULL;
    const cJSON *inner = json_member(json, "id2label");
    if (json)
        return labels_from_json(labels, inner ? inner : json, error);
    g_autoptr(GPtrArray) found =
        is_literal ? find_all(IN_PYTHON, text, PYTHON_ESCAPE) : find_in_lines(text);
    make_room(labels, (int)found->len / 2);
    for (size_t i = 0; i < labels->len; i++)
        if (!place(labels, found->pdata[2 * i], i, found->pdata[2 * i + 1], error))
            return false;
    return true;
}

bool labels_read(GPtrArray *labels, const char *path, GError **error)
{
    g_auto(GStrv) lines = text_file_lines(path, error);
    if (!lines)
        return false;
    g_autofree char *text = g_strjoinv("\n", lines);
    if (labels_parse(labels, text, error) && (labels->len > 0 || FAIL(error, "it has no labels")))
        return true;
    g_prefix_error(error, "%s: ", path);
    return false;
}

bool labels_complete(GPtrArray *labels, size_t classes, GError **error)
{
    g_autofree char *imagenet = paths_resolve("shipped:imagenet/labels.txt", NULL);
    if (labels->len == 0 && classes == IMAGENET_CLASSES && !labels_read(labels, imagenet, error))
        return false;
    if (labels->len == 0)
        for (size_t i = 0; i < classes; i++)
            g_ptr_array_add(labels, g_strdup_printf("%zu", i));
    if (labels->len != classes)
        return FAIL(error, "it has %u labels, from '%.40s' to '%.40s', for %zu classes",
                    labels->len, (char *)labels->pdata[0], (char *)labels->pdata[labels->len - 1],
                    classes);
    return true;
}
