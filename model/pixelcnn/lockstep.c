#include "model/pixelcnn/lockstep.h"

#include "model/base/memory.h"
#include "model/kernels/kernels.h"
#include "model/kernels/mixture.h"
#include "model/pixelcnn/context.h"

#include <math.h>
#include <string.h>

/* What the network sees and says at one step. */
typedef struct prediction {
    struct context context;
    size_t feature_count;
    float anchors[3 * MAX_LOCKSTEP_ROWS + WIDEST_VECTOR];
    const float *guides[MAX_LOCKSTEP_ROWS]; /* each row's channels */
    float *features, *masked_bias;
    Activations *activations;
} Prediction;

static void prediction_clear(Prediction *prediction)
{
    g_free(prediction->features);
    g_free(prediction->masked_bias);
    activations_free(prediction->activations);
}

G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Prediction, prediction_clear)

static Prediction prediction_for(const struct lockstep *lockstep)
{
    return (Prediction){.features = floats_new(MAX_FEATURES * lockstep->rows),
                        .masked_bias = floats_new(MAX_HIDDEN),
                        .activations = activations_new(lockstep->net, lockstep->rows)};
}

static void find_guides(const struct lockstep *lockstep, size_t step, const float **guides)
{
    size_t x = lockstep->curve->positions[step] % lockstep->curve->side;
    size_t y = lockstep->curve->positions[step] / lockstep->curve->side;
    for (size_t r = 0; r < lockstep->rows; r++) {
        const struct tile *tile = &lockstep->tiles[r];
        guides[r] = tile->guide + tile_pixel(tile, x, y) * GUIDE_CHANNELS;
        __builtin_prefetch(guides[r]);
    }
}

/* Reads only pixels of `after` that come before `step`. */
static void look_around(const struct lockstep *lockstep, size_t step, Prediction *prediction)
{
    size_t rows = lockstep->rows;
    context_find(&prediction->context, lockstep->curve, &lockstep->net->shape, step);
    if (!pixelcnn_is_guided(lockstep->net)) {
        context_anchors(&prediction->context, lockstep->after, rows, prediction->anchors);
        return;
    }
    find_guides(lockstep, step, prediction->guides);
    const uint8_t *levels = lockstep->before + lockstep->curve->positions[step] * rows * 3;
    float *restrict anchors = prediction->anchors;
    for (size_t r = 0; r < rows; r++)
        for (size_t c = 0; c < 3; c++)
            anchors[c * rows + r] = prediction->guides[r][c];
    for (size_t i = 0; i < 3 * rows; i++)
        anchors[i] = (float)levels[i] + GUIDE_LEVELS_PER_UNIT * anchors[i];
}

static void list_features(const struct lockstep *lockstep, Prediction *prediction)
{
    struct context *context = &prediction->context;
    size_t rows = lockstep->rows;
    size_t count = context_feature_count(context);
    context_features(context, lockstep->after, rows, prediction->anchors, prediction->features);
    for (size_t c = 0; pixelcnn_is_guided(lockstep->net) && c < GUIDE_CHANNELS; c++, count++) {
        context->feature_inputs[count] = context_inputs(lockstep->net->shape.window) + c;
        for (size_t r = 0; r < rows; r++)
            prediction->features[count * rows + r] = prediction->guides[r][c];
    }
    prediction->feature_count = count;
}

