/* Random patches of one layer, from which to learn its codebook. */
#pragma once

#include "model/classifier/classifier.h"
#include "model/codebook/codebook.h"

struct sampling {
    const Classifier *classifier;
    struct feature_layer layer; /* whose node is 0 for the image */
    const GPtrArray *images;    /* of the classifier's input size; they contribute equally */
    size_t count;               /* of patches, for each slice */
    uint32_t seed;
};

/* Returns [slices][count][codeword values] and PATCH_OVERREAD more, to free with g_free. Where the
 * images have too few patches, it takes varied crops of them too. */
float *patch_samples_draw(const struct sampling *sampling, const struct codebook_shape *shape,
                          size_t first_slice, size_t slices);
