/* The PixelCNN in 16-bit integers, and without its stream. The stream is a sum of linear maps, and
 * only linear maps read it, so their products can take its place: each inner layer, and the head,
 * then reads the inputs and the earlier inner layers directly. kernels.h has the inputs' form. Quad
 * 0 carries the anchor and the biases, and the others a tap and its mask. */
#pragma once

#include "model/kernels/kernels.h"
#include "model/pixelcnn/pixelcnn.h"

typedef struct folded {
    size_t layer_count;
    struct short_layer layers[MAX_BLOCKS + 1]; /* the inner ones, then the head */
} Folded;

/* False if the active kernels cannot run a folded net, and for a net so deep, or with so wide a
 * window, that floats would be quicker. */
bool folding_pays(const PixelCnn *net);

/* Of the weights as they are now. */
Folded *folded_new(const PixelCnn *net);
void folded_free(Folded *folded);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Folded, folded_free)

/* For a short_job. */
size_t folded_scratch_size(const Folded *folded, size_t rows);
