/* A point in an attack's search. It moves by fractions of a level, and the image that it shows to
 * the target is always on the 8-bit grid. */
#pragma once

#include "model/image/image.h"

typedef struct iterate {
    const Image *clean;
    size_t size; /* in levels */
    float epsilon;
    float *change;   /* from the clean image */
    float *gradient; /* for the caller to fill */
    Image *image;    /* the clean image plus the change, rounded */
} Iterate;

/* Starts at the clean image. */
Iterate *iterate_new(const Image *clean, size_t epsilon);
void iterate_free(Iterate *iterate);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Iterate, iterate_free)

/* After a change: brings it back within epsilon and 0..255, and updates the image. */
void iterate_settle(Iterate *iterate);

/* These two settle. The first jumps to whole levels, drawn evenly from those within epsilon. */
void iterate_randomise(Iterate *iterate, GRand *random);
void iterate_step(Iterate *iterate, const float *direction, float levels); /* by its sign */
