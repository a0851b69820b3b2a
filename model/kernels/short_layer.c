#include "model/kernels/short_layer.h"

#include "model/base/memory.h"

#include <math.h>

struct short_layer short_layer_new(const float *weights, size_t inputs, size_t outputs, int largest)
{
    struct short_layer layer = {inputs, outputs, aligned_new(inputs * outputs * sizeof(int16_t)),
                                floats_new(outputs)};
    const size_t room = (size_t)(INT32_MAX / largest) - inputs; /* for a column, before rounding */
    for (size_t o = 0; o < outputs; o++) {
        float total = 0;
        float most = 1e-30F;
        for (size_t i = 0; i < inputs; i++) {
            total += fabsf(weights[i * outputs + o]);
            most = MAX(most, fabsf(weights[i * outputs + o]));
        }
        layer.steps[o] = MAX(most / INT16_MAX, total / (float)room);
        for (size_t i = 0; i < inputs; i++)
            layer.weights[short_weight_offset(inputs, i, o)] =
                (int16_t)lrintf(weights[i * outputs + o] / layer.steps[o]);
    }
    return layer;
}

void short_layer_clear(struct short_layer *layer)
{
    g_free(layer->weights);
    g_free(layer->steps);
}
