/* What the libFuzzer targets share. Each has its own file, and tests/fuzz/run runs them. */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* Puts bytes in a file of the folder that FUZZ_FOLDER names, and returns its path, to free. */
static inline char *as_file(const char *name, const void *data, size_t size)
{
    char *path = g_build_filename(g_getenv("FUZZ_FOLDER"), name, NULL);
    if (!g_file_set_contents_full(path, data, (gssize)size, G_FILE_SET_CONTENTS_NONE, 0600, NULL))
        g_error("cannot write %s", path);
    return path;
}

/* A failure has a message, and a success has none. Clears the error, and passes `succeeded` on. */
static inline bool explained(bool succeeded, GError **error)
{
    g_assert_true(succeeded ? !*error : *error && *(*error)->message);
    g_clear_error(error);
    return succeeded;
}
