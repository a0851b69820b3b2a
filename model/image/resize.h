/* A checkpoint's resize and centre crop, bit for bit as Pillow does them. */
#pragma once

#include "model/image/image.h"

enum filter {
    FILTER_BILINEAR,
    FILTER_BICUBIC
};

struct framing {
    size_t width, height; /* of the result */
    /* The size before the crop, no less than the result's. With `keep_shape` both are the same,
     * and are what the image's shorter side becomes. */
    size_t scaled_width, scaled_height;
    bool keep_shape;
    bool crop_rounds_to_even; /* timm and torchvision; transformers rounds down */
    enum filter filter;
};

/* An image that already has the result's size is copied as it is: resampling it would weaken an
 * attack, and pass for a defense. */
Image *image_frame(struct view view, const struct framing *framing);
