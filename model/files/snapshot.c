#include "model/files/snapshot.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <unistd.h>

enum {
    MEMFD_NAME_LIMIT = 249
};

static void close_descriptor(const int *descriptor)
{
    if (*descriptor >= 0)
        close(*descriptor);
}

static bool copy_and_seal(int copy, int original)
{
    ssize_t copied = 0;
    do
        copied = sendfile(copy, original, NULL, 1U << 30);
    while (copied > 0);
    return copied == 0 &&
           fcntl(copy, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_WRITE | F_SEAL_SEAL) == 0;
}

int open_regular_file(const char *path, size_t *size, GError **error)
{
    /* Without O_NONBLOCK, opening a FIFO would wait for a writer. */
    int descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    struct stat status = {0};
    if (descriptor >= 0 && fstat(descriptor, &status) == 0 && S_ISREG(status.st_mode)) {
        *size = (size_t)status.st_size;
        return descriptor;
    }
    (void)FAIL(error, "%s", status.st_mode ? "not a regular file" : g_strerror(errno));
    close_descriptor(&descriptor);
    return -1;
}

GBytes *snapshot_map(const char *path, GError **error)
{
    __attribute__((cleanup(close_descriptor))) int original =
        open_regular_file(path, &(size_t){0}, error);
    if (original < 0)
        return NULL;

    g_autofree char *base_name = g_path_get_basename(path);
    g_autofree char *name = g_strndup(base_name, MEMFD_NAME_LIMIT);
    __attribute__((cleanup(close_descriptor))) int copy =
        memfd_create(name, MFD_CLOEXEC | MFD_ALLOW_SEALING);
    if (copy < 0 || !copy_and_seal(copy, original))
        return FAIL_NULL(error, "cannot copy it into memory: %s", g_strerror(errno));

    g_autoptr(GMappedFile) mapping = g_mapped_file_new_from_fd(copy, false, error);
    return mapping ? g_mapped_file_get_bytes(mapping) : NULL;
}
