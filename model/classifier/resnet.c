#include "model/classifier/resnet.h"

#include "model/base/memory.h"

#include <math.h>
#include <xxhash.h>

#define BATCH_NORM_EPSILON 1e-5

enum {
    CIFAR_STEM_KERNEL = 3,
    MAX_KERNEL = 7,
};

struct builder {
    const TensorFile *file;
    const Description *description;
    Graph *graph;
    GArray *units; /* for each node; a head has no normalisation */
    bool *used;    /* for each of the file's tensors */
    uint64_t fingerprint;
    GError **error;
};

/* The names of a convolution and of the batch normalisation after it. */
struct unit {
    char convolution[96], normalisation[96];
};

enum {
    SHORTCUT = -1
};

static struct unit stem_unit(enum naming naming)
{
    if (naming == NAMING_TIMM)
        return (struct unit){"conv1", "bn1"};
    return (struct unit){"resnet.embedder.embedder.convolution",
                         "resnet.embedder.embedder.normalization"};
}

/* All three count from 0. */
static struct unit block_unit(enum naming naming, int stage, int block, int layer)
{
    g_autofree char *prefix = NULL;
    const char *suffixes[2] = {"convolution", "normalization"};
    struct unit unit;
    if (naming == NAMING_TIMM && layer != SHORTCUT) {
        g_snprintf(unit.convolution, sizeof unit.convolution, "layer%d.%d.conv%d", stage + 1, block,
                   layer + 1);
        g_snprintf(unit.normalisation, sizeof unit.normalisation, "layer%d.%d.bn%d", stage + 1,
                   block, layer + 1);
        return unit;
    }
    if (naming == NAMING_TIMM) {
        prefix = g_strdup_printf("layer%d.%d.downsample", stage + 1, block);
        suffixes[0] = "0";
        suffixes[1] = "1";
    } else if (layer == SHORTCUT) {
        prefix = g_strdup_printf("resnet.encoder.stages.%d.layers.%d.shortcut", stage, block);
    } else {
        prefix =
            g_strdup_printf("resnet.encoder.stages.%d.layers.%d.layer.%d", stage, block, layer);
    }
    g_snprintf(unit.convolution, sizeof unit.convolution, "%s.%s", prefix, suffixes[0]);
    g_snprintf(unit.normalisation, sizeof unit.normalisation, "%s.%s", prefix, suffixes[1]);
    return unit;
}

static const struct tensor *find(const struct builder *builder, const char *module,
                                 const char *field)
{
    g_autofree char *name = g_strconcat(module, ".", field, NULL);
    return tensor_file_find(builder->file, name);
}

static bool has_unit(const struct builder *builder, int stage, int block, int layer)
{
    struct unit unit = block_unit(builder->description->naming, stage, block, layer);
    return find(builder, unit.convolution, "weight");
}

/* Reads a tensor that must have `count` values. */
static bool take(struct builder *builder, const char *module, const char *field, size_t count,
                 float *values)
{
    const struct tensor *tensor = find(builder, module, field);
    if (!tensor || tensor_elements(tensor) != count)
        return FAIL(builder->error, "tensor '%s.%s' is missing or has the wrong shape", module,
                    field);
    builder->used[tensor - builder->file->tensors] = true;
    if (!tensor_file_read_floats(builder->file, tensor, values, builder->error))
        return false;
    builder->fingerprint =
        XXH3_64bits_withSeed(values, count * sizeof *values, builder->fingerprint);
    return true;
}

static size_t weight_count(const Graph *graph, const struct node *node)
{
    return node->shape.channels * graph_node(graph, node->input)->shape.channels * node->kernel *
           node->kernel;
}

static bool fold_normalisation(struct builder *builder, const char *module, struct node *node)
{
    size_t channels = node->shape.channels;
    size_t fan_in = weight_count(builder->graph, node) / channels;
    g_autofree float *gain = floats_new(3 * channels);
    float *mean = gain + channels;
    float *variance = mean + channels;
    if (!take(builder, module, "weight", channels, gain) ||
        !take(builder, module, "running_mean", channels, mean) ||
        !take(builder, module, "running_var", channels, variance) ||
        !take(builder, module, "bias", channels, node->bias))
        return false;
    for (size_t o = 0; o < channels; o++) {
        if (variance[o] < 0)
            return FAIL(builder->error, "damaged: '%s' has a negative variance", module);
        float scale = (float)(gain[o] / sqrt(variance[o] + BATCH_NORM_EPSILON));
        node->bias[o] -= mean[o] * scale;
        float *weights = node->weights + o * fan_in;
        for (size_t i = 0; i < fan_in; i++)
            weights[i] *= scale;
        if (!isfinite(node->bias[o]) || !floats_are_finite(weights, fan_in))
            return FAIL(builder->error, "damaged: '%s' makes the weights overflow", module);
    }
    return true;
}

static bool read_convolution(struct builder *builder, size_t position)
{
    struct node *node = graph_node(builder->graph, position);
    const struct unit *unit = &g_array_index(builder->units, struct unit, position);
    node->bias = floats_new(node->shape.channels);
    return take(builder, unit->convolution, "weight", weight_count(builder->graph, node),
                node->weights) &&
           (*unit->normalisation
                ? fold_normalisation(builder, unit->normalisation, node)
                : take(builder, unit->convolution, "bias", node->shape.channels, node->bias));
}

