#include "tests/unit/unit.h"

#include "model/base/memory.h"
#include "model/pixelcnn/context.h"
#include "model/pixelcnn/folded.h"

#include <math.h>

enum {
    SIDE = 16
};

/* Layers' sizes differ a hundredfold, which the integers must follow. */
static float *random_parameters(GRand *random, const struct pixelcnn_shape *shape)
{
    float *parameters = random_floats(random, pixelcnn_parameter_count(shape), -1, 1);
    PixelCnn net = pixelcnn_over(shape, parameters);
    for (size_t l = 0; l < net.layer_count; l++) {
        const struct dense_layer *layer = &net.layers[l];
        float size = powf(10, (float)g_rand_double_range(random, -1, 1) * (l % 2 ? 1.0F : 0.1F));
        for (size_t i = 0; i < (layer->inputs + 1) * layer->outputs; i++)
            parameters[layer->weights - parameters + i] *= size / sqrtf((float)layer->inputs);
    }
    return parameters;
}

/* The rms gap between the job's results and those of the net in floats, over the rms of those. */
static float error_of(const struct short_job *job, const PixelCnn *net,
                      const struct context *context)
{
    size_t rows = job->rows;
    size_t inputs = net->layers[0].inputs;
    g_autofree float *features = floats_new(MAX_FEATURES * rows);
    g_autofree float *x = g_new0(float, (rows * inputs));
    context_features(context, job->canvas, rows, job->anchors, features);
    for (size_t r = 0; r < rows; r++) {
        for (size_t f = 0; f < context_feature_count(context); f++)
            x[r * inputs + context->feature_inputs[f]] = features[f * rows + r];
        for (size_t tap = 0; tap < context->taps; tap++)
            x[r * inputs + context->mask_inputs[tap]] = 1;
        if (job->guides)
            memcpy(x + (r + 1) * inputs - GUIDE_CHANNELS, job->guides[r],
                   GUIDE_CHANNELS * sizeof *x);
    }
    g_autoptr(Activations) activations = activations_new(net, rows);
    dense_layer_run(&net->layers[0], x, rows, NULL, false, activations->layers[0]);
    const float *expected = pixelcnn_finish(net, activations, rows);
    float gap = 0;
    float size = 0;
    for (size_t i = 0; i < rows * pixelcnn_head(net)->outputs; i++) {
        gap = hypotf(gap, job->y[i] - expected[i]);
        size = hypotf(size, expected[i]);
    }
    return gap / size;
}

START_TEST(a_folded_net_follows_the_floats_and_all_variants_agree)
{
    g_autoptr(GRand) random = seeded(_i);
    size_t width = _i % 2 ? WIDEST_VECTOR : 0;
    const struct pixelcnn_shape shape = {_i == 7 ? MAX_WINDOW : 1 + 2 * pick(random, 1, 3),
                                         WIDEST_VECTOR * pick(random, 1, 3),
                                         _i % 11,
                                         pick(random, 1, 5),
                                         width,
                                         width,
                                         g_rand_boolean(random)};
    g_autofree float *parameters = random_parameters(random, &shape);
    PixelCnn net = pixelcnn_over(&shape, parameters);
    g_autoptr(Folded) folded = folded_new(&net);

    size_t rows = _i % 8 ? pick(random, 1, MAX_SHORT_ROWS) : MAX_SHORT_ROWS;
    g_autoptr(Curve) curve = curve_new(ORDER_HILBERT, SIDE);
    struct context context;
    context_find(&context, curve, &shape, _i % 9 ? pick(random, 1, SIDE * SIDE - 1) : 0);
    g_autofree uint8_t *canvas = random_bytes(random, rows * SIDE * SIDE * 3 + WIDEST_VECTOR);
    g_autofree float *anchors = random_floats(random, 3 * rows + WIDEST_VECTOR, -20, 275);
    double reach = _i % 4 == 1 ? 100 : 4;
    g_autofree float *channels = random_floats(random, rows * GUIDE_CHANNELS, -reach, reach);
    const float *guides[MAX_SHORT_ROWS];
    for (size_t r = 0; r < rows; r++)
        guides[r] = channels + r * GUIDE_CHANNELS;
    size_t results = rows * pixelcnn_head(&net)->outputs;
    g_autofree int16_t *scratch = g_new(int16_t, folded_scratch_size(folded, rows));
    g_autofree float *expected = g_new(float, results);
    g_autofree float *actual = g_new(float, results);
    struct short_job job = {
        rows,          context.taps, folded->layer_count,   canvas,         context.positions,
        context.quads, anchors,      width ? guides : NULL, folded->layers, scratch,
        expected};
    kernels_portable.predict(&job);
    ck_assert_float_lt(error_of(&job, &net, &context), 0.01F);

    /* Inputs past 16 bits are held there. */
    anchors[0] = -5000;
    channels[0] = 5000;
    kernels_portable.predict(&job);
    job.y = actual;
    for (const struct kernels *const *variant = kernels_supported(); *variant; variant++) {
        if (!(*variant)->predict)
            continue;
        memset(actual, 0, results * sizeof *actual);
        (*variant)->predict(&job);
        ck_assert_mem_eq(actual, expected, results * sizeof *actual);
    }
}
END_TEST

START_TEST(only_nets_that_would_gain_are_folded)
{
    static const struct {
        struct pixelcnn_shape shape;
        bool gains;
    } cases[] = {{{3, 32, 1, 1, 16, 80}, true},
                 {{7, 128, 3, 6}, true},
                 {{5, 64, MAX_BLOCKS, 3}, false},
                 {{MAX_WINDOW, 16, 4, 3}, false}};
    g_autofree float *parameters = floats_new(pixelcnn_parameter_count(&cases[_i].shape));
    PixelCnn net = pixelcnn_over(&cases[_i].shape, parameters);
    ck_assert_int_eq(folding_pays(&net), cases[_i].gains && kernels_active()->predict);
}
END_TEST

void add_folded_tests(TCase *tests)
{
    tcase_add_loop_test(tests, a_folded_net_follows_the_floats_and_all_variants_agree, 0, 42);
    tcase_add_loop_test(tests, only_nets_that_would_gain_are_folded, 0, 4);
}
