#include "model/training/optimiser.h"

#include "model/base/memory.h"

#include <cblas.h>
#include <math.h>
#include <string.h>

enum {
    ADAM_WARMUP_STEPS = 200,
    MUON_WARMUP_STEPS = 20,
    ORTHOGONALISING_ROUNDS = 5,
};

static double schedule(const Trainer *trainer, double warmup_steps)
{
    return MIN(((double)trainer->steps_done + 1) / warmup_steps, 1) *
           (1 - trainer_progress(trainer));
}

static float length_of(const float *values, size_t count)
{
    return sqrtf(cblas_sdot((int)count, values, 1, values, 1));
}

void gradient_normalise(float *gradient, size_t count)
{
    cblas_sscal((int)count, 1 / (length_of(gradient, count) + 1e-6F), gradient, 1);
}

static void adam_update(Trainer *trainer, const float *restrict gradient, size_t first,
                        size_t count, double rate)
{
    const float mean_decay = 0.9F;
    const float square_decay = 0.99F;
    double step = (double)trainer->steps_done + 1;
    float size = (float)(rate * schedule(trainer, ADAM_WARMUP_STEPS) *
                         sqrt(1 - pow(square_decay, step)) / (1 - pow(mean_decay, step)));
    float *restrict parameters = trainer->state;
    float *restrict mean = parameters + trainer->parameter_count;
    float *restrict square = mean + trainer->parameter_count;
    for (size_t i = first; i < first + count; i++) {
        /* The tiny offset keeps a dead unit's averages from decaying into slow denormals. */
        float g = gradient[i] + 1e-15F;
        mean[i] += (1 - mean_decay) * (g - mean[i]);
        square[i] += (1 - square_decay) * (g * g - square[i]);
        parameters[i] -= size * mean[i] / (sqrtf(square[i]) + 1e-8F);
    }
}

/* Pushes the singular values of x[rows][columns] towards 1, by Keller Jordan's quintic iteration:
 * x = x (a + b G + c G G), where G = x^T x. Returns the result, which is in `x` or `spare`. */
static float *orthogonalise(float *x, float *spare, int rows, int columns)
{
    const float a = 3.4445F;
    const float b = -4.775F;
    const float c = 2.0315F;
    size_t square = (size_t)columns * columns;
    g_autofree float *gram = floats_new(square);
    g_autofree float *factor = floats_new(square);
    gradient_normalise(x, (size_t)rows * columns);
    for (int round = 0; round < ORTHOGONALISING_ROUNDS; round++) {
        cblas_sgemm(CblasRowMajor, CblasTrans, CblasNoTrans, columns, columns, rows, 1, x, columns,
                    x, columns, 0, gram, columns);
        memcpy(factor, gram, square * sizeof *gram);
        cblas_sgemm(CblasRowMajor, CblasNoTrans, CblasNoTrans, columns, columns, columns, c, gram,
                    columns, gram, columns, b, factor, columns);
        for (size_t i = 0; i < square; i += columns + 1)
            factor[i] += a;
        cblas_sgemm(CblasRowMajor, CblasNoTrans, CblasNoTrans, rows, columns, columns, 1, x,
                    columns, factor, columns, 0, spare, columns);
        float *result = spare;
        spare = x;
        x = result;
    }
    return x;
}

static void muon_update(Trainer *trainer, const float *gradient, size_t layer, double rate)
{
    const float decay = 0.9F;
    const float shrinking = 0.05F; /* of the weights, for each unit of rate */
    const struct dense_layer *shape = &trainer->net.layers[layer];
    size_t count = shape->inputs * shape->outputs;
    float *weights = trainer->state + trainer_offset(trainer, layer);
    float *mean = weights + trainer->parameter_count;
    gradient += trainer_offset(trainer, layer);
    g_autofree float *direction = floats_new(2 * count);
    for (size_t i = 0; i < count; i++) {
        mean[i] = decay * mean[i] + gradient[i] + 1e-15F;
        direction[i] = gradient[i] + decay * mean[i];
    }
    const float *step =
        orthogonalise(direction, direction + count, (int)shape->inputs, (int)shape->outputs);
    float size = (float)(rate * schedule(trainer, MUON_WARMUP_STEPS));
    for (size_t i = 0; i < count; i++)
        weights[i] -= size * (step[i] + shrinking * weights[i]);
}

void layer_update(Trainer *trainer, const float *gradient, size_t layer, double muon_rate,
                  double adam_rate)
{
    const PixelCnn *net = &trainer->net;
    size_t weights = net->layers[layer].inputs * net->layers[layer].outputs;
    size_t first = trainer_offset(trainer, layer);
    size_t end = first + weights + net->layers[layer].outputs;
    if (layer + 1 != net->layer_count && layer + 1 != net->all_layer_count) {
        muon_update(trainer, gradient, layer, muon_rate);
        first += weights;
    }
    adam_update(trainer, gradient, first, end - first, adam_rate);
}
