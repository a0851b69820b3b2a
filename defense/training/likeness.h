/* The guided objective: how differently the frozen classifier sees a purified image and the clean
 * one. It needs no labels. */
#pragma once

#include "defense/workspace.h"

/* What the classifier made of a clean image. */
typedef struct likeness Likeness;

/* The image must outlive the result. */
Likeness *likeness_new(Workspace *workspace, const Image *clean);
void likeness_free(Likeness *likeness);

size_t likeness_class(const Likeness *likeness);

/* Returns the loss, and writes its derivative by each of the image's levels. The workspace must be
 * taped. `class_share` is the cross entropy's share of what the logits count for. */
double likeness_loss(const Likeness *likeness, Workspace *workspace, const Image *image,
                     float class_share, float *gradient);
