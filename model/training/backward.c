#include "model/training/backward.h"

#include "model/base/memory.h"

#include <cblas.h>
#include <string.h>

static void weight_gradient(const struct dense_layer *layer, const float *x, const float *d_y,
                            size_t rows, float *d_weights)
{
    int inputs = (int)layer->inputs;
    int outputs = (int)layer->outputs;
    cblas_sgemm(CblasRowMajor, CblasTrans, CblasNoTrans, inputs, outputs, (int)rows, 1, x, inputs,
                d_y, outputs, 0, d_weights, outputs);
    float *d_bias = d_weights + layer->inputs * layer->outputs;
    memset(d_bias, 0, layer->outputs * sizeof *d_bias);
    for (size_t r = 0; r < rows; r++)
        for (size_t o = 0; o < layer->outputs; o++)
            d_bias[o] += d_y[r * layer->outputs + o];
}

double pixel_batch_gradient(PixelBatch *batch, const Transposed *transposed,
                            const Activations *deltas, float *gradient)
{
    const PixelCnn *net = batch->net;
    double loss = pixel_batch_loss(batch, deltas->layers[net->layer_count - 1]);
    transposed_run(transposed, batch->activations, deltas, batch->count, NULL);
    for (size_t i = 0; i < net->layer_count; i++) {
        const struct dense_layer *layer = &net->layers[i];
        weight_gradient(layer, i > 0 ? batch->activations->layers[i - 1] : batch->inputs,
                        deltas->layers[i], batch->count, gradient);
        gradient += (layer->inputs + 1) * layer->outputs;
    }
    return loss;
}

/* With the input padded, each row of a window is one run of values. Giving the derivative the same
 * width then makes many rows of pixels one matrix. */
void convolution_add_gradient(const Graph *graph, size_t position, const float *input,
                              const float *d_result, float *gradient)
{
    enum {
        BAND_PIXELS = 128 /* as many as stay in the first-level cache */
    };
    const struct node *node = graph_node(graph, position);
    struct shape in = graph_node(graph, node->input)->shape;
    struct shape out = node->shape;
    size_t reach = node->kernel / 2;
    size_t line = (in.width + 2 * reach) * in.channels;
    g_autofree float *padded = floats_new(line * (in.height + 2 * reach));
    memset(padded, 0, line * (in.height + 2 * reach) * sizeof *padded);
    for (size_t y = 0; y < in.height; y++)
        memcpy(padded + (y + reach) * line + reach * in.channels,
               input + y * in.width * in.channels, in.width * in.channels * sizeof *input);

    size_t run = node->kernel * in.channels;
    size_t band_rows = node->stride == 1 ? MAX(BAND_PIXELS / out.width, 1) : 1;
    size_t d_line = (out.width + 2 * reach) * out.channels;
    g_autofree float *d_band = floats_new(band_rows * d_line);
    memset(d_band, 0, band_rows * d_line * sizeof *d_band);
    for (size_t top = 0; top < out.height; top += band_rows) {
        size_t rows = MIN(out.height - top, band_rows);
        for (size_t y = 0; y < rows; y++)
            memcpy(d_band + y * d_line, d_result + (top + y) * out.width * out.channels,
                   out.width * out.channels * sizeof *d_band);
        for (size_t tap = 0; tap < node->kernel; tap++)
            dense_add_gradient(padded + (top * node->stride + tap) * line, run, 1,
                               node->stride * in.channels, d_band, out.channels,
                               rows * (out.width + 2 * reach) - 2 * reach,
                               gradient + tap * run * out.channels);
    }
    float *restrict d_bias = gradient + node->kernel * run * out.channels;
    for (size_t p = 0; p < out.height * out.width; p++)
        for (size_t c = 0; c < out.channels; c++)
            d_bias[c] += d_result[p * out.channels + c];
}
