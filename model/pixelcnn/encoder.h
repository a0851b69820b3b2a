/* A guided PixelCNN's encoder. It sees the whole image once, upright, and makes a guide that all
 * curves share: [height][width][GUIDE_CHANNELS], whose first three channels propose a correction.
 */
#pragma once

#include "model/image/image.h"
#include "model/network/reverse.h"
#include "model/pixelcnn/pixelcnn.h"

typedef struct encoder {
    Graph *graph;
    Network *network;
    Reverse *reverse; /* NULL without gradients */
} Encoder;

/* For images of one size. The CPU must have the precision. */
Encoder *encoder_new(const PixelCnn *net, size_t width, size_t height, enum precision precision,
                     bool gradients);
void encoder_free(Encoder *encoder);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Encoder, encoder_free)

/* After training has changed the net's weights. */
void encoder_reload(Encoder *encoder, const PixelCnn *net);

/* The guide is good until the session's next run. */
const float *encoder_run(NetworkSession *session, const Image *image);

/* For the tape's last run: adds to `gradient` the derivative by the image's levels, unless it is
 * NULL. `watch` may be NULL too. */
void encoder_backward(Tape *tape, const Image *image, const float *d_guide, float *gradient,
                      const struct watch *watch);

/* The encoder alone: its correction, rounded, and held within epsilon. */
Image *guide_follow(const float *guide, const Image *image, int epsilon);

/* Adds to `d_guide` and to `gradient` what follows from a derivative by that result. */
void guide_follow_backward(const Image *image, const Image *result, int epsilon,
                           const float *d_result, float *d_guide, float *gradient);
