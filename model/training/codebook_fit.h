/* Learns one layer's codebook, from images to file. */
#pragma once

#include "model/training/patch_samples.h"

enum search_choice {
    SEARCH_AUTO, /* exact where that is quick */
    SEARCH_EXACT,
    SEARCH_TREE,
};

struct codebook_plan {
    struct codebook_shape shape;
    enum search_choice search;
    struct sampling sampling;
    size_t iterations;
    /* Called after each slice, by one thread at a time, unless it is NULL. */
    void (*report)(void *context, size_t slices_done, double rms_error);
    void *context;
};

/* Given the classifier, the layer's name, the patch and the codewords, fills in the rest of the
 * shape, the layer, and whichever of the depth, the count and the iterations is 0. */
bool codebook_plan_settle(struct codebook_plan *plan, GError **error);

/* The plan must be settled, and have its images. */
bool codebook_fit(const struct codebook_plan *plan, struct origin origin, const char *path,
                  GError **error);
