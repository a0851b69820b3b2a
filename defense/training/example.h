/* A training image, and attacks on it. An attack costs several passes of the classifier, so each
 * example is learnt from several times, in different forms. */
#pragma once

#include "defense/training/likeness.h"

enum {
    EXAMPLE_FORMS = 7
};

typedef struct example {
    Likeness *likeness;
    /* Clean; after one large step; midway; at the attack's end; that rescaled; midway, faint; and
     * a faint step along the gradients themselves, as a search for the least change ends with. */
    Image *forms[EXAMPLE_FORMS];
    /* For each attacked form, the sum of the unit gradients that led to it, by level. */
    float *pulls[EXAMPLE_FORMS];
} Example;

/* Draws an image from the workspace's generator, and attacks the classifier's own answer through
 * `defense`, at an epsilon up to `most`. All attacks follow the cross entropy's gradient, which
 * leaves margin attacks and random search unseen. */
Example example_draw(Workspace *workspace, const GPtrArray *images, const struct defense *defense,
                     size_t most);

/* Squared errors teach a purifier to undo only the part of an attack that it is sure of, and the
 * rest is often enough to fool. This loss asks it to undo more than all of the attack, as measured
 * along the pull, and counts faint attacks as much as strong ones. Adds to `gradient`. */
double example_reversal_loss(const Example *example, size_t form, const Image *purified,
                             float weight, float *gradient);

void example_clear(Example *example);
