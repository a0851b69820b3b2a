/* Tiles that advance together, as the rows of one matrix product. They are all at the same step of
 * the same curve, so they share one mask: hidden taps drop out of the product, and the mask's own
 * contribution is computed once. A canvas holds them as [position][3][rows]. */
#pragma once

#include "model/pixelcnn/curve.h"
#include "model/pixelcnn/folded.h"
#include "model/pixelcnn/transposed.h"

enum {
    MAX_LOCKSTEP_ROWS = MAX_SHORT_ROWS /* more would push activations out of the cache */
};

/* Where a row lies in its upright image, in pixels. */
struct tile {
    size_t job;
    size_t width, height; /* less than the curve's side at the image's edges, which then repeat */
    ptrdiff_t corner, step_x, step_y;
    const float *guide; /* the image's, for a guided net */
};

static inline size_t tile_pixel(const struct tile *tile, size_t x, size_t y)
{
    return tile->corner + (ptrdiff_t)MIN(x, tile->width - 1) * tile->step_x +
           (ptrdiff_t)MIN(y, tile->height - 1) * tile->step_y;
}

struct lockstep {
    const PixelCnn *net;
    const Folded *folded; /* takes the net's place on the way forward, or is NULL */
    const Curve *curve;
    int epsilon;
    size_t rows;
    const struct tile *tiles;
    uint8_t *before, *after; /* canvases, with room for WIDEST_VECTOR more */
};

/* Fills `after`. */
void lockstep_run(const struct lockstep *lockstep);

/* Turns a canvas of derivatives by `after` into one by `before`, in place. Adds to each row's
 * `d_guides` if the net is guided, and to `d_parameters` unless it is NULL. */
void lockstep_backward(const struct lockstep *lockstep, const Transposed *transposed,
                       float *d_canvas, float *const *d_guides, float *d_parameters);
