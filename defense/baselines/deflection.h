/* Pixel deflection (Prakash and others): some levels, mostly away from the object, take a nearby
 * pixel's value, and a wavelet step then smooths both that and the attack. */
#pragma once

#include "model/image/image.h"

struct deflection_settings {
    size_t deflections; /* in an image of 224x224, and as dense in others */
    size_t radius;      /* at a side of 224, and in proportion at others */
    size_t sigma;       /* the noise that the wavelet step expects, in levels; 0 leaves it out */
};

/* `map` is [height][width]: the chance that each pixel is spared. The draws are seeded by the
 * image, so an image always gets the same answer. */
Image *deflect(const struct deflection_settings *settings, const Image *image, const float *map);