static bool read_weights(struct builder *builder, struct weight_taker taker)
{
    const Graph *graph = builder->graph;
    size_t most = 0;
    for (size_t i = 0; i <= graph_last(graph); i++)
        if (graph_node(graph, i)->operation == OP_CONVOLUTION)
            most = MAX(most, weight_count(graph, graph_node(graph, i)));
    float **previous = NULL;
    for (size_t i = 0; i <= graph_last(graph); i++) {
        struct node *node = graph_node(graph, i);
        if (node->operation != OP_CONVOLUTION)
            continue;
        size_t room = taker.keeps_weights ? weight_count(graph, node) : most;
        node->weights = previous && !taker.keeps_weights ? g_steal_pointer(previous)
                                                         : aligned_new_huge(room * sizeof(float));
        previous = &node->weights;
        if (!read_convolution(builder, i))
            return false;
        taker.take(taker.context, graph, i);
    }
    return true;
}

/* Adds `node` as the convolution that the unit holds, with no weights yet. A dense layer counts as
 * 1x1. */
static bool add_unit(struct builder *builder, struct unit unit, struct node node)
{
    Graph *graph = builder->graph;
    const struct tensor *tensor = find(builder, unit.convolution, "weight");
    node.operation = OP_CONVOLUTION;
    node.shape.channels = tensor ? tensor->shape[0] : 0;
    node.kernel = tensor && tensor->rank == 4 ? tensor->shape[2] : 1;
    if (node.shape.channels == 0 ||
        tensor->shape[1] != graph_node(graph, node.input)->shape.channels || node.kernel % 2 == 0 ||
        node.kernel > MAX_KERNEL || tensor_elements(tensor) != weight_count(graph, &node))
        return FAIL(builder->error, "tensor '%s.weight' is missing or does not fit a plain ResNet",
                    unit.convolution);
    size_t position = graph_add(graph, node);
    g_array_insert_val(builder->units, position, unit);
    struct shape residual = graph_node(graph, node.residual)->shape;
    return !node.residual ||
           memcmp(&residual, &graph_node(graph, position)->shape, sizeof residual) == 0 ||
           FAIL(builder->error, "the shortcut around '%s' has the wrong shape", unit.convolution);
}

static bool add_stem(struct builder *builder)
{
    /* CIFAR ResNets keep their 32x32 input whole: a 3x3 stem with no stride and no pool. */
    Graph *graph = builder->graph;
    struct unit unit = stem_unit(builder->description->naming);
    const struct tensor *weights = find(builder, unit.convolution, "weight");
    bool small = weights && weights->shape[2] == CIFAR_STEM_KERNEL;
    if (!add_unit(builder, unit, (struct node){.stride = small ? 1 : 2, .relu = true}))
        return false;
    if (!small)
        graph_add(graph, (struct node){OP_MAX_POOL, graph_last(graph), .kernel = 3, .stride = 2});
    graph_node(graph, graph_last(graph))->name = g_strdup("stem");
    return true;
}

static bool add_block(struct builder *builder, int stage, int block)
{
    const Description *description = builder->description;
    Graph *graph = builder->graph;
    size_t input = graph_last(graph);
    size_t stride = block == 0 && (stage > 0 || description->first_stage_halves) ? 2 : 1;
    if (has_unit(builder, stage, block, SHORTCUT) &&
        !add_unit(builder, block_unit(description->naming, stage, block, SHORTCUT),
                  (struct node){.input = input, .stride = stride}))
        return false;
    size_t shortcut = graph_last(graph);

    int layers = has_unit(builder, stage, block, 2) ? 3 : 2;
    int strided_layer = layers == 3 && !description->bottleneck_halves_first ? 1 : 0;
    for (int layer = 0; layer < layers; layer++) {
        struct node node = {.input = layer == 0 ? input : graph_last(graph),
                            .stride = layer == strided_layer ? stride : 1,
                            .residual = layer == layers - 1 ? shortcut : 0,
                            .relu = true};
        if (!add_unit(builder, block_unit(description->naming, stage, block, layer), node))
            return false;
    }
    graph_node(graph, graph_last(graph))->name = g_strdup_printf("layer%d.%d", stage + 1, block);
    return true;
}

static bool add_head(struct builder *builder)
{
    struct unit unit = builder->description->naming == NAMING_TIMM ? (struct unit){"fc"}
                                                                   : (struct unit){"classifier.1"};
    Graph *graph = builder->graph;
    size_t mean =
        graph_add(graph, (struct node){.operation = OP_GLOBAL_MEAN, .input = graph_last(graph)});
    return add_unit(builder, unit, (struct node){.input = mean, .stride = 1});
}

Graph *resnet_build(const TensorFile *file, const Description *description,
                    struct weight_taker taker, uint64_t *fingerprint, GError **error)
{
    g_autoptr(Graph) graph =
        graph_new((struct shape){3, description->framing.height, description->framing.width});
    g_autofree bool *used = g_new0(bool, file->count);
    g_autoptr(GArray) units = g_array_new(false, true, sizeof(struct unit));
    struct builder builder = {file, description, graph, units, used, 0, error};
    if (!add_stem(&builder))
        return NULL;
    for (int stage = 0; has_unit(&builder, stage, 0, 0); stage++)
        for (int block = 0; has_unit(&builder, stage, block, 0); block++)
            if (!add_block(&builder, stage, block))
                return NULL;
    if (!add_head(&builder) || !read_weights(&builder, taker))
        return NULL;
    for (size_t i = 0; i < file->count; i++)
        if (!used[i] && !g_str_has_suffix(file->tensors[i].name, "num_batches_tracked"))
            return FAIL_NULL(error, "tensor '%s' has no place in a plain ResNet",
                             file->tensors[i].name);
    *fingerprint = builder.fingerprint;
    return g_steal_pointer(&graph);
}