/* Runs every layer in floats, and returns the head's outputs. */
static const float *predict(const struct lockstep *lockstep, Prediction *prediction)
{
    const struct kernels *kernels = kernels_active();
    const struct dense_layer *first = &lockstep->net->layers[0];
    const struct context *context = &prediction->context;
    const float one = 1;
    list_features(lockstep, prediction);
    kernels->dense(&(struct dense_job){.rows = 1,
                                       .inputs = context->taps,
                                       .outputs = first->outputs,
                                       .x = &one,
                                       .weight_rows = context->mask_inputs,
                                       .weights = first->weights,
                                       .bias = first->bias,
                                       .y = prediction->masked_bias});
    kernels->dense(&(struct dense_job){.rows = lockstep->rows,
                                       .inputs = prediction->feature_count,
                                       .outputs = first->outputs,
                                       .x = prediction->features,
                                       .row_step = 1,
                                       .input_step = lockstep->rows,
                                       .weight_rows = context->feature_inputs,
                                       .weights = first->weights,
                                       .bias = prediction->masked_bias,
                                       .y = prediction->activations->layers[0]});
    return pixelcnn_finish(lockstep->net, prediction->activations, lockstep->rows);
}

void lockstep_run(const struct lockstep *lockstep)
{
    const PixelCnn *net = lockstep->net;
    const Curve *curve = lockstep->curve;
    size_t rows = lockstep->rows;
    g_auto(Prediction) prediction = prediction_for(lockstep);
    const Folded *folded = lockstep->folded;
    g_autofree int16_t *scratch =
        folded ? aligned_new(folded_scratch_size(folded, rows) * sizeof *scratch) : NULL;
    float *head = prediction.activations->layers[net->layer_count - 1];
    memcpy(lockstep->after, lockstep->before, curve->side * curve->side * 3 * rows);
    for (size_t step = 0; step < curve->side * curve->side; step++) {
        look_around(lockstep, step, &prediction);
        if (folded)
            kernels_active()->predict(&(struct short_job){
                rows, prediction.context.taps, folded->layer_count, lockstep->after,
                prediction.context.positions, prediction.context.quads, prediction.anchors,
                pixelcnn_is_guided(net) ? prediction.guides : NULL, folded->layers, scratch, head});
        else
            predict(lockstep, &prediction);
        kernels_active()->greedy(
            &(struct greedy_job){.rows = rows,
                                 .components = net->shape.components,
                                 .outputs = head,
                                 .output_step = pixelcnn_head(net)->outputs,
                                 .anchors = prediction.anchors,
                                 .epsilon = lockstep->epsilon,
                                 .pixels = lockstep->after + curve->positions[step] * rows * 3});
    }
}

/* `at` is where the row's red level is in a canvas. */
static void choice_backward(const struct lockstep *lockstep, size_t at, const float *anchors,
                            const float *outputs, float *d_canvas, float *d_outputs,
                            float d_anchor[3])
{
    /* Along a chain of free levels a derivative can grow, or shrink, without end. */
    const float largest = 1e12F;
    const float least = 1e-20F;
    size_t rows = lockstep->rows;
    float anchor[3];
    float levels[3];
    float d_levels[3];
    bool held[3];
    bool free[3];
    for (size_t c = 0; c < 3; c++) {
        int level = lockstep->after[at + c * rows];
        float d_level = d_canvas[at + c * rows];
        anchor[c] = anchors[c * rows];
        levels[c] = (float)level;
        d_levels[c] = fabsf(d_level) < least ? 0 : CLAMP(d_level, -largest, largest);
        enum hold hold = level_hold(lockstep->before[at + c * rows], level, lockstep->epsilon);
        held[c] = hold == HELD_BY_RANGE;
        free[c] = hold == HELD_BY_NOTHING;
    }
    mixture_choice_backward(outputs, lockstep->net->shape.components, anchor, levels, free,
                            d_levels, d_outputs, d_anchor);
    for (size_t c = 0; c < 3; c++)
        d_canvas[at + c * rows] = held[c] ? d_levels[c] : 0;
}

/* One row's way back through its guide. `d_level` is its red level's place in the canvas. */
static void guide_backward(const float *d_channels, const float d_anchor[3], size_t rows,
                           float *d_level, float *d_guide)
{
    for (size_t c = 0; c < GUIDE_CHANNELS; c++)
        d_guide[c] += d_channels[c];
    for (size_t c = 0; c < 3; c++) {
        d_guide[c] += GUIDE_LEVELS_PER_UNIT * d_anchor[c];
        d_level[c * rows] += d_anchor[c];
    }
}

