#include "tools/output.h"

#include <csv.h>
#include <errno.h>
#include <stdio.h>
#include <unistd.h>

bool output_prepare(const char *option, const char *path, GError **error)
{
    if (!*path || g_str_has_suffix(path, "/") || g_file_test(path, G_FILE_TEST_IS_DIR))
        return FAIL(error, "--%s must name a regular file, and '%s' does not", option, path);
    if (g_str_equal(path, "-") ||
        (!g_file_test(path, G_FILE_TEST_IS_REGULAR) && access(path, W_OK) == 0))
        return true;
    g_autofree char *folder = g_path_get_dirname(path);
    if (g_mkdir_with_parents(folder, 0777) != 0 || access(folder, W_OK) != 0)
        return FAIL(error, "cannot write in %s: %s", folder, g_strerror(errno));
    return true;
}

bool output_write_text(const char *path, const char *text, GError **error)
{
    FILE *file = g_str_equal(path, "-") ? stdout : fopen(path, "we");
    bool written = file && fputs(text, file) >= 0;
    if (file && (file == stdout ? fflush(file) : fclose(file)) != 0)
        written = false;
    return written || FAIL(error, "cannot write %s: %s", path, g_strerror(errno));
}

static void append_cell(GString *csv, const char *shield, const char *text, char end)
{
    g_autofree char *valid = g_utf8_make_valid(text, -1);
    g_autofree char *cell =
        g_strconcat(*text && strchr("=+-@ \t\r\n", *text) ? shield : "", valid, NULL);
    size_t size = csv_write(NULL, 0, cell, strlen(cell));
    g_string_set_size(csv, csv->len + size);
    csv_write(csv->str + csv->len - size, size, cell, strlen(cell));
    g_string_append_c(csv, end);
}

void csv_append_text(GString *csv, const char *text, char end)
{
    append_cell(csv, "'", text, end);
}

void csv_append_path(GString *csv, const char *path, char end)
{
    append_cell(csv, "./", path, end);
}
