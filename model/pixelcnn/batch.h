/* The PixelCNN on pixels whose context is already known, which need no order among themselves:
 * for scoring an image, and for training. */
#pragma once

#include "model/image/image.h"
#include "model/pixelcnn/curve.h"
#include "model/pixelcnn/pixelcnn.h"

typedef struct pixel_batch {
    const PixelCnn *net;
    size_t capacity, count;
    float *inputs; /* [capacity][layer 0's inputs] */
    float (*anchors)[3], (*levels)[3];
    Activations *activations;
} PixelBatch;

PixelBatch *pixel_batch_new(const PixelCnn *net, size_t capacity);
void pixel_batch_free(PixelBatch *batch);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(PixelBatch, pixel_batch_free)

/* Adds the pixel at `step` of the curve over `tile`, which has the curve's size. */
void pixel_batch_add(PixelBatch *batch, const Image *tile, const Curve *curve, size_t step);

/* The batch's total negative log-likelihood, in nats. If `d_head` is not NULL, it receives the
 * derivative by each of the head's outputs, as [count][outputs]. */
double pixel_batch_loss(PixelBatch *batch, float *d_head);

/* The image's negative log-likelihood in bits for each channel of a pixel, over Hilbert tiles,
 * estimated from about `samples` evenly spread pixels. */
double pixelcnn_bits_per_dim(const PixelCnn *net, const Image *image, size_t samples);
