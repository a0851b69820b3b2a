#pragma once

#include "model/network/graph.h"
#include "model/pixelcnn/batch.h"
#include "model/pixelcnn/transposed.h"

/* Returns the batch's total loss, in nats, and writes its gradient in the layout that
 * pixelcnn_over gives the parameters. `deltas` is scratch space of the batch's capacity. */
double pixel_batch_gradient(PixelBatch *batch, const Transposed *transposed,
                            const Activations *deltas, float *gradient);

/* Adds to a convolution's gradient, [kernel][kernel][inputs][outputs] and then the bias, from its
 * input and the derivative by its result. Both are [height][width][channels]. */
void convolution_add_gradient(const Graph *graph, size_t position, const float *input,
                              const float *d_result, float *gradient);
