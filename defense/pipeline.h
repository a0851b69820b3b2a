/* One model, loaded: a classifier and the defenses that may stand in front of it. A pipeline does
 * not change once it is open, so all threads share it. */
#pragma once

#include "defense/baselines/activation_map.h"
#include "defense/config/config.h"
#include "model/classifier/classifier.h"
#include "model/detection/calibration.h"
#include "model/pixelcnn/encoder.h"

struct replaced_layer {
    const Codebook *codebook;
    struct replacement_settings settings;
    size_t node; /* in the classifier's network; 0 for the image */
};

struct defense {
    char *name;
    enum method method;
    bool public_weights;
    size_t layer_count; /* for Patch Replacement */
    struct replaced_layer layers[MAX_REPLACED_LAYERS];
    const PixelCnn *pixelcnn; /* for the PixelDefend family */
    const Folded *folded;     /* the same in integers, or NULL */
    const Encoder *encoder;   /* if that is guided */
    Curve *curve;
    struct pixel_defend_settings scan;
    struct squeeze_settings squeeze;
    struct deflection_settings deflection;
    ActivationMapper *mapper; /* for deflection */
};

extern const struct defense no_defense;

typedef struct pipeline {
    char *name;
    size_t max_pixels;
    Classifier *classifier;
    const PixelCnn *scorer;   /* gives bits_per_dim; may be NULL */
    Calibration *calibration; /* gives p_value; may be NULL */
    size_t defense_count;
    struct defense *defenses;          /* the first is the model's own */
    GHashTable *codebooks, *pixelcnns; /* by path, so that each file is mapped once */
    GHashTable *foldeds, *encoders;    /* by PixelCNN */
} Pipeline;

struct pipeline_options {
    /* The defenses to load, allowed or not. NULL means the model's own, and those that it allows.
     */
    char *const *defenses;
    bool gradients; /* compile the classifier's backward pass too, if it has one */
};

/* Keeps nothing of the config. */
Pipeline *pipeline_open(const Config *config, const struct model_config *model,
                        struct pipeline_options options, GError **error);
void pipeline_free(Pipeline *pipeline);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Pipeline, pipeline_free)

const struct defense *pipeline_find_defense(const Pipeline *pipeline, const char *name);
