/* A 3x3 convolution in floats by Winograd's F(2x2, 3x3), which makes four results from 16 products
 * where a plain one needs 36. Maps are [height][width][channels]. */
#pragma once

#include "model/network/graph.h"

typedef struct winograd Winograd;

/* Whether it can run the node, and in less time than oneDNN. */
bool winograd_suits(const struct node *node, struct shape input);

/* Keeps nothing of the node. */
Winograd *winograd_new(const struct node *node, struct shape input);
void winograd_free(Winograd *winograd);

/* `addend` may be the result, or NULL. */
void winograd_run(const Winograd *winograd, const float *source, const float *addend,
                  float *result);
