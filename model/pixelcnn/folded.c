#include "model/pixelcnn/folded.h"

#include "model/base/memory.h"
#include "model/base/random.h"
#include "model/kernels/mixture.h"
#include "model/kernels/short_layer.h"
#include "model/pixelcnn/context.h"

#include <math.h>

enum {
    BIAS_INPUT = SHORT_QUAD - 1,
    PROBES = 64,
};

G_STATIC_ASSERT((int)GUIDE_CHANNELS == (int)SHORT_RUN && MAX_TAPS + 1 == MAX_SHORT_QUADS &&
                CONTEXT_GREY == (int)SHORT_GREY);

/* The stream as a linear map of the stored inputs, to which each block adds its inner layer. */
struct stream {
    size_t inputs, hidden;
    float *weights; /* [inputs][hidden] */
    float *probes;  /* [inputs][PROBES]: the inputs for pixels that are wilder than any picture's */
};

static const float no_bias[MAX_HIDDEN];

static void add_weights(struct stream *stream, size_t input, const float *weights, float factor)
{
    for (size_t h = 0; h < stream->hidden; h++)
        stream->weights[input * stream->hidden + h] += factor * weights[h];
}

static void add_first_layer(struct stream *stream, const struct dense_layer *first, size_t quads)
{
    const float per_gap = 1 / (MIXTURE_LEVELS_PER_UNIT * SHORT_PER_LEVEL);
    const float per_anchor = -1 / (ANCHOR_LEVELS_PER_UNIT * SHORT_PER_LEVEL);
    const float *next = first->weights;
    for (size_t i = 0; i < 3 * quads; i++, next += stream->hidden)
        add_weights(stream, i / 3 * SHORT_QUAD + i % 3, next, i < 3 ? per_anchor : per_gap);
    for (size_t quad = 1; quad < quads; quad++, next += stream->hidden)
        add_weights(stream, quad * SHORT_QUAD + BIAS_INPUT, next, 1.0F / SHORT_ONE);
    for (size_t i = quads * SHORT_QUAD; i < stream->inputs; i++, next += stream->hidden)
        add_weights(stream, i, next, 1.0F / SHORT_PER_GUIDE);
    add_weights(stream, BIAS_INPUT, first->bias, 1.0F / SHORT_ONE);
}

/* A probe's gaps are 255 levels either way, and its guide is stored as large, which is about 64.
 * The first sees hardly any taps, and the last all. */
static void draw_probes(struct stream *stream, size_t quads)
{
    g_autoptr(GRand) random = random_new(0);
    for (size_t p = 0; p < PROBES; p++) {
        for (size_t first = 0; first < stream->inputs; first += SHORT_QUAD) {
            bool is_quad = first < quads * SHORT_QUAD;
            if (first > 0 && is_quad && random_below(random, PROBES) > p)
                continue;
            float *probe = stream->probes + first * PROBES + p;
            for (size_t c = 0; c < SHORT_QUAD; c++)
                probe[c * PROBES] = (g_rand_boolean(random) ? 255.0F : -255.0F) * SHORT_PER_LEVEL;
            if (is_quad)
                probe[(size_t)BIAS_INPUT * PROBES] = SHORT_ONE;
        }
    }
}

/* [inputs][outputs], for `layer` after the stream. */
static float *compose(const struct stream *stream, const struct dense_layer *layer)
{
    float *weights = floats_new(stream->inputs * layer->outputs);
    const struct dense_layer linear = {layer->inputs, layer->outputs, layer->weights, no_bias};
    dense_layer_run(&linear, stream->weights, stream->inputs, NULL, false, weights);
    for (size_t o = 0; o < layer->outputs; o++)
        weights[BIAS_INPUT * layer->outputs + o] += layer->bias[o] / SHORT_ONE;
    return weights;
}

/* An inner unit is stored so that twice the most that a probe gives it still fits. A negative
 * result counts too, since the opposite probe would turn it. */
static void add_block(struct stream *stream, const float *inner_weights, float *inner_steps,
                      const struct dense_layer *outer)
{
    size_t hidden = stream->hidden;
    g_autofree float *results = floats_new(PROBES * hidden);
    kernels_active()->dense(&(struct dense_job){.rows = PROBES,
                                                .inputs = stream->inputs,
                                                .outputs = hidden,
                                                .x = stream->probes,
                                                .row_step = 1,
                                                .input_step = PROBES,
                                                .weights = inner_weights,
                                                .bias = no_bias,
                                                .y = results});
    for (size_t h = 0; h < hidden; h++, stream->inputs++) {
        float most = 1e-20F;
        for (size_t p = 0; p < PROBES; p++)
            most = MAX(most, fabsf(results[p * hidden + h]));
        float step = 2 * most / INT16_MAX;
        for (size_t p = 0; p < PROBES; p++)
            stream->probes[stream->inputs * PROBES + p] = MAX(results[p * hidden + h], 0) / step;
        inner_steps[h] /= step;
        add_weights(stream, stream->inputs, outer->weights + h * hidden, step);
    }
    add_weights(stream, BIAS_INPUT, outer->bias, 1.0F / SHORT_ONE);
}

bool folding_pays(const PixelCnn *net)
{
    /* Half of the taps are visible, on average, and integer products take half as long. */
    size_t window = net->shape.window;
    size_t inputs = 3 * (window * window + 1) / 2 + (pixelcnn_is_guided(net) ? GUIDE_CHANNELS : 0);
    size_t in_floats = inputs * net->shape.hidden;
    size_t in_integers = 0;
    for (size_t l = 1; l < net->layer_count; l++) {
        in_floats += net->layers[l].inputs * net->layers[l].outputs;
        if (!pixelcnn_layer_is_outer(l))
            in_integers += (inputs + l / 2 * net->shape.hidden) * net->layers[l].outputs;
    }
    return kernels_active()->predict && in_integers < 2 * in_floats;
}

Folded *folded_new(const PixelCnn *net)
{
    const struct pixelcnn_shape *shape = &net->shape;
    size_t quads = shape->window * shape->window;
    size_t inputs = net->layers[0].inputs + 1;
    size_t room = inputs + shape->blocks * shape->hidden;
    g_autofree float *stream_weights = g_new0(float, (room * shape->hidden));
    g_autofree float *probes = g_new0(float, (room * PROBES));
    struct stream stream = {inputs, shape->hidden, stream_weights, probes};
    add_first_layer(&stream, &net->layers[0], quads);
    draw_probes(&stream, quads);

    Folded *folded = g_new0(Folded, 1);
    folded->layer_count = shape->blocks + 1;
    for (size_t l = 0; l < folded->layer_count; l++) {
        const struct dense_layer *layer = &net->layers[2 * l + 1];
        g_autofree float *weights = compose(&stream, layer);
        folded->layers[l] = short_layer_new(weights, stream.inputs, layer->outputs, -INT16_MIN);
        if (l < shape->blocks)
            add_block(&stream, weights, folded->layers[l].steps, layer + 1);
    }
    return folded;
}

void folded_free(Folded *folded)
{
    for (size_t l = 0; folded && l < folded->layer_count; l++)
        short_layer_clear(&folded->layers[l]);
    g_free(folded);
}

size_t folded_scratch_size(const Folded *folded, size_t rows)
{
    return round_up(rows, WIDEST_VECTOR) * folded->layers[folded->layer_count - 1].inputs;
}
