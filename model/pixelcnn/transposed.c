#include "model/pixelcnn/transposed.h"

#include "model/base/memory.h"
#include "model/kernels/kernels.h"

#include <string.h>

Transposed *transposed_new(const PixelCnn *net)
{
    Transposed *transposed = g_new0(Transposed, 1);
    transposed->net = net;
    for (size_t i = 0; i < net->layer_count; i++) {
        const struct dense_layer *layer = &net->layers[i];
        size_t width = round_up(layer->inputs, WIDEST_VECTOR);
        float *block = floats_new((layer->outputs + 1) * width);
        memset(block, 0, (layer->outputs + 1) * width * sizeof *block);
        for (size_t out = 0; out < layer->outputs; out++)
            for (size_t in = 0; in < layer->inputs; in++)
                block[out * width + in] = layer->weights[in * layer->outputs + out];
        transposed->layers[i] =
            (struct dense_layer){layer->outputs, width, block, block + layer->outputs * width};
    }
    return transposed;
}

void transposed_free(Transposed *transposed)
{
    for (size_t i = 0; transposed && i < MAX_LAYERS; i++)
        g_free((void *)transposed->layers[i].weights);
    g_free(transposed);
}

void transposed_run(const Transposed *transposed, const Activations *activations,
                    const Activations *deltas, size_t rows, float *d_inputs)
{
    const PixelCnn *net = transposed->net;
    for (size_t i = net->layer_count; i-- > (d_inputs ? 0 : 1);) {
        const struct dense_layer *layer = &transposed->layers[i];
        bool inner = pixelcnn_layer_is_inner(net, i);
        float *d_result = deltas->layers[i];
        for (size_t v = 0; inner && v < rows * layer->inputs; v++)
            d_result[v] = activations->layers[i][v] > 0 ? d_result[v] : 0;
        dense_layer_run(layer, d_result, rows, inner ? deltas->layers[i + 1] : NULL, false,
                        i > 0 ? deltas->layers[i - 1] : d_inputs);
    }
}
