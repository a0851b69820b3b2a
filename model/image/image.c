#include "model/image/image.h"

#include "model/base/memory.h"

#include <math.h>
#include <string.h>
#include <xxhash.h>

Image *image_new(size_t width, size_t height)
{
    Image *image = g_malloc(sizeof *image + width * height * 3);
    image->width = width;
    image->height = height;
    return image;
}

Image *image_copy(const Image *image)
{
    return g_memdup2(image, sizeof *image + image_bytes(image));
}

struct view image_view(const Image *image)
{
    return (struct view){image->pixels, image->width, image->height, 3,
                         (ptrdiff_t)image->width * 3};
}

struct view view_crop(struct view view, size_t left, size_t top, size_t width, size_t height)
{
    return (struct view){view_at(view, left, top), width, height, view.step_x, view.step_y};
}

struct view view_transposed(struct view view)
{
    return (struct view){view.corner, view.height, view.width, view.step_y, view.step_x};
}

struct view view_turned(struct view view, unsigned turn)
{
    if (turn & TURN_TRANSPOSE)
        view = view_transposed(view);
    if (turn & TURN_MIRROR_X) {
        view.corner = view_at(view, view.width - 1, 0);
        view.step_x = -view.step_x;
    }
    if (turn & TURN_MIRROR_Y) {
        view.corner = view_at(view, 0, view.height - 1);
        view.step_y = -view.step_y;
    }
    return view;
}

Image *image_from_view(struct view view)
{
    return image_extended(view, view.width, view.height);
}

Image *image_extended(struct view view, size_t width, size_t height)
{
    Image *image = image_new(width, height);
    uint8_t *out = image->pixels;
    size_t whole = view.step_x == 3 ? MIN(width, view.width) : 0; /* that lie in a run */
    for (size_t y = 0; y < height; y++, out += 3 * width) {
        memcpy(out, view_at(view, 0, MIN(y, view.height - 1)), 3 * whole);
        for (size_t x = whole; x < width; x++)
            memcpy(out + 3 * x, view_at(view, MIN(x, view.width - 1), MIN(y, view.height - 1)), 3);
    }
    return image;
}

float *image_to_planes(const Image *image)
{
    size_t count = image->width * image->height;
    float *planes = floats_new(3 * count);
    for (size_t p = 0; p < count; p++)
        for (size_t c = 0; c < 3; c++)
            planes[c * count + p] = image->pixels[3 * p + c];
    return planes;
}

void image_from_planes(Image *image, const float *planes)
{
    size_t count = image->width * image->height;
    for (size_t p = 0; p < count; p++) {
        for (size_t c = 0; c < 3; c++) {
            float level = planes[c * count + p] + 0.5F;
            image->pixels[3 * p + c] = (uint8_t)MIN(MAX(level, 0.0F), 255.0F);
        }
    }
}

uint64_t image_hash(const Image *image, uint64_t seed)
{
    return XXH3_64bits_withSeed(image->pixels, image_bytes(image), seed);
}

struct distance image_distance(const Image *a, const Image *b)
{
    size_t count = image_bytes(a);
    int largest = 0;
    uint64_t squares = 0;
    for (size_t i = 0; i < count; i++) {
        int change = abs(a->pixels[i] - b->pixels[i]);
        largest = MAX(largest, change);
        squares += (unsigned)(change * change);
    }
    return (struct distance){largest, sqrt((double)squares)};
}

uint64_t images_hash(const GPtrArray *images, uint64_t seed)
{
    for (size_t i = 0; i < images->len; i++)
        seed = image_hash(images->pdata[i], seed);
    return seed;
}
