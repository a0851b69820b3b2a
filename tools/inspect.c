#include "model/base/paths.h"
#include "model/codebook/codebook.h"
#include "model/detection/calibration.h"
#include "model/pixelcnn/pixelcnn.h"
#include "tools/commands.h"
#include "tools/options.h"

#include <stdio.h>

/* Runs the loader that the daemon would. */
static bool check_contents(const char *path, const char *kind, GError **error)
{
    if (g_str_equal(kind, CODEBOOK_KIND)) {
        g_autoptr(Codebook) codebook = codebook_open(path, error);
        return codebook;
    }
    if (g_str_equal(kind, PIXELCNN_KIND) || g_str_equal(kind, GUIDED_PIXELCNN_KIND)) {
        g_autoptr(PixelCnn) net = pixelcnn_open(path, error);
        return net;
    }
    if (g_str_equal(kind, CALIBRATION_KIND)) {
        g_autoptr(Calibration) calibration = calibration_open(path, error);
        return calibration;
    }
    return true;
}

/* A file from someone else must not send control codes to the terminal. */
static void print_row(const char *name, const char *value)
{
    g_autofree char *row = g_strdup_printf("  %-20s %s", name, value);
    for (char *c = row; *c; c++)
        *c = g_ascii_iscntrl(*c) ? '?' : *c;
    puts(row);
}

static bool inspect(const char *name, GError **error)
{
    g_autofree char *path = paths_resolve(name, NULL);
    struct origin origin;
    g_autoptr(TensorFile) file = weights_file_open(path, NULL, &origin, error);
    if (!file) {
        g_prefix_error(error, "%s: ", path);
        return false;
    }
    if (!check_contents(path, json_string(file->metadata, "kind"), error))
        return false;

    printf("%s: %zu bytes, intact\n", name, g_bytes_get_size(file->bytes));
    const cJSON *item = NULL;
    cJSON_ArrayForEach (item, file->metadata)
        if (cJSON_IsString(item))
            print_row(item->string, item->valuestring);
    puts("tensors:");
    for (const struct tensor *tensor = file->tensors; tensor < file->tensors + file->count;
         tensor++) {
        g_autoptr(GString) shape = g_string_new(tensor->dtype);
        for (size_t axis = 0; axis < tensor->rank; axis++)
            g_string_append_printf(shape, "%s%zu", axis ? " x " : " ", tensor->shape[axis]);
        print_row(tensor->name, shape->str);
    }
    return true;
}

bool command_inspect(int argc, char **argv, GError **error)
{
    const struct usage usage = {
        .operands = "FILE...",
        .summary = "Checks a codebook, PixelCNN, calibration or checkpoint, and describes it.",
        .example = "purify inspect shipped:imagenet/image.codebook.safetensors"};
    g_auto(GStrv) files = options_parse(&usage, argc, argv, error);
    for (char **file = files; file && *file; file++)
        if (!inspect(*file, error))
            return false;
    return files;
}
