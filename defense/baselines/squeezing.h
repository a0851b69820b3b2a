/* The simple squeezers of Xu, Evans and Qi's Feature Squeezing, and JPEG. */
#pragma once

#include "model/image/image.h"

enum {
    MAX_MEDIAN_WINDOW = 7
};

/* Applied in this order. */
struct squeeze_settings {
    size_t bits;    /* kept of each level; 8 changes nothing */
    size_t window;  /* the median filter's side; 1 changes nothing */
    size_t quality; /* of a JPEG round trip; 0 for none */
};

Image *squeeze(const struct squeeze_settings *settings, const Image *image);

/* For settings with a median filter: given a derivative by the squeezed image, adds that by `image`
 * to `gradient`. Rounding counts as the identity. */
void median_backward(const struct squeeze_settings *settings, const Image *image,
                     const float *d_filtered, float *gradient);
