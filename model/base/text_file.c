#include "model/base/text_file.h"

#include <string.h>

#define BYTE_ORDER_MARK "\xef\xbb\xbf"
#define NO_BREAK_SPACE "\xc2\xa0" /* comes with text pasted from a web page */

char **text_file_lines(const char *path, GError **error)
{
    g_autofree char *text = NULL;
    size_t size = 0;
    if (!g_file_get_contents(path, &text, &size, error))
        return NULL;
    if (strlen(text) != size)
        return FAIL_NULL(error, "%s: it has zero bytes, as UTF-16 does; save it as UTF-8", path);
    g_autoptr(GString) plain = g_string_new(text);
    g_string_replace(plain, BYTE_ORDER_MARK, "", 0);
    g_string_replace(plain, NO_BREAK_SPACE, " ", 0);
    char **lines = g_regex_split_simple("\r\n|\r|\n", plain->str, G_REGEX_RAW, 0);
    for (char **line = lines; *line; line++)
        if (*g_strstrip(*line) == '#' || **line == ';')
            **line = '\0';
    return lines;
}
