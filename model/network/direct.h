/* A convolution in fixed point that skips nothing: in 16 bits for a source with few channels, or in
 * bytes where the CPU multiplies those quickly. Each band of rows gets its own step as it is read.
 * Maps are floats, as [height][width][channels]. Idle cores take part, which changes no result. */
#pragma once

#include "model/network/graph.h"

typedef struct direct_convolution DirectConvolution;

/* Whether it can run the node, and in less time than a sparse convolution. */
bool direct_suits(const struct node *node, struct shape input, bool in_bytes);

/* Keeps nothing of the node. */
DirectConvolution *direct_new(const struct node *node, struct shape input, bool in_bytes);
void direct_free(DirectConvolution *convolution);

/* `addend` may be the result, or NULL. */
void direct_run(const DirectConvolution *convolution, const float *source, const float *addend,
                float *result);
