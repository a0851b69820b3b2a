#pragma once

#include "model/network/graph.h"

/* A 3x3 max-pool with a stride of 2, for maps of floats as [height][width][channels]. Idle cores
 * take part, which they cannot in oneDNN's. */
struct pooling {
    struct shape source_shape, result_shape;
    const float *source;
    float *result;
};

void pool_run(struct pooling pooling);
