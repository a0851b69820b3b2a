#pragma once

#include <stddef.h>
#include <stdint.h>

struct kmeans_job {
    const float *samples; /* [count][dimension], and PATCH_OVERREAD more */
    size_t count, dimension;
    size_t centres, iterations;
    uint32_t seed;
};

/* Returns [centres][dimension], to free with g_free, and the mean squared error of one value.
 * With fewer distinct samples than centres, some centres repeat. Uses every core; the result does
 * not depend on how many there are. */
float *kmeans_fit(const struct kmeans_job *job, double *mean_squared_error);
