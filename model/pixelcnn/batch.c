#include "model/pixelcnn/batch.h"

#include "model/base/crew.h"
#include "model/base/memory.h"
#include "model/kernels/mixture.h"
#include "model/pixelcnn/context.h"

#include <string.h>

PixelBatch *pixel_batch_new(const PixelCnn *net, size_t capacity)
{
    PixelBatch *batch = g_new(PixelBatch, 1);
    *batch = (PixelBatch){.net = net,
                          .capacity = capacity,
                          .inputs = floats_new(capacity * net->layers[0].inputs),
                          .anchors = g_malloc_n(capacity, sizeof *batch->anchors),
                          .levels = g_malloc_n(capacity, sizeof *batch->levels),
                          .activations = activations_new(net, capacity)};
    return batch;
}

void pixel_batch_free(PixelBatch *batch)
{
    if (!batch)
        return;
    g_free(batch->inputs);
    g_free(batch->anchors);
    g_free(batch->levels);
    activations_free(batch->activations);
    g_free(batch);
}

void pixel_batch_add(PixelBatch *batch, const Image *tile, const Curve *curve, size_t step)
{
    g_assert(batch->count < batch->capacity);
    size_t row = batch->count++;
    struct context context;
    float features[MAX_FEATURES];
    context_find(&context, curve, &batch->net->shape, step);
    context_anchors(&context, tile->pixels, 1, batch->anchors[row]);
    context_features(&context, tile->pixels, 1, batch->anchors[row], features);

    size_t input_count = batch->net->layers[0].inputs;
    float *inputs = batch->inputs + row * input_count;
    memset(inputs, 0, input_count * sizeof *inputs);
    for (size_t i = 0; i < context_feature_count(&context); i++)
        inputs[context.feature_inputs[i]] = features[i];
    for (size_t i = 0; i < context.taps; i++)
        inputs[context.mask_inputs[i]] = 1;
    for (size_t c = 0; c < 3; c++)
        batch->levels[row][c] = tile->pixels[(size_t)curve->positions[step] * 3 + c];
}

double pixel_batch_loss(PixelBatch *batch, float *d_head)
{
    const PixelCnn *net = batch->net;
    dense_layer_run(&net->layers[0], batch->inputs, batch->count, NULL, false,
                    batch->activations->layers[0]);
    const float *head = pixelcnn_finish(net, batch->activations, batch->count);
    size_t outputs = pixelcnn_head(net)->outputs;
    if (d_head)
        memset(d_head, 0, batch->count * outputs * sizeof *d_head);
    double loss = 0;
    for (size_t row = 0; row < batch->count; row++)
        loss += mixture_loss(head + row * outputs, net->shape.components, batch->anchors[row],
                             batch->levels[row], 3, d_head ? d_head + row * outputs : NULL);
    return loss;
}

enum {
    SIDE = TRAINING_TILE,
    STEPS = SIDE * SIDE,
    SCORED_AT_ONCE = 96,
    SCORING_PARTS = 2,
};

struct scoring {
    const PixelCnn *net;
    const Image *image;
    const Curve *curve;
    size_t interval;
    double nats[SCORING_PARTS];
    size_t scored[SCORING_PARTS];
};

static void score_part(void *context, size_t part)
{
    struct scoring *scoring = context;
    const Image *image = scoring->image;
    const Curve *curve = scoring->curve;
    size_t across = divide_up(image->width, SIDE);
    size_t tiles = across * divide_up(image->height, SIDE);
    g_autoptr(PixelBatch) batch = pixel_batch_new(scoring->net, SCORED_AT_ONCE);
    size_t scored = 0;
    for (size_t t = part * tiles / SCORING_PARTS; t < (part + 1) * tiles / SCORING_PARTS; t++) {
        size_t left = t % across * SIDE;
        size_t top = t / across * SIDE;
        struct view view = view_crop(image_view(image), left, top, MIN(image->width - left, SIDE),
                                     MIN(image->height - top, SIDE));
        g_autoptr(Image) tile = image_extended(view, SIDE, SIDE);
        for (size_t step = round_up(t * STEPS, scoring->interval) - t * STEPS; step < STEPS;
             step += scoring->interval) {
            if (curve->positions[step] % SIDE >= view.width ||
                curve->positions[step] / SIDE >= view.height)
                continue;
            pixel_batch_add(batch, tile, curve, step);
            if (++scored % SCORED_AT_ONCE == 0) {
                scoring->nats[part] += pixel_batch_loss(batch, NULL);
                batch->count = 0;
            }
        }
    }
    scoring->nats[part] += pixel_batch_loss(batch, NULL);
    scoring->scored[part] = scored;
}

double pixelcnn_bits_per_dim(const PixelCnn *net, const Image *image, size_t samples)
{
    g_autoptr(Curve) curve = curve_new(ORDER_HILBERT, SIDE);
    /* Pixels at one place in the curve's pattern all have the same few neighbours. An odd interval
     * meets every place equally often. */
    struct scoring scoring = {net, image, curve, (image->width * image->height / samples) | 1};
    crew_share(SCORING_PARTS, score_part, &scoring);
    return (scoring.nats[0] + scoring.nats[1]) /
           (3 * G_LN2 * (double)(scoring.scored[0] + scoring.scored[1]));
}
