/* Patch Replacement: each patch P of each slice moves to, or towards, its nearest codeword q, and
 * a value becomes the mean of what the patches that cover it say. */
#pragma once

#include "model/codebook/codebook.h"
#include "model/image/image.h"
#include "model/network/graph.h"

enum strategy {
    STRATEGY_PLAIN,  /* q */
    STRATEGY_L2,     /* the point nearest q within Euclidean distance `strength` of P */
    STRATEGY_LINF,   /* each value moves at most `strength` */
    STRATEGY_LINEAR, /* P + strength * (q - P); past 1, it reverses what q leaves out */
};

static inline double strategy_max_strength(enum strategy strategy)
{
    return strategy == STRATEGY_LINEAR ? 3 : 1e6;
}

extern const char *const strategy_names[]; /* ends with NULL */

struct replacement_settings {
    enum strategy strategy;
    float strength;
    size_t stride; /* at most the patch's side */
};

/* Changes features[channels][height][width] in place. The codebook covers exactly the channels. */
void replace_patches(const Codebook *codebook, const struct replacement_settings *settings,
                     float *features, struct shape shape);

/* The same on an image, rounded back to 8 bits. */
void replace_image_patches(const Codebook *codebook, const struct replacement_settings *settings,
                           Image *image);

/* For the linear strategy on an image. Adds to `gradient` what follows from a derivative by the
 * result, if a codeword follows its patch's mean and nothing finer. Past a strength of 1 that
 * reverses the fine part, which the identity would get backwards. */
void linear_replacement_backward(const Codebook *codebook, float strength, const Image *image,
                                 const float *d_result, float *gradient);
