/* A convolution that multiplies in fixed point, and skips its source's zeros: after a ReLU, more
 * than half of a ResNet's values, and as many of its derivatives. It needs no calibration, since
 * each block of a pixel's channels gets its own step as it is read. Maps are floats, as
 * [height][width][channels]. Idle cores take part, which changes no result. */
#pragma once

#include "model/network/graph.h"

typedef struct sparse_convolution SparseConvolution;

bool sparse_supported(void);

/* Keeps nothing of the node. `in_bytes` is for 8 bits and not 16, and needs a source with no
 * negative values. */
SparseConvolution *sparse_new(const struct node *node, struct shape input, enum direction direction,
                              bool in_bytes);
void sparse_free(SparseConvolution *convolution);

/* `addend` is added before the ReLU. It may be NULL, or `result` itself. */
void sparse_run(const SparseConvolution *convolution, const float *source, const float *addend,
                float *result);
/* The same for a source that may have negative values, which in bytes take a second pass. */
void sparse_run_signed(const SparseConvolution *convolution, const float *source,
                       const float *addend, float *result);
