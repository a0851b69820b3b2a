/* From outcomes to figures: the JSON that `purify eval` writes, and that the table and the page are
 * made from. docs/evaluation.md describes it. */
#pragma once

#include "tools/evaluation/trial.h"

struct results {
    const Study *study;
    size_t count; /* of images */
    const struct sample **samples;
    const struct outcome **outcomes; /* [image][trial] */
};

static inline bool results_right(const struct results *results, size_t image, size_t trial)
{
    return results->outcomes[image][trial].predicted == results->samples[image]->label;
}

cJSON *summarise(const struct results *results, const char *command);

/* Appends a {"code", "message"} for each reason to doubt the figures. */
void add_warnings(cJSON *list, const struct results *results);
