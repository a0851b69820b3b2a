#include "model/pixelcnn/context.h"

#include "model/kernels/mixture.h"

#include <stdlib.h>

struct offset {
    int x, y;
};

/* `weight` is where the visible taps lie, with the nearer counting more. */
static struct offset turned(struct offset offset, struct offset weight)
{
    offset.x = weight.x > 0 ? -offset.x : offset.x;
    offset.y = weight.y > 0 ? -offset.y : offset.y;
    return abs(weight.x) > abs(weight.y) ? (struct offset){offset.y, offset.x} : offset;
}

void context_find(struct context *context, const Curve *curve, const struct pixelcnn_shape *shape,
                  size_t step)
{
    static const int nearness[] = {0, 64, 16}; /* by squared distance; 1 for all others */
    int side = (int)curve->side;
    int window = (int)shape->window;
    int reach = window / 2;
    int centre_x = (int)curve->positions[step] % side;
    int centre_y = (int)curve->positions[step] / side;
    struct offset offsets[MAX_TAPS];
    struct offset weight = {0, 0};
    size_t taps = 0;
    size_t adjacent = 0;
    for (int y = MAX(-reach, -centre_y); y <= MIN(reach, side - 1 - centre_y); y++) {
        for (int x = MAX(-reach, -centre_x); x <= MIN(reach, side - 1 - centre_x); x++) {
            uint32_t position = (centre_y + y) * side + centre_x + x;
            if (curve->steps[position] >= step)
                continue;
            offsets[taps] = (struct offset){x, y};
            context->positions[taps++] = position;
            int squared = x * x + y * y;
            if (squared <= 2)
                context->adjacent_positions[adjacent++] = position;
            weight.x += x * (squared <= 2 ? nearness[squared] : 1);
            weight.y += y * (squared <= 2 ? nearness[squared] : 1);
        }
    }
    context->taps = taps;
    context->adjacent_taps = adjacent;

    uint32_t all_taps = window * window - 1;
    for (uint32_t c = 0; c < 3; c++)
        context->feature_inputs[c] = c;
    for (size_t i = 0; i < taps; i++) {
        struct offset offset = shape->turns_window ? turned(offsets[i], weight) : offsets[i];
        uint32_t tap = (offset.y + reach) * window + offset.x + reach;
        tap -= tap > all_taps / 2;
        for (uint32_t c = 0; c < 3; c++)
            context->feature_inputs[3 + 3 * i + c] = 3 + 3 * tap + c;
        context->quads[i] = 1 + tap;
        context->mask_inputs[i] = 3 + 3 * all_taps + tap;
    }
}

void context_anchors(const struct context *context, const uint8_t *restrict canvas, size_t rows,
                     float *restrict anchors)
{
    const size_t width = 3 * rows;
    for (size_t i = 0; i < width; i++)
        anchors[i] = context->adjacent_taps ? 0 : CONTEXT_GREY;
    for (size_t tap = 0; tap < context->adjacent_taps; tap++)
        for (size_t i = 0; i < width; i++)
            anchors[i] += (float)canvas[context->adjacent_positions[tap] * width + i];
    for (size_t i = 0; i < width; i++)
        anchors[i] /= (float)MAX(context->adjacent_taps, 1);
}

void context_features(const struct context *context, const uint8_t *restrict canvas, size_t rows,
                      const float *restrict anchors, float *restrict features)
{
    const size_t width = 3 * rows;
    for (size_t i = 0; i < width; i++)
        features[i] = (anchors[i] - CONTEXT_GREY) / ANCHOR_LEVELS_PER_UNIT;
    for (size_t tap = 0; tap < context->taps; tap++) {
        const uint8_t *levels = canvas + context->positions[tap] * width;
        features += width;
        for (size_t i = 0; i < width; i++)
            features[i] = ((float)levels[i] - anchors[i]) / MIXTURE_LEVELS_PER_UNIT;
    }
}

void context_anchors_backward(const struct context *context, const float d_anchor[3], size_t rows,
                              float *d_canvas)
{
    for (size_t tap = 0; tap < context->adjacent_taps; tap++)
        for (size_t c = 0; c < 3; c++)
            d_canvas[((size_t)context->adjacent_positions[tap] * 3 + c) * rows] +=
                d_anchor[c] / (float)context->adjacent_taps;
}

void context_features_backward(const struct context *context, const float *d_inputs,
                               float d_anchor[3], size_t rows, float *d_canvas)
{
    for (size_t c = 0; c < 3; c++) {
        d_anchor[c] += d_inputs[c] / ANCHOR_LEVELS_PER_UNIT;
        for (size_t tap = 0; tap < context->taps; tap++) {
            float d_gap =
                d_inputs[context->feature_inputs[3 + 3 * tap + c]] / MIXTURE_LEVELS_PER_UNIT;
            d_canvas[((size_t)context->positions[tap] * 3 + c) * rows] += d_gap;
            d_anchor[c] -= d_gap;
        }
    }
}
