#pragma once

#include "model/kernels/kernels.h"

/* Rounds weights[inputs][outputs], each column as finely as inputs up to `largest` in size allow.
 * The number of inputs must be even. */
struct short_layer short_layer_new(const float *weights, size_t inputs, size_t outputs,
                                   int largest);
void short_layer_clear(struct short_layer *layer);
