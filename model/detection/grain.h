/* Photographs have almost no colour detail at the finest scale: lenses, colour filters, compression
 * and resizing all remove it. An attack that moves each channel on its own adds a great deal. */
#pragma once

#include "model/image/image.h"

/* The mean log size of that detail, in levels, over an even sample of pixels. */
float colour_grain(const Image *image);
