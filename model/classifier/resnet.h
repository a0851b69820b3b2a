#pragma once

#include "model/classifier/description.h"
#include "model/files/tensor_file.h"
#include "model/network/graph.h"

#include <stdint.h>

/* `take` is called for each convolution in turn, once it has its weights. The graph has its whole
 * form by then. Unless it `keeps_weights`, only the head has them in the end: fresh pages for all
 * of them would cost more time than reading them. */
struct weight_taker {
    void (*take)(void *context, const Graph *graph, size_t position);
    void *context;
    bool keeps_weights;
};

/* Builds the graph of a ResNet, with batch normalisation folded into the convolutions. Depths,
 * widths, the kind of block and the kind of stem all come from the tensors. A tensor that the
 * graph does not use is an error, since the file is then some other network.
 *
 * `fingerprint` is a hash of the weights' values, whatever their names and order in the file. */
Graph *resnet_build(const TensorFile *file, const Description *description,
                    struct weight_taker taker, uint64_t *fingerprint, GError **error);
