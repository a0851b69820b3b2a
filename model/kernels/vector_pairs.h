/* Products with a short_layer. One instruction multiplies pairs of 16-bit inputs, and so does twice
 * the products of floats. Needs AVX2. */
#pragma once

#include "model/kernels/vector.h"

enum {
    RUN_VECTORS = SHORT_RUN / LANES,
};

/* For a run of columns: their sums, or their weights from a pair of inputs. */
struct run {
    uvec vectors[RUN_VECTORS];
};

/* Each 128 bits have four of `first`, then four of `second`. */
INLINE __m256i to_shorts(__m256 first, __m256 second)
{
    return _mm256_packs_epi32(_mm256_cvtps_epi32(first), _mm256_cvtps_epi32(second));
}

INLINE __m256i to_run(__m256 first, __m256 second)
{
    return _mm256_permute4x64_epi64(to_shorts(first, second), _MM_SHUFFLE(3, 1, 2, 0));
}
