#include "defense/baselines/activation_map.h"

#include "defense/vote.h"
#include "model/base/memory.h"

#include <math.h>
#include <string.h>

enum {
    MAPPED_CLASSES = 5
};

struct activation_mapper {
    const Classifier *classifier;
    size_t node; /* the last feature map */
    struct shape shape;
    float *head; /* [classes][channels] */
};

ActivationMapper *activation_mapper_new(const Classifier *classifier)
{
    const Graph *graph = classifier->graph;
    const struct node *head = graph_node(graph, graph_last(graph));
    size_t node = graph_node(graph, head->input)->input;
    struct shape shape = graph_node(graph, node)->shape;
    ActivationMapper *mapper = g_new(ActivationMapper, 1);
    *mapper = (ActivationMapper){
        classifier, node, shape,
        g_memdup2(head->weights, classifier->classes * shape.channels * sizeof(float))};
    return mapper;
}

void activation_mapper_free(ActivationMapper *mapper)
{
    if (mapper)
        g_free(mapper->head);
    g_free(mapper);
}

/* Each class counts half as much as the one before it. */
static float *coarse_map(const ActivationMapper *mapper, ClassifierSession *session,
                         const Image *image)
{
    size_t classes = mapper->classifier->classes;
    size_t channels = mapper->shape.channels;
    size_t area = mapper->shape.height * mapper->shape.width;
    g_autofree float *features = floats_new(channels * area);
    const struct hook hook = {mapper->node, hook_copy_features, features};
    g_autofree float *logits = g_memdup2(
        classifier_run(mapper->classifier, session, image, &hook, 1), classes * sizeof(float));
    float *map = g_new0(float, area);
    for (size_t rank = 0; rank < MIN(classes, MAPPED_CLASSES); rank++) {
        size_t index = index_of_largest(logits, classes, 1);
        logits[index] = -INFINITY;
        for (size_t c = 0; c < channels; c++) {
            float weight = mapper->head[index * channels + c] / (float)(2 << rank);
            for (size_t p = 0; p < area; p++)
                map[p] += weight * features[c * area + p];
        }
    }
    return map;
}

/* Two neighbouring coarse places, and the second one's share. */
struct blend {
    size_t first, second;
    float share;
};

static struct blend blend_at(size_t place, size_t length, size_t coarse_length)
{
    float at = MAX(((float)place + 0.5F) * (float)coarse_length / (float)length - 0.5F, 0.0F);
    return (struct blend){(size_t)at, MIN((size_t)at + 1, coarse_length - 1), at - floorf(at)};
}

static float blended(const float *values, struct blend blend)
{
    return values[blend.first] + blend.share * (values[blend.second] - values[blend.first]);
}

float *activation_map(const ActivationMapper *mapper, ClassifierSession *session,
                      const Image *image)
{
    struct shape shape = mapper->shape;
    g_autofree float *coarse = coarse_map(mapper, session, image);
    float least = INFINITY;
    float most = -INFINITY;
    for (size_t p = 0; p < shape.height * shape.width; p++) {
        least = MIN(least, coarse[p]);
        most = MAX(most, coarse[p]);
    }
    float *map = floats_new(image->width * image->height);
    for (size_t y = 0; y < image->height; y++) {
        struct blend down = blend_at(y, image->height, shape.height);
        for (size_t x = 0; x < image->width; x++) {
            struct blend across = blend_at(x, image->width, shape.width);
            float above = blended(coarse + down.first * shape.width, across);
            float below = blended(coarse + down.second * shape.width, across);
            map[y * image->width + x] =
                (above + down.share * (below - above) - least) / MAX(most - least, FLT_MIN);
        }
    }
    return map;
}
