/* PixelDefend and its Hilbert, randomised and ensemble forms. Each of the eight curves is the one
 * base curve over a turned or mirrored image. */
#pragma once

#include "model/pixelcnn/scan.h"

enum {
    MAX_TILE = 2048
};

struct pixel_defend_settings {
    enum scan_order order;
    size_t tile;                /* a power of two */
    size_t epsilon;             /* how far a level may move */
    double gain;                /* by which the finished change is multiplied, within that */
    size_t first_curve, curves; /* of: four rotations, then four of the mirror image */
    bool encoder_alone;         /* a guided net's, with no curve at all */
    bool one_at_random;         /* of those curves, instead of all */
};

/* The curve for images whose longer side is `side`: no larger than it takes to cover them. */
Curve *pixel_defend_curve(const struct pixel_defend_settings *settings, size_t side);

/* Lists a job for each curve to use, and returns how many. A random curve is drawn from `random`,
 * or from the kernel if that is NULL. */
size_t pixel_defend_jobs(const struct pixel_defend_settings *settings, GRand *random,
                         const Image *image, struct scan_job jobs[TURN_COUNT]);

/* Applies the gain to a curve's result. A purifier that undoes only part of an attack then undoes
 * more than all of it, which pushes the answer back towards the right one. */
void pixel_defend_amplify(const struct pixel_defend_settings *settings, const Image *image,
                          Image *result);

/* Given a derivative by the amplified result, writes that by the curve's own, and adds to
 * `gradient` what goes straight to the image. */
void pixel_defend_amplify_backward(const struct pixel_defend_settings *settings, const Image *image,
                                   const Image *result, const float *d_result, float *d_curve,
                                   float *gradient);
