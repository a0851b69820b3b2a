#include "model/kernels/vector.h"

const struct kernels OF_VARIANT(kernels) = {
    .name = G_STRINGIFY(VARIANT),
    .dense = OF_VARIANT(dense),
#ifdef __AVX2__
    .list_nonzeros = OF_VARIANT(list_nonzeros),
    .scatter = OF_VARIANT(scatter),
    .predict = OF_VARIANT(predict),
    .convolve = OF_VARIANT(convolve),
#endif
#ifdef __AVX512VNNI__
    .convolves_bytes = true,
#endif
    .greedy = OF_VARIANT(greedy),
    .nearest = OF_VARIANT(nearest),
    .descend = OF_VARIANT(descend),
    .blend_rows = OF_VARIANT(blend_rows),
};
