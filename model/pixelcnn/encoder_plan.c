#include "model/pixelcnn/encoder_plan.h"

#include "model/base/memory.h"
#include "model/kernels/kernels.h"
#include "model/pixelcnn/context.h"

enum width {
    FINE,
    MIDDLE,
    COARSE,
    GUIDE,
};

/* Layers count from 1, so that 0 is the image as an input, and no residual. */
static const struct layer_plan {
    size_t input, kernel, stride;
    enum width width;
    size_t residual;
    size_t unfolds_like; /* a layer whose size the result unfolds to, with no ReLU */
} plan[ENCODER_LAYERS] = {
    {0, 3, 1, FINE},
    {1, 3, 1, FINE},
    {2, 3, 2, MIDDLE},
    {3, 3, 1, MIDDLE},
    {4, 3, 2, COARSE},
    {5, 3, 1, COARSE},
    {6, 3, 1, COARSE, .residual = 5},
    {7, 1, 1, MIDDLE, .unfolds_like = 4},
    {4, 3, 1, MIDDLE, .residual = 8},
    {9, 1, 1, FINE, .unfolds_like = 2},
    {2, 3, 1, FINE, .residual = 10},
    {11, 3, 1, GUIDE},
};

static size_t channels_of(const struct pixelcnn_shape *shape, enum width width)
{
    const size_t widths[] = {shape->fine_width,
                             round_up((shape->fine_width + shape->coarse_width) / 2, WIDEST_VECTOR),
                             shape->coarse_width, GUIDE_CHANNELS};
    return widths[width];
}

void encoder_outline(const struct pixelcnn_shape *shape, struct dense_layer layers[ENCODER_LAYERS])
{
    for (const struct layer_plan *layer = plan; layer < plan + ENCODER_LAYERS; layer++) {
        size_t inputs =
            layer->input ? channels_of(shape, plan[layer->input - 1].width) : ENCODER_INPUTS;
        *layers++ =
            (struct dense_layer){layer->kernel * layer->kernel * inputs,
                                 channels_of(shape, layer->width) * (layer->unfolds_like ? 4 : 1)};
    }
}

static float *in_graph_order(const struct dense_layer *layer, size_t kernel)
{
    size_t taps = kernel * kernel;
    size_t channels = layer->inputs / taps;
    float *weights = floats_new(layer->inputs * layer->outputs);
    float *next = weights;
    for (size_t o = 0; o < layer->outputs; o++)
        for (size_t c = 0; c < channels; c++)
            for (size_t tap = 0; tap < taps; tap++)
                *next++ = layer->weights[(tap * channels + c) * layer->outputs + o];
    return weights;
}

Graph *encoder_graph(const PixelCnn *net, size_t width, size_t height)
{
    Graph *graph = graph_new((struct shape){ENCODER_INPUTS, height, width});
    size_t nodes[1 + ENCODER_LAYERS] = {0};
    for (size_t i = 0; i < ENCODER_LAYERS; i++) {
        const struct dense_layer *layer = &net->layers[net->layer_count + i];
        nodes[1 + i] = graph_add(
            graph, (struct node){.operation = OP_CONVOLUTION,
                                 .input = nodes[plan[i].input],
                                 .shape.channels = layer->outputs,
                                 .kernel = plan[i].kernel,
                                 .stride = plan[i].stride,
                                 .weights = in_graph_order(layer, plan[i].kernel),
                                 .bias = g_memdup2(layer->bias, layer->outputs * sizeof(float)),
                                 .residual = nodes[plan[i].residual],
                                 .relu = !plan[i].unfolds_like && plan[i].width != GUIDE});
        if (plan[i].unfolds_like)
            nodes[1 + i] = graph_add(
                graph, (struct node){OP_UNFOLD, nodes[1 + i],
                                     graph_node(graph, nodes[plan[i].unfolds_like])->shape});
    }
    return graph;
}
