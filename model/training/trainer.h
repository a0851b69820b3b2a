/* What every way of training a PixelCNN shares: its parameters, how far it has come, and its
 * checkpoint. A step depends only on the plan, the images and the step's number, so neither the
 * core count nor a stop and resume changes the result, unless the plan has a time limit. */
#pragma once

#include "model/image/image.h"
#include "model/pixelcnn/pixelcnn.h"

#define CHECKPOINT_KIND "training-checkpoint"

struct training_plan {
    struct pixelcnn_shape shape;
    size_t steps;
    double seconds; /* the schedule is hurried to end within these; 0 for no limit */
    double learning_rate;
    uint32_t seed;
    const PixelCnn *start; /* weights of this shape to go on from, or NULL */
    const char *objective; /* its settings as text, to tell runs apart; NULL for likelihood */
};

typedef struct trainer {
    struct training_plan plan;
    const GPtrArray *images; /* of Image, all of one size */
    char *run;               /* the plan and a hash of the images, as text */
    size_t steps_done, parameter_count;
    double started_ms; /* as if it had never been stopped */
    float *state;      /* [parameters, the gradient's mean, its mean square][parameter_count] */
    PixelCnn net;
} Trainer;

/* The images must outlive the trainer. */
Trainer *trainer_new(const struct training_plan *plan, const GPtrArray *images);
void trainer_free(Trainer *trainer);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Trainer, trainer_free)

/* A generator for one `part` of the next step, which depends on nothing else but the seed. */
GRand *trainer_random(const Trainer *trainer, size_t part);

/* From 0 to 1, where it ends. */
double trainer_progress(const Trainer *trainer);

/* Where a layer's weights, then its bias, lie among the parameters and in a gradient. */
static inline size_t trainer_offset(const Trainer *trainer, size_t layer)
{
    return (size_t)(trainer->net.layers[layer].weights - trainer->state);
}

bool trainer_save(const Trainer *trainer, const char *path, const struct origin *origin,
                  GError **error);

/* Refuses a checkpoint from another plan or other images. */
bool trainer_resume(Trainer *trainer, const char *path, GError **error);

/* A way to train. `advance` takes one step or a few, and returns their mean loss. */
typedef struct lesson {
    double (*advance)(struct lesson *lesson);
    void (*free)(struct lesson *lesson);
    const char *loss_name;
} Lesson;

static inline void lesson_free(Lesson *lesson)
{
    if (lesson)
        lesson->free(lesson);
}

G_DEFINE_AUTOPTR_CLEANUP_FUNC(Lesson, lesson_free)
