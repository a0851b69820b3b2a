/* What the commands that learn share: a classifier, a folder of images, and an output. */
#pragma once

#include "model/classifier/classifier.h"
#include "tools/options.h"

typedef struct learning {
    char *classifier_name, *data, *out;
    size_t seed;
    bool is_public, out_is_folder;
    bool is_as_served; /* the classifier keeps the precision that the daemon would give it */
    /* Set by learning_begin. */
    char *command;
    Classifier *classifier;
    struct origin origin;
} Learning;

/* Rows for the command's table of options. */
// clang-format off
#define LEARNING_OPTIONS(learning)                                                                 \
    {"classifier", "NAME", "a folder, pulled name or ONNX file, or a .conf with it as first model", \
     .text = &(learning).classifier_name, .required = true},                                       \
    {"data", "DIR", "clean images, in any subfolders; no labels are needed",                       \
     .text = &(learning).data, .required = true},                                                  \
    {"out", (learning).out_is_folder ? "DIR" : "FILE", "where to write the result",                \
     .text = &(learning).out, .required = true},                                                   \
    {"seed", "N", "the random seed", .size = &(learning).seed, .most = UINT32_MAX},                \
    {"public", NULL, "mark the result as published, so that the daemon warns of it",               \
     .flag = &(learning).is_public}
// clang-format on

/* Parses the options, opens the classifier, and makes sure now that the output can be written. */
bool learning_begin(Learning *learning, const struct usage *usage, int argc, char **argv,
                    GError **error);
void learning_clear(Learning *learning);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Learning, learning_clear)

GPtrArray *learning_load_images(const Learning *learning, GError **error);
