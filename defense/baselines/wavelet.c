#include "defense/baselines/wavelet.h"

#include "model/base/memory.h"

#include <float.h>
#include <math.h>

enum {
    BANDS = 4,       /* the approximation, then three of details */
    KEPT_LEVELS = 3, /* the coarsest, which hold little noise */
    MAX_LEVELS = 16,
};

/* The orthonormal Haar transform of a 2x2 block, which is its own inverse. */
static inline void haar(float block[BANDS])
{
    float top = block[0] + block[1];
    float bottom = block[2] + block[3];
    float top_step = block[0] - block[1];
    float bottom_step = block[2] - block[3];
    block[0] = (top + bottom) / 2;
    block[1] = (top_step + bottom_step) / 2;
    block[2] = (top - bottom) / 2;
    block[3] = (top_step - bottom_step) / 2;
}

struct level {
    float *plane;
    size_t width, height;
    size_t band_size;
    float *bands; /* [BANDS][band_size] */
};

/* An odd side repeats its last value. */
static void analyse(const struct level *level)
{
    size_t i = 0;
    for (size_t y = 0; y < level->height; y += 2) {
        const float *top = level->plane + y * level->width;
        const float *bottom = y + 1 < level->height ? top + level->width : top;
        for (size_t x = 0; x < level->width; x += 2, i++) {
            size_t right = MIN(x + 1, level->width - 1);
            float block[BANDS] = {top[x], top[right], bottom[x], bottom[right]};
            haar(block);
            for (size_t b = 0; b < BANDS; b++)
                level->bands[b * level->band_size + i] = block[b];
        }
    }
}

static void synthesise(const struct level *level)
{
    size_t i = 0;
    for (size_t y = 0; y < level->height; y += 2) {
        for (size_t x = 0; x < level->width; x += 2, i++) {
            float block[BANDS];
            for (size_t b = 0; b < BANDS; b++)
                block[b] = level->bands[b * level->band_size + i];
            haar(block);
            for (size_t b = 0; b < BANDS; b++)
                if (y + b / 2 < level->height && x + b % 2 < level->width)
                    level->plane[(y + b / 2) * level->width + x + b % 2] = block[b];
        }
    }
}

static void shrink(float *details, size_t count, float sigma)
{
    double squares = 0;
    for (size_t i = 0; i < count; i++)
        squares += details[i] * details[i];
    float noise = sigma * sigma;
    float signal = (float)(squares / (double)count) - noise;
    float threshold = noise / sqrtf(MAX(signal, FLT_EPSILON));
    for (size_t i = 0; i < count; i++)
        details[i] -= MIN(MAX(details[i], -threshold), threshold);
}

static void denoise_plane(struct level level, float sigma)
{
    size_t depth =
        MAX(g_bit_storage(MIN(level.width, level.height)) - 1, KEPT_LEVELS + 1) - KEPT_LEVELS;
    struct level levels[MAX_LEVELS];
    for (size_t d = 0; d < depth; d++) {
        size_t width = divide_up(level.width, 2);
        size_t height = divide_up(level.height, 2);
        level.band_size = width * height;
        level.bands = floats_new(BANDS * level.band_size);
        analyse(&level);
        for (size_t b = 1; b < BANDS; b++)
            shrink(level.bands + b * level.band_size, level.band_size, sigma);
        levels[d] = level;
        level = (struct level){level.bands, width, height};
    }
    while (depth-- > 0) {
        synthesise(&levels[depth]);
        g_free(levels[depth].bands);
    }
}

void wavelet_denoise(Image *image, float sigma)
{
    /* JPEG's YCbCr, without the offsets. */
    const float red_share = 0.299F;
    const float blue_share = 0.114F;
    const float green_share = 1 - red_share - blue_share;
    size_t count = image->width * image->height;
    g_autofree float *planes = image_to_planes(image);
    float *red = planes;
    float *green = red + count;
    float *blue = green + count;
    for (size_t p = 0; p < count; p++) {
        float luma = red_share * red[p] + green_share * green[p] + blue_share * blue[p];
        red[p] = (red[p] - luma) / (2 - 2 * red_share);
        blue[p] = (blue[p] - luma) / (2 - 2 * blue_share);
        green[p] = luma;
    }
    for (size_t c = 0; c < 3; c++)
        denoise_plane((struct level){planes + c * count, image->width, image->height}, sigma);
    for (size_t p = 0; p < count; p++) {
        float luma = green[p];
        red[p] = luma + red[p] * (2 - 2 * red_share);
        blue[p] = luma + blue[p] * (2 - 2 * blue_share);
        green[p] = (luma - red_share * red[p] - blue_share * blue[p]) / green_share;
    }
    image_from_planes(image, planes);
}
