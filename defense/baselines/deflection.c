#include "defense/baselines/deflection.h"

#include "defense/baselines/wavelet.h"
#include "model/base/memory.h"
#include "model/base/random.h"

enum {
    PAPER_SIDE = 224,
    TRIES_PER_DEFLECTION = 20, /* ends the search in a map that spares nearly everything */
};

static size_t random_near(GRand *random, size_t place, size_t radius, size_t length)
{
    size_t first = place - MIN(place, radius);
    return first + random_below(random, MIN(place + radius + 1, length) - first);
}

Image *deflect(const struct deflection_settings *settings, const Image *image, const float *map)
{
    size_t area = image->width * image->height;
    size_t left = divide_up(settings->deflections * area, (size_t)PAPER_SIDE * PAPER_SIDE);
    size_t radius = divide_up(settings->radius * MAX(image->width, image->height), PAPER_SIDE);
    g_autoptr(GRand) random = random_new(image_hash(image, 0));
    Image *result = image_copy(image);
    for (size_t tries = left * TRIES_PER_DEFLECTION; tries > 0 && left > 0; tries--) {
        size_t p = random_below(random, area);
        if (g_rand_double(random) < map[p])
            continue;
        size_t x = random_near(random, p % image->width, radius, image->width);
        size_t y = random_near(random, p / image->width, radius, image->height);
        size_t c = left-- % 3;
        result->pixels[3 * p + c] = image->pixels[3 * (y * image->width + x) + c];
    }
    if (settings->sigma)
        wavelet_denoise(result, (float)settings->sigma);
    return result;
}
