#pragma once

#include "model/base/error.h"

#include <stdint.h>

/* 8-bit RGB, row after row, with no padding. */
typedef struct image {
    size_t width, height;
    uint8_t pixels[];
} Image;

G_DEFINE_AUTOPTR_CLEANUP_FUNC(Image, g_free)

/* For images of a classifier's input size. The pixels are not initialised. */
Image *image_new(size_t width, size_t height);
Image *image_copy(const Image *image);

static inline size_t image_bytes(const Image *image)
{
    return image->width * image->height * 3;
}

/* Of the pixels. */
uint64_t image_hash(const Image *image, uint64_t seed);
uint64_t images_hash(const GPtrArray *images, uint64_t seed);

/* In levels, between two images of one size. */
struct distance {
    int linf;
    double l2;
};

struct distance image_distance(const Image *a, const Image *b);

/* A rectangle of RGB pixels in someone else's memory. Steps are in bytes and may be negative, so
 * turning or mirroring a view moves no pixels. */
struct view {
    const uint8_t *corner;
    size_t width, height;
    ptrdiff_t step_x, step_y;
};

static inline const uint8_t *view_at(struct view view, size_t x, size_t y)
{
    return view.corner + (ptrdiff_t)x * view.step_x + (ptrdiff_t)y * view.step_y;
}

struct view image_view(const Image *image);
struct view view_crop(struct view view, size_t left, size_t top, size_t width, size_t height);
struct view view_transposed(struct view view);

/* The eight symmetries of a rectangle, as a set of these bits, applied in this order. */
enum {
    TURN_TRANSPOSE = 4,
    TURN_MIRROR_X = 1,
    TURN_MIRROR_Y = 2,
    TURN_COUNT = 8,
};

struct view view_turned(struct view view, unsigned turn);

Image *image_from_view(struct view view);

/* A copy grown right and down, by repeating the last column and row. */
Image *image_extended(struct view view, size_t width, size_t height);

/* The levels as floats in [3][height][width], to free with g_free. */
float *image_to_planes(const Image *image);

/* The way back, with each value clamped to 0..255 and rounded half up. */
void image_from_planes(Image *image, const float *planes);
