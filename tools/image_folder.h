/* Images on disk. */
#pragma once

#include "model/image/formats.h"
#include "model/image/resize.h"

/* A copy of `path` up to its file name's last dot. */
char *without_extension(const char *path);

/* Appends the path of every image under `folder`, in name order, and returns the
 * number of other files through `others`. Hidden files and folders are left out. */
bool image_folder_list(const char *folder, GPtrArray *paths, size_t *others, GError **error);

/* Resized and cropped. If it cannot be read, says why on standard error, and returns NULL. */
Image *image_load(const char *path, const struct framing *framing, size_t max_pixels);

/* The folder's images, resized and cropped, as Image pointers. If they would pass 2 GiB, an even
 * sample that fits. An unreadable image is named on standard error and left out. */
GPtrArray *image_folder_load(const char *folder, const struct framing *framing, GError **error);

/* Works on pipes too, and takes "-" for standard input. */
GBytes *read_file(const char *path, GError **error);
