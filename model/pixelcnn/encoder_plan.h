/* The encoder's layers: a U-Net of three scales, with no normalisation. docs/formats.md lists them.
 */
#pragma once

#include "model/network/graph.h"
#include "model/pixelcnn/pixelcnn.h"

enum {
    ENCODER_INPUTS = 6 /* the levels, and their difference from the local mean */
};

/* Writes each convolution's inputs and outputs. */
void encoder_outline(const struct pixelcnn_shape *shape, struct dense_layer layers[ENCODER_LAYERS]);

/* With the net's weights as they are now. Its convolutions are in the order of the net's layers. */
Graph *encoder_graph(const PixelCnn *net, size_t width, size_t height);
