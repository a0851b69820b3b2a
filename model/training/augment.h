#pragma once

#include "model/image/resize.h"

/* A crop of the wanted size, perhaps mirrored and enlarged. An image with nothing to spare is
 * shifted a little, and its edge repeated. */
Image *image_varied(const Image *image, const struct framing *wanted, GRand *random);
