/* What each defense does to the pixels, and the way back through it. */
#pragma once

#include "defense/workspace.h"

struct purification {
    size_t count;
    Image *images[TURN_COUNT]; /* to classify */
    Scan *scan;                /* that made them, for the PixelDefend family */
};

/* May run the workspace's classifier. */
struct purification purify_image(Workspace *workspace, const struct defense *defense,
                                 const Image *image);
void purification_clear(struct purification *purification);

/* Given a loss's derivative by each purified image, adds that by `image` to `gradient`. Steps that
 * are flat nearly everywhere count as the identity. The purification must be the workspace's last.
 */
void purification_backward(Workspace *workspace, const struct purification *purification,
                           const struct defense *defense, const Image *image,
                           const float *const *d_images, float *gradient);
