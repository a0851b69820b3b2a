/* What an attacker can learn about one image's fate: an answer, or an answer and a gradient. Both
 * come from the code that serves. */
#pragma once

#include "defense/verdict.h"

struct target {
    Workspace *workspace; /* taped, for gradients */
    const struct defense *defense;
    size_t label;
};

struct reading {
    bool fooled; /* the answer is not the label */
    bool broken; /* and would not be another time */
    /* Rises towards a wrong answer, and passes 0 at one: the best other class's log-probability
     * less the label's. Of an ensemble, the mean. */
    float margin;
};

/* As a client sees it: the margin is that of the image that the vote chose. */
struct reading target_query(const struct target *target, const Image *image);

enum loss {
    LOSS_CROSS_ENTROPY,
    LOSS_MARGIN,  /* against the best other class */
    LOSS_TOWARDS, /* the margin against `rival` */
};

/* How a gradient gets past the purifier. */
enum route {
    ROUTE_CHOSEN,  /* as the identity, from the one image that was chosen or drawn */
    ROUTE_AROUND,  /* as the identity, from every image that could be */
    ROUTE_THROUGH, /* by the purifier's own derivative, from every image that could be */
};

struct objective {
    enum loss loss;
    enum route route;
    size_t rival;
};

/* Writes the direction in which the loss rises, for each level of the image. Its scale is free. */
struct reading target_gradient(const struct target *target, const Image *image,
                               struct objective objective, float *gradient);

/* Writes the `count` likeliest classes other than the label. There must be as many. */
void target_rivals(const struct target *target, const Image *image, size_t *rivals, size_t count);
