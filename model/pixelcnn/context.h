/* What the PixelCNN may see of a tile at one step: the pixels in a square window that come earlier
 * on the curve. A tap is a place in the window, counted row by row without the centre.
 *
 * The first layer's inputs, for a window with T taps:
 *
 *   3      the anchor: the mean of the visible adjacent pixels, as (level - 128) / 64
 *   3 * T  each visible tap's R, G and B less the anchor, over MIXTURE_LEVELS_PER_UNIT
 *   T      the mask: 1 for each visible tap
 *
 * A net may turn and mirror the window, so that the visible taps lie mostly above the centre, and
 * then to its left. It then has an eighth as many masks to learn.
 *
 * Hidden taps are zero, and so can be skipped. With a guide, the anchor is the level plus the
 * guide's correction, and the guide's channels follow as further inputs. */
#pragma once

#include "model/pixelcnn/curve.h"
#include "model/pixelcnn/pixelcnn.h"

#include <stdlib.h>

enum {
    MAX_WINDOW = 15,
    MAX_TAPS = MAX_WINDOW * MAX_WINDOW - 1,
    GUIDE_CHANNELS = 16,
    CONTEXT_GREY = 128,
    MAX_FEATURES = 3 + 3 * MAX_TAPS + GUIDE_CHANNELS,
};

#define GUIDE_LEVELS_PER_UNIT 8.0F
#define ANCHOR_LEVELS_PER_UNIT 64.0F

/* What a purified level follows, for a derivative. */
enum hold {
    HELD_BY_NOTHING, /* the network */
    HELD_BY_RANGE,   /* the level that it was */
    HELD_AT_END,     /* nothing: it is 0 or 255 */
};

static inline enum hold level_hold(int before, int after, int epsilon)
{
    if (abs(after - before) == epsilon)
        return HELD_BY_RANGE;
    return after == 0 || after == 255 ? HELD_AT_END : HELD_BY_NOTHING;
}

/* Rounded, within epsilon, and within 0..255. */
static inline uint8_t level_moved(uint8_t level, float change, float epsilon)
{
    float moved = (float)level + MIN(MAX(change, -epsilon), epsilon);
    return (uint8_t)MIN(MAX(moved + 0.5F, 0.0F), 255.0F);
}

static inline size_t context_inputs(size_t window)
{
    return 3 + 4 * (window * window - 1);
}

struct context {
    size_t taps, adjacent_taps;   /* that are visible */
    uint32_t positions[MAX_TAPS]; /* in the tile */
    uint32_t adjacent_positions[8];
    uint32_t feature_inputs[MAX_FEATURES]; /* the input that each of the features feeds */
    uint32_t mask_inputs[MAX_TAPS];
    uint32_t quads[MAX_TAPS]; /* that they feed in a folded net */
};

static inline size_t context_feature_count(const struct context *context)
{
    return 3 + 3 * context->taps;
}

void context_find(struct context *context, const Curve *curve, const struct pixelcnn_shape *shape,
                  size_t step);

/* For tiles stacked as canvas[position][3][rows], writes anchors[3][rows] in levels. */
void context_anchors(const struct context *context, const uint8_t *canvas, size_t rows,
                     float *anchors);

/* Writes features[context_feature_count][rows]. */
void context_features(const struct context *context, const uint8_t *canvas, size_t rows,
                      const float *anchors, float *features);

/* The ways back through those two, for one row. They add to d_canvas[position][3][rows], which
 * starts at that row, and the second to `d_anchor` too. `d_inputs` is by the first layer's. */
void context_anchors_backward(const struct context *context, const float d_anchor[3], size_t rows,
                              float *d_canvas);
void context_features_backward(const struct context *context, const float *d_inputs,
                               float d_anchor[3], size_t rows, float *d_canvas);
