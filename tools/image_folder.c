#include "tools/image_folder.h"

#include "model/image/decode.h"
#include "tools/progress.h"

#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#define MEMORY_LIMIT ((size_t)2 << 30)

char *without_extension(const char *path)
{
    const char *dot = strrchr(path, '.');
    return dot && !strchr(dot, '/') ? g_strndup(path, dot - path) : g_strdup(path);
}

/* By its first bytes; or by its name, so that an empty or unreadable image is reported. */
static bool is_image(const char *path)
{
    if (has_image_extension(path))
        return true;
    FILE *file = fopen(path, "rbe");
    if (!file)
        return false;
    uint8_t start[FORMAT_SNIFF_BYTES];
    size_t size = fread(start, 1, sizeof start, file);
    fclose(file);
    return is_picture(start, size);
}

static int compare_paths(const void *a, const void *b)
{
    return strcmp(*(char *const *)a, *(char *const *)b);
}

/* Links are followed, and each folder is entered once, so a loop of them ends. */
static bool first_visit(GHashTable *visited, const struct stat *folder)
{
    return g_hash_table_add(
        visited, g_strdup_printf("%ju:%ju", (uintmax_t)folder->st_dev, (uintmax_t)folder->st_ino));
}

bool image_folder_list(const char *folder, GPtrArray *paths, size_t *others, GError **error)
{
    g_autoptr(GHashTable) visited = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    g_autoptr(GPtrArray) folders = g_ptr_array_new_with_free_func(g_free);
    g_ptr_array_add(folders, g_strdup(folder));
    size_t first = paths->len;
    struct stat status;
    for (size_t f = 0; f < folders->len; f++) {
        if (stat(folders->pdata[f], &status) == 0 && !first_visit(visited, &status))
            continue;
        g_autoptr(GDir) directory = g_dir_open(folders->pdata[f], 0, f == 0 ? error : NULL);
        if (!directory && f == 0)
            return false;
        if (!directory) {
            fprintf(stderr, "skipping %s: it cannot be opened\n", (char *)folders->pdata[f]);
            continue;
        }
        for (const char *name = g_dir_read_name(directory); name;
             name = g_dir_read_name(directory)) {
            g_autofree char *path = g_build_filename(folders->pdata[f], name, NULL);
            if (name[0] == '.')
                continue;
            if (stat(path, &status) != 0) /* a broken link, to be reported like a bad file */
                status.st_mode = S_IFREG;
            if (S_ISDIR(status.st_mode))
                g_ptr_array_add(folders, g_steal_pointer(&path));
            else if (S_ISREG(status.st_mode) && is_image(path))
                g_ptr_array_add(paths, g_steal_pointer(&path));
            else
                ++*others;
        }
    }
    if (paths->len == first)
        return FAIL(error, "%s has no images", folder);
    qsort(paths->pdata + first, paths->len - first, sizeof(char *), compare_paths);
    return true;
}

GBytes *read_file(const char *path, GError **error)
{
    char *contents = NULL;
    size_t size = 0;
    if (g_str_equal(path, "-")) {
        g_autoptr(GIOChannel) input = g_io_channel_unix_new(STDIN_FILENO);
        g_io_channel_set_encoding(input, NULL, NULL);
        if (g_io_channel_read_to_end(input, &contents, &size, error) == G_IO_STATUS_ERROR)
            return NULL;
    } else if (!g_file_get_contents(path, &contents, &size, error)) {
        return NULL;
    }
    return g_bytes_new_take(contents, size);
}

Image *image_load(const char *path, const struct framing *framing, size_t max_pixels)
{
    g_autoptr(GError) error = NULL;
    g_autoptr(GBytes) bytes = read_file(path, &error);
    g_autoptr(Picture) picture =
        bytes ? picture_decode(g_bytes_get_data(bytes, NULL), g_bytes_get_size(bytes),
                               (struct pixel_limit){max_pixels}, &error)
              : NULL;
    if (picture)
        return image_frame(picture_upright(picture), framing);
    progress_erase();
    fprintf(stderr, "skipping %s: %s\n", path, error->message);
    return NULL;
}

GPtrArray *image_folder_load(const char *folder, const struct framing *framing, GError **error)
{
    g_autoptr(GPtrArray) paths = g_ptr_array_new_with_free_func(g_free);
    size_t others = 0;
    if (!image_folder_list(folder, paths, &others, error))
        return NULL;
    size_t count = MIN(paths->len, MEMORY_LIMIT / (framing->width * framing->height * 3));
    g_autofree Image **loaded = g_new0(Image *, count);
    struct progress progress = progress_start("reading", 0, (double)count);
    size_t done = 0;
#pragma omp parallel for schedule(dynamic, 8)
    for (size_t i = 0; i < count; i++) {
        loaded[i] = image_load(paths->pdata[i * paths->len / count], framing, DEFAULT_MAX_PIXELS);
#pragma omp critical
        {
            done++;
            progress_show(&progress, (double)done, "%zu of %u images, %zu other files", done,
                          paths->len, others);
        }
    }

    g_autoptr(GPtrArray) images = g_ptr_array_new_with_free_func(g_free);
    for (size_t i = 0; i < count; i++)
        if (loaded[i])
            g_ptr_array_add(images, loaded[i]);
    return images->len ? g_steal_pointer(&images)
                       : FAIL_NULL(error, "no image in %s could be read", folder);
}
