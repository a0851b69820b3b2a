/* The loss adds up squared errors in the logits, in the last feature map of each size, and in the
 * pixels, and the cross entropy of the clean image's class. The logits' gradient alone is too
 * erratic to learn from quickly. */
#include "defense/training/likeness.h"

#include "defense/vote.h"
#include "model/base/memory.h"

#include <math.h>
#include <string.h>

#define LAST_MAP_WEIGHT 1.0F
#define MAP_WEIGHT 0.7F
#define PIXEL_WEIGHT 0.001F /* for each squared level */

enum {
    MAX_COMPARED = 8
};

struct record {
    size_t node, size;
    float *values;
    float energy; /* their summed squares */
};

struct likeness {
    const Image *clean;
    size_t class;
    struct record logits; /* less their mean */
    size_t layer_count;
    struct record layers[MAX_COMPARED];
};

static float energy_of(const float *values, size_t count)
{
    float lanes[16] = {1e-12F}; /* separate sums, so that the loop vectorises */
    size_t i = 0;
    for (; i + 16 <= count; i += 16)
        for (size_t lane = 0; lane < 16; lane++)
            lanes[lane] += values[i + lane] * values[i + lane];
    for (; i < count; i++)
        lanes[0] += values[i] * values[i];
    for (size_t lane = 1; lane < 16; lane++)
        lanes[0] += lanes[lane];
    return lanes[0];
}

static float *centred(const float *logits, size_t classes)
{
    float mean = 0;
    for (size_t i = 0; i < classes; i++)
        mean += logits[i] / (float)classes;
    float *values = floats_new(classes);
    for (size_t i = 0; i < classes; i++)
        values[i] = logits[i] - mean;
    return values;
}

Likeness *likeness_new(Workspace *workspace, const Image *clean)
{
    const Classifier *classifier = workspace->pipeline->classifier;
    Likeness *likeness = g_new0(Likeness, 1);
    struct hook hooks[MAX_COMPARED];
    g_autoptr(GArray) layers = network_layers(classifier->network);
    for (size_t i = layers->len, width = 0; i-- > 0 && likeness->layer_count < MAX_COMPARED;) {
        const struct feature_layer *layer = &g_array_index(layers, struct feature_layer, i);
        if (layer->shape.width == width)
            continue;
        width = layer->shape.width;
        size_t size = shape_elements(layer->shape);
        hooks[likeness->layer_count] =
            (struct hook){layer->node, hook_copy_features, floats_new(size)};
        likeness->layers[likeness->layer_count] =
            (struct record){layer->node, size, hooks[likeness->layer_count].context};
        likeness->layer_count++;
    }
    size_t classes = classifier->classes;
    float *logits =
        centred(classifier_run(classifier, workspace->session, clean, hooks, likeness->layer_count),
                classes);
    likeness->clean = clean;
    likeness->class = index_of_largest(logits, classes, 1);
    likeness->logits = (struct record){0, classes, logits, energy_of(logits, classes)};
    for (struct record *r = likeness->layers; r < likeness->layers + likeness->layer_count; r++)
        r->energy = energy_of(r->values, r->size);
    return likeness;
}

void likeness_free(Likeness *likeness)
{
    if (!likeness)
        return;
    for (size_t i = 0; i < likeness->layer_count; i++)
        g_free(likeness->layers[i].values);
    g_free(likeness->logits.values);
    g_free(likeness);
}

size_t likeness_class(const Likeness *likeness)
{
    return likeness->class;
}

/* Replaces `values` by the derivative of their error, relative to the record, and returns it. */
static double compare(const struct record *record, float weight, float *values)
{
    for (size_t i = 0; i < record->size; i++)
        values[i] -= record->values[i];
    float error = weight * energy_of(values, record->size) / record->energy;
    float scale = 2 * weight / record->energy;
    for (size_t i = 0; i < record->size; i++)
        values[i] *= scale;
    return error;
}

/* As `compare`, and with the cross entropy, which spends the effort on answers that are in doubt.
 */
static double compare_logits(const Likeness *likeness, float class_share, float *logits)
{
    size_t classes = likeness->logits.size;
    g_autofree float *probabilities = floats_new(classes);
    softmax(logits, classes, probabilities);
    double error = compare(&likeness->logits, 1 - class_share, logits);
    for (size_t i = 0; i < classes; i++)
        logits[i] += class_share * (probabilities[i] - (float)(i == likeness->class));
    return error - class_share * log(probabilities[likeness->class] + 1e-9);
}

static void add_derivative(void *context, float *derivative, struct shape shape)
{
    const float *own = context;
    for (size_t i = 0; i < shape_elements(shape); i++)
        derivative[i] += own[i];
}

double likeness_loss(const Likeness *likeness, Workspace *workspace, const Image *image,
                     float class_share, float *gradient)
{
    const Classifier *classifier = workspace->pipeline->classifier;
    size_t count = likeness->layer_count;
    struct hook hooks[MAX_COMPARED];
    for (size_t i = 0; i < count; i++)
        hooks[i] = (struct hook){likeness->layers[i].node, hook_copy_features,
                                 floats_new(likeness->layers[i].size)};
    g_autofree float *d_logits = centred(
        classifier_run(classifier, workspace->session, image, hooks, count), classifier->classes);
    double loss = compare_logits(likeness, class_share, d_logits);
    for (size_t i = 0; i < count; i++) {
        loss +=
            compare(&likeness->layers[i], i == 0 ? LAST_MAP_WEIGHT : MAP_WEIGHT, hooks[i].context);
        hooks[i].apply = add_derivative;
    }
    const float *d_image = classifier_backward(classifier, workspace->session, d_logits,
                                               &(struct watch){hooks, count});
    for (size_t i = 0; i < count; i++)
        g_free(hooks[i].context);

    size_t size = image_bytes(image);
    float weight = PIXEL_WEIGHT / (float)size;
    for (size_t i = 0; i < size; i++)
        gradient[i] =
            d_image[i] + 2 * weight * (float)(image->pixels[i] - likeness->clean->pixels[i]);
    double distance = image_distance(image, likeness->clean).l2;
    return loss + weight * distance * distance;
}
