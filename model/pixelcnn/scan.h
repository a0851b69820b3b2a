/* The greedy decoding of the Hilbert paper's Algorithm 1. It walks the curve over every tile of a
 * turned image, and replaces each level by the likeliest within `epsilon` of it, given the pixels
 * already replaced. Tiles do not see each other, and a partial one repeats the image's edge. */
#pragma once

#include "model/image/image.h"
#include "model/pixelcnn/curve.h"
#include "model/pixelcnn/folded.h"

struct scan_job {
    const Image *image;
    unsigned turn;
    const float *guide; /* of the upright image, for a guided net; a backward pass reads it too */
};

typedef struct scan Scan;

/* Writes a new, upright image for each job. `folded` is the net's, or NULL for floats. What it
 * returns is for a backward pass. */
Scan *scan_run(const PixelCnn *net, const Folded *folded, const Curve *curve, int epsilon,
               const struct scan_job *jobs, size_t count, Image **results);
void scan_free(Scan *scan);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Scan, scan_free)

/* A job's derivatives, laid out like the image and the guide. The first is given, and the others
 * are added to, so jobs may share them. */
struct scan_derivatives {
    const float *result;
    float *image, *guide;
};

/* Rounding counts as the identity. Unless `d_parameters` is NULL, it gains the derivative by the
 * weights of the net's layers before the encoder's, in the layout of pixelcnn_over. */
void scan_backward(const Scan *scan, const struct scan_derivatives *jobs, float *d_parameters);
