/* What a user says of a classifier, over what its own files say: keys of a [model] section, or of
 * an ONNX file's metadata. docs/classifiers.md describes each. */
#pragma once

#include "model/classifier/description.h"

#define HINT_KEYS                                                                                  \
    "input_size", "resize", "interpolation", "mean", "std", "white", "labels", "layout",           \
        "channels", "output", "scores"

enum hint {
    HINT_INPUT_SIZE,
    HINT_RESIZE,
    HINT_INTERPOLATION,
    HINT_MEAN,
    HINT_STD,
    HINT_WHITE,
    HINT_LABELS,
    HINT_LAYOUT, /* from here on, only for ONNX models */
    HINT_CHANNELS,
    HINT_OUTPUT,
    HINT_SCORES,
    HINT_COUNT,
};

extern const char *const hint_keys[HINT_COUNT];

/* `texts` has NULL for those that are not given. A file of labels is looked for from `base`. On a
 * failure, *bad is the one to blame. */
bool hints_apply(Description *description, const char *const texts[HINT_COUNT], const char *base,
                 enum hint *bad, GError **error);
