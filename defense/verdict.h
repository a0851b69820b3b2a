/* An image's way through a pipeline:
 *
 *   bytes -> upright RGB -> resize and crop -> purify, in 8 bits -> classify -> vote
 *
 * Patch Replacement's feature layers hook into the classifier. */
#pragma once

#include "defense/purification.h"
#include "defense/vote.h"
#include "model/image/decode.h"

enum stage {
    STAGE_QUEUE, /* the caller's to fill in */
    STAGE_DECODE,
    STAGE_PURIFY,
    STAGE_CLASSIFY,
    STAGE_DIAGNOSE,
    STAGE_COUNT,
};

extern const char *const stage_names[STAGE_COUNT];

typedef struct verdict {
    const Pipeline *pipeline;
    const struct defense *defense;
    const char *format;
    size_t width, height; /* of the upright original */
    Image *input;         /* resized and cropped */
    struct purification purified;
    float *probabilities; /* [vote.voters][classes] */
    struct vote vote;
    double bits_per_dim; /* of the input, if the pipeline has a scorer */
    double p_value;      /* of the input, if it has a calibration */
    double stage_ms[STAGE_COUNT];
} Verdict;

/* The bytes are a file's, or levels in the form `raw` unless that is NULL. */
Verdict *verdict_reach(Workspace *workspace, const struct defense *defense, GBytes *bytes,
                       const struct raw_form *raw, GError **error);
void verdict_free(Verdict *verdict);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Verdict, verdict_free)

/* The same for an image of the input size, without diagnostics. */
Verdict *verdict_judge(Workspace *workspace, const struct defense *defense, const Image *image);

/* verdict_judge in its three steps, for a caller that looks at each run of the classifier. The
 * second is for each purified image, and returns its logits; its `hooks`
 * come after the defense's own. */
Verdict *verdict_begin(Workspace *workspace, const struct defense *defense, const Image *image);
const float *verdict_classify(Workspace *workspace, Verdict *verdict, size_t voter,
                              const struct hook *hooks, size_t hook_count);
void verdict_count(Verdict *verdict);

static inline bool verdict_is_suspicious(const Verdict *verdict)
{
    return verdict->pipeline->calibration && verdict->p_value <= SUSPICIOUS_P_VALUE;
}

static inline size_t verdict_class(const Verdict *verdict)
{
    return verdict->vote.tallies[0].index;
}

/* The winner's share of the votes. */
static inline double verdict_agreement(const Verdict *verdict)
{
    return (double)verdict->vote.tallies[0].count / (double)verdict->vote.voters;
}

/* For an ensemble, the image that the vote chose. */
static inline const Image *verdict_image(const Verdict *verdict)
{
    return verdict->purified.images[verdict->vote.chosen];
}
