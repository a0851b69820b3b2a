/* Runs a study's trials on one image. What comes out depends on the seed, the image, its label and
 * the trial, and not on the other images, the other trials or the number of cores. */
#pragma once

#include "tools/evaluation/study.h"

struct outcome {
    size_t predicted;
    struct distance change;
    size_t steps_to_break;
};

/* The change's Euclidean length with levels scaled to 0..1, as in the PR paper. */
static inline double outcome_distortion(const struct outcome *outcome)
{
    return outcome->change.l2 / 255;
}

/* Workspaces for each OpenMP thread, made when first needed. */
typedef struct bench Bench;

Bench *bench_new(const Study *study);
void bench_free(Bench *bench);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Bench, bench_free)

struct forgery trial_forge(Bench *bench, const struct trial *trial, const Image *clean,
                           size_t label);

/* The calling thread's, with its random draws seeded for judging `image`. */
Workspace *bench_judge_workspace(Bench *bench, const Image *image);

struct outcome trial_judge(Bench *bench, const struct trial *trial, const Image *clean,
                           struct forgery forgery);

/* Writes an outcome for each of the study's trials. */
void trials_run(Bench *bench, const Image *clean, size_t label, struct outcome *outcomes);
