#include "defense/pixel_defend.h"

#include "model/base/random.h"
#include "model/pixelcnn/context.h"

#include <errno.h>
#include <sys/random.h>

static const unsigned curve_turns[TURN_COUNT] = {
    0,
    TURN_TRANSPOSE | TURN_MIRROR_Y,
    TURN_MIRROR_X | TURN_MIRROR_Y,
    TURN_TRANSPOSE | TURN_MIRROR_X,
    TURN_MIRROR_X,
    TURN_TRANSPOSE,
    TURN_MIRROR_Y,
    TURN_TRANSPOSE | TURN_MIRROR_X | TURN_MIRROR_Y,
};

Curve *pixel_defend_curve(const struct pixel_defend_settings *settings, size_t side)
{
    size_t tile = settings->tile;
    while (tile / 2 >= side)
        tile /= 2;
    return curve_new(settings->order, tile);
}

/* From the kernel, so that earlier answers tell a client nothing about the next. */
static size_t unpredictable_below(size_t limit)
{
    uint64_t bits = 0;
    if (getrandom(&bits, sizeof bits, 0) != sizeof bits)
        g_error("getrandom: %s", g_strerror(errno));
    return bits % limit;
}

size_t pixel_defend_jobs(const struct pixel_defend_settings *settings, GRand *random,
                         const Image *image, struct scan_job jobs[TURN_COUNT])
{
    size_t first = settings->first_curve;
    if (settings->one_at_random)
        first +=
            random ? random_below(random, settings->curves) : unpredictable_below(settings->curves);
    size_t count = settings->one_at_random ? 1 : settings->curves;
    for (size_t i = 0; i < count; i++)
        jobs[i] = (struct scan_job){image, curve_turns[first + i]};
    return count;
}

void pixel_defend_amplify(const struct pixel_defend_settings *settings, const Image *image,
                          Image *result)
{
    const float gain = (float)settings->gain;
    const float epsilon = (float)settings->epsilon;
    const uint8_t *restrict before = image->pixels;
    uint8_t *restrict after = result->pixels;
    for (size_t i = 0, size = image_bytes(image); i < size; i++)
        after[i] = level_moved(before[i], gain * (float)(after[i] - before[i]), epsilon);
}

void pixel_defend_amplify_backward(const struct pixel_defend_settings *settings, const Image *image,
                                   const Image *result, const float *d_result, float *d_curve,
                                   float *gradient)
{
    for (size_t i = 0; i < image_bytes(image); i++) {
        enum hold hold = level_hold(image->pixels[i], result->pixels[i], (int)settings->epsilon);
        d_curve[i] = hold == HELD_BY_NOTHING ? (float)settings->gain * d_result[i] : 0;
        gradient[i] += hold == HELD_AT_END ? 0 : d_result[i] - d_curve[i];
    }
}
