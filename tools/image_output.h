/* Images that a command writes as PNGs. Each has the command's mark in it, so that a later run
 * replaces only its own. */
#pragma once

#include "model/image/image.h"

/* For each of the paths, one that ends in .png. If another would get the same, its old ending stays
 * too. */
GPtrArray *image_output_names(const GPtrArray *inputs);

/* What is written must never replace the inputs in `folder`, or be read as one by the next run. */
bool image_output_is_inside(const char *out, const char *folder);

bool image_output_has_mark(const char *path, const char *mark);
bool image_output_write(const char *path, const Image *image, const char *mark, GError **error);
