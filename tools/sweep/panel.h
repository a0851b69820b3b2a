/* Images that no codebook learns from, each clean and attacked, on which to score settings. The
 * classifier's answer on the clean image stands in for a label. */
#pragma once

#include "defense/attack/attack.h"

struct panel_plan {
    Classifier *classifier; /* with gradients */
    const struct attack *attack;
    size_t epsilon;
    uint32_t seed;
    const char *folder; /* keeps the attacked images and the scores, for a later run */
};

typedef struct panel Panel;

/* The images must outlive the result. */
Panel *panel_open(const struct panel_plan *plan, const GPtrArray *images, GError **error);
void panel_free(Panel *panel);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Panel, panel_free)

struct score {
    double clean, attacked; /* the shares that get the clean image's answer */
    double confidence;      /* the mean probability of that answer, over both */
    double purify_ms;
};

/* `key` tells this defense from all others. */
bool panel_score(Panel *panel, const struct defense *defense, const char *key, struct score *score,
                 GError **error);
