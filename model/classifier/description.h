/* How a classifier wants its images, what its classes are called, and the few facts about a ResNet
 * that its tensors do not show. */
#pragma once

#include "model/image/resize.h"

enum {
    MAX_INPUT_SIDE = 2048
};

enum naming {
    NAMING_TIMM,
    NAMING_TRANSFORMERS
};

enum layout {
    LAYOUT_AUTO,
    LAYOUT_NCHW,
    LAYOUT_NHWC,
};

enum scores {
    SCORES_AUTO,
    SCORES_LOGITS,
    SCORES_PROBABILITIES,
};

typedef struct description {
    struct framing framing; /* with a width of 0 until the size is known */
    float mean[3], std[3];  /* of levels divided by 255, in the model's order of channels */
    bool has_mean, has_std;
    GPtrArray *labels; /* by class index; empty if nothing names them */
    /* For a ResNet. */
    enum naming naming;
    bool first_stage_halves;      /* transformers' downsample_in_first_stage */
    bool bottleneck_halves_first; /* transformers' downsample_in_bottleneck */
    /* For an ONNX model. */
    enum layout layout;
    enum scores scores;
    bool blue_first;
    bool takes_levels; /* as bytes, with no normalisation */
    char *output;      /* NULL for the one that looks like scores */
} Description;

/* One that says nothing yet. */
Description *description_new(void);

/* From the JSON files of a timm or transformers ResNet. */
Description *description_read(const char *folder, GError **error);

/* From those that lie beside an exported model of any family, if there are any. */
Description *description_read_beside(const char *model_path, GError **error);

/* What the model's `channel` gets for each level. */
void description_normalise(const Description *description, size_t channel, float values[256]);

void description_free(Description *description);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Description, description_free)
