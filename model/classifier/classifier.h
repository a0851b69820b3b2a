/* A ResNet from a timm or transformers folder, or any model in ONNX, with its own preprocessing and
 * labels. */
#pragma once

#include "model/classifier/hints.h"
#include "model/classifier/onnx.h"
#include "model/files/weights_file.h"
#include "model/network/reverse.h"

typedef struct classifier {
    Description *description;
    OnnxModel *onnx; /* in place of the next three */
    Graph *graph; /* until classifier_drop_graph; if forward only, with no weights but the head's */
    Network *network;
    Reverse *reverse;         /* NULL until classifier_add_gradients */
    enum precision precision; /* of the networks that we run for it; never auto */
    size_t classes;
    char *fingerprint; /* of the weights */
} Classifier;

struct classifier_source {
    const char *name; /* a folder, an ONNX file, or the hub name of a model that has been pulled */
    const char *base; /* where relative paths start; NULL for the working folder */
    enum precision precision;
    const char *hints[HINT_COUNT];
    bool forward_only; /* it will get no gradients and no other size, and so opens sooner */
};

Classifier *classifier_open(const struct classifier_source *source, GError **error);
void classifier_free(Classifier *classifier);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Classifier, classifier_free)

/* Hooks, gradients and the graph are only for a ResNet. The failure says that `user` needs them. */
bool classifier_check_insides(const Classifier *classifier, const char *user, GError **error);

/* Compiles the backward pass, from the graph. */
void classifier_add_gradients(Classifier *classifier);

/* Makes it take inputs of another size, before any session or gradients. It needs the graph. */
void classifier_resize(Classifier *classifier, size_t width, size_t height);

/* The graph is larger than all the rest, and serving does not need it. */
void classifier_drop_graph(Classifier *classifier);

static inline const char *classifier_label(const Classifier *classifier, size_t index)
{
    return classifier->description->labels->pdata[index];
}

static inline size_t classifier_input_side(const Classifier *classifier)
{
    return MAX(classifier->description->framing.width, classifier->description->framing.height);
}

/* One thread's own. */
typedef struct classifier_session {
    NetworkSession *network;
    Tape *tape;    /* which then holds that */
    float *logits; /* of an ONNX model */
} ClassifierSession;

/* A `taped` one needs the classifier's gradients. */
ClassifierSession *classifier_session_new(const Classifier *classifier, bool taped);
void classifier_session_free(ClassifierSession *session);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(ClassifierSession, classifier_session_free)

/* The logits of an image of the input size. They are good until the session's next run. */
const float *classifier_run(const Classifier *classifier, ClassifierSession *session,
                            const Image *image, const struct hook *hooks, size_t hook_count);

/* From a loss's derivative by the logits of a taped session's last run, gives its derivative by
 * each of the image's levels. The result is good until its next run. */
float *classifier_backward(const Classifier *classifier, ClassifierSession *session,
                           const float *d_logits, const struct watch *watch);

/* Refuses weights that were made for another classifier. Those that work on pixels suit any
 * classifier whose input side is within a factor of two of the images that they learnt from. */
bool classifier_accepts(const Classifier *classifier, const struct origin *origin, GError **error);
