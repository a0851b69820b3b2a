#include "tools/image_output.h"

#include "model/image/decode.h"
#include "tools/image_folder.h"
#include "tools/output.h"

#include <sys/stat.h>

GPtrArray *image_output_names(const GPtrArray *inputs)
{
    g_autoptr(GHashTable) own = g_hash_table_new(g_str_hash, g_str_equal);
    g_autoptr(GHashTable) taken = g_hash_table_new(g_str_hash, g_str_equal);
    for (size_t i = 0; i < inputs->len; i++)
        g_hash_table_add(own, inputs->pdata[i]);
    GPtrArray *files = g_ptr_array_new_with_free_func(g_free);
    for (size_t i = 0; i < inputs->len; i++) {
        const char *input = inputs->pdata[i];
        g_autofree char *stem = without_extension(input);
        char *file = g_strconcat(stem, ".png", NULL);
        for (size_t tries = 0; g_hash_table_contains(taken, file) ||
                               (!g_str_equal(file, input) && g_hash_table_contains(own, file));
             tries++) {
            g_autofree char *last = file;
            file = g_strconcat(tries ? last : input, ".png", NULL);
        }
        g_hash_table_add(taken, file);
        g_ptr_array_add(files, file);
    }
    return files;
}

static bool same_file(const char *a, const char *b)
{
    struct stat first;
    struct stat second;
    return stat(a, &first) == 0 && stat(b, &second) == 0 && first.st_dev == second.st_dev &&
           first.st_ino == second.st_ino;
}

bool image_output_is_inside(const char *out, const char *folder)
{
    g_autofree char *existing = g_canonicalize_filename(out, NULL);
    while (!g_file_test(existing, G_FILE_TEST_EXISTS))
        *MAX(strrchr(existing, '/'), existing + 1) = '\0';
    g_autofree char *place = realpath(existing, NULL);
    while (place && !same_file(place, folder) && place[1])
        *MAX(strrchr(place, '/'), place + 1) = '\0';
    return place && same_file(place, folder);
}

bool image_output_has_mark(const char *path, const char *mark)
{
    g_autoptr(GBytes) bytes = read_file(path, NULL);
    return bytes && g_bytes_get_size(bytes) > 0 &&
           memmem(g_bytes_get_data(bytes, NULL), g_bytes_get_size(bytes), mark, strlen(mark));
}

bool image_output_write(const char *path, const Image *image, const char *mark, GError **error)
{
    g_autoptr(GBytes) png = png_encode(image, mark);
    return output_prepare("out", path, error) &&
           g_file_set_contents_full(
               path, g_bytes_get_data(png, NULL), (gssize)g_bytes_get_size(png),
               G_FILE_SET_CONTENTS_CONSISTENT | G_FILE_SET_CONTENTS_ONLY_EXISTING, 0666, error);
}