static void add_vector(float *restrict sum, const float *restrict values, size_t count)
{
    for (size_t i = 0; i < count; i++)
        sum[i] += values[i];
}

/* The first layer's gradient is gathered in `scratch`, since only some of its inputs were used. */
static void add_parameter_gradients(const PixelCnn *net, const Prediction *prediction,
                                    const Activations *deltas, size_t rows, float *scratch,
                                    float *gradient)
{
    const struct context *context = &prediction->context;
    for (size_t i = 0; i < net->layer_count; i++) {
        size_t inputs = net->layers[i].inputs;
        size_t outputs = net->layers[i].outputs;
        const float *d_result = deltas->layers[i];
        float total[MAX_HIDDEN];
        memset(total, 0, outputs * sizeof *total);
        for (size_t r = 0; r < rows; r++)
            add_vector(total, d_result + r * outputs, outputs);
        add_vector(gradient + inputs * outputs, total, outputs);
        if (i > 0) {
            dense_add_gradient(prediction->activations->layers[i - 1], inputs, 1, inputs, d_result,
                               outputs, rows, gradient);
        } else {
            memset(scratch, 0, prediction->feature_count * outputs * sizeof *scratch);
            dense_add_gradient(prediction->features, prediction->feature_count, rows, 1, d_result,
                               outputs, rows, scratch);
            for (size_t f = 0; f < prediction->feature_count; f++)
                add_vector(gradient + context->feature_inputs[f] * outputs, scratch + f * outputs,
                           outputs);
            for (size_t tap = 0; tap < context->taps; tap++)
                add_vector(gradient + context->mask_inputs[tap] * outputs, total, outputs);
        }
        gradient += (inputs + 1) * outputs;
    }
}

void lockstep_backward(const struct lockstep *lockstep, const Transposed *transposed,
                       float *d_canvas, float *const *d_guides, float *d_parameters)
{
    const PixelCnn *net = lockstep->net;
    const Curve *curve = lockstep->curve;
    size_t rows = lockstep->rows;
    size_t outputs = pixelcnn_head(net)->outputs;
    size_t inputs = transposed->layers[0].outputs;
    g_auto(Prediction) prediction = prediction_for(lockstep);
    g_autoptr(Activations) deltas = activations_new(net, rows);
    g_autofree float *d_inputs = floats_new(rows * inputs);
    g_autofree float *scratch = floats_new(d_parameters ? MAX_FEATURES * net->shape.hidden : 0);
    float *d_head = deltas->layers[net->layer_count - 1];
    memset(d_head, 0, rows * outputs * sizeof *d_head);
    for (size_t step = curve->side * curve->side; step-- > 0;) {
        look_around(lockstep, step, &prediction);
        const float *head = predict(lockstep, &prediction);
        size_t at = curve->positions[step] * rows * 3;
        float d_anchors[MAX_LOCKSTEP_ROWS][3];
        for (size_t r = 0; r < rows; r++)
            choice_backward(lockstep, at + r, prediction.anchors + r, head + r * outputs, d_canvas,
                            d_head + r * outputs, d_anchors[r]);
        transposed_run(transposed, prediction.activations, deltas, rows, d_inputs);
        if (d_parameters)
            add_parameter_gradients(net, &prediction, deltas, rows, scratch, d_parameters);
        for (size_t r = 0; r < rows; r++) {
            const float *d_row = d_inputs + r * inputs;
            context_features_backward(&prediction.context, d_row, d_anchors[r], rows, d_canvas + r);
            if (pixelcnn_is_guided(net))
                guide_backward(d_row + context_inputs(net->shape.window), d_anchors[r], rows,
                               d_canvas + at + r,
                               d_guides[r] + (prediction.guides[r] - lockstep->tiles[r].guide));
            else
                context_anchors_backward(&prediction.context, d_anchors[r], rows, d_canvas + r);
        }
    }
}
