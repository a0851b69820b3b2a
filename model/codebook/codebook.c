#include "model/codebook/codebook.h"

#include "model/codebook/index.h"
#include "model/codebook/tree.h"

#include <float.h>
#include <stddef.h>
#include <string.h>

enum {
    MAX_ARRAYS = 8
};

/* One of an index's arrays. The file has a tensor for each, with all slices stacked. */
struct array {
    struct tensor tensor;
    size_t member; /* the offset of its pointer in struct search_index */
};

/* Returns how many there are: only the image layer has packed words. */
static size_t describe_arrays(const struct codebook_shape *shape, struct array arrays[MAX_ARRAYS])
{
    struct search_index index = index_outline(shape->codewords, codeword_values(shape));
    size_t slices = shape->slices;
    size_t words = index.leaves * LEAF_WORDS;
#define ARRAY(field, type, rank, ...)                                                              \
    {                                                                                              \
        {#field, type, rank, {slices, __VA_ARGS__}, NULL}, offsetof(struct search_index, field)    \
    }
    const struct array all[MAX_ARRAYS] = {
        ARRAY(leaf_boxes, "F32", 4, index.blocks, BOX_EDGES,
              BLOCK_LEAVES), /* first, to be aligned */
        ARRAY(block_boxes, "F32", 4, index.block_step / WIDEST_VECTOR, BOX_EDGES, WIDEST_VECTOR),
        ARRAY(seeds, "U32", 4, GRID_ROWS, GRID_COLUMNS, SEED_LEAVES),
        ARRAY(words, "F32", 3, words, index.dimension),
        ARRAY(norms, "F32", 2, words),
        ARRAY(axis, "F32", 2, index.dimension),
        ARRAY(grid, "F32", 2, sizeof(struct search_grid) / sizeof(float)),
        ARRAY(packed, "U32", 3, words, packed_word_size(index.dimension)),
    };
#undef ARRAY
    memcpy(arrays, all, sizeof all);
    return codebook_is_for_image(shape) ? MAX_ARRAYS : MAX_ARRAYS - 1;
}

static size_t slice_bytes(const struct array *array)
{
    return tensor_bytes(&array->tensor) / array->tensor.shape[0];
}

bool codebook_shape_check(const struct codebook_shape *shape, GError **error)
{
    if (shape->patch % 2 == 0)
        return FAIL(error, "the patch side must be odd, and is %zu", shape->patch);
    if (codeword_values(shape) > MAX_PATCH_VALUES)
        return FAIL(error, "a patch would have %zu values, and the limit is %d",
                    codeword_values(shape), MAX_PATCH_VALUES);
    return true;
}

static bool read_shape(Codebook *codebook, GError **error)
{
    const TensorFile *file = codebook->file;
    struct codebook_shape *shape = &codebook->shape;
    shape->layer = json_string(file->metadata, "layer");
    if (!shape->layer)
        return FAIL(error, "it names no layer");
    shape->is_tree = json_string(file->metadata, "nodes");
    return weights_file_size(file, "slices", 1, MAX_SLICES, &shape->slices, error) &&
           weights_file_size(file, "depth", 1, MAX_PATCH_VALUES, &shape->depth, error) &&
           weights_file_size(file, "patch", 1, MAX_PATCH_SIDE, &shape->patch, error) &&
           weights_file_size(file, "codewords", 1, MAX_CODEWORDS, &shape->codewords, error) &&
           codebook_shape_check(shape, error);
}

static bool bind_slices(Codebook *codebook, GError **error)
{
    const struct codebook_shape *shape = &codebook->shape;
    codebook->slices = g_new(struct search_index, shape->slices);
    for (size_t s = 0; s < shape->slices; s++)
        codebook->slices[s] = index_outline(shape->codewords, codeword_values(shape));

    struct array arrays[MAX_ARRAYS];
    size_t count = describe_arrays(shape, arrays);
    for (const struct array *array = arrays; array < arrays + count; array++) {
        const uint8_t *data = weights_file_bind(codebook->file, &array->tensor, error);
        if (!data)
            return false;
        for (size_t s = 0; s < shape->slices; s++, data += slice_bytes(array))
            memcpy((char *)&codebook->slices[s] + array->member, &data, sizeof data);
    }

    if (codebook->slices[0].norms < codebook->slices[0].words)
        return FAIL(error, "damaged: its norms must follow its words"); /* which are over-read */

    /* The search indexes by these; every other value only steers it. */
    for (size_t s = 0; s < shape->slices; s++)
        for (size_t i = 0; i < (size_t)GRID_ROWS * GRID_COLUMNS * SEED_LEAVES; i++)
            if (codebook->slices[s].seeds[i] >= codebook->slices[s].leaves)
                return FAIL(error, "damaged: its index names a leaf that does not exist");
    return true;
}

enum {
    TREE_NODES,
    TREE_LINKS,
    TREE_STEPS,
    TREE_TENSORS,
};

/* Every slice has room for as many nodes as the largest. */
static void describe_trees(const struct codebook_shape *shape, size_t nodes,
                           struct tensor tensors[TREE_TENSORS])
{
    size_t rows = packed_word_size(codeword_values(shape));
    tensors[TREE_NODES] =
        (struct tensor){"nodes", "U32", 4, {shape->slices, nodes, rows, TREE_BRANCHES}};
    tensors[TREE_LINKS] = (struct tensor){"links", "U32", 3, {shape->slices, nodes, 2}};
    tensors[TREE_STEPS] = (struct tensor){"steps", "F32", 1, {shape->slices}};
}

/* The search indexes by links, and by the low bits of headers. */
static bool tree_is_sound(const struct word_tree *tree)
{
    bool sound = *tree->step >= FLT_MIN;
    for (size_t node = 0; node < tree->node_count; node++) {
        const struct tree_link link = tree->links[node];
        sound &= link.count > 0 && (size_t)link.first + link.count <= tree->node_count;
        for (size_t branch = 0; branch < TREE_BRANCHES; branch++)
            sound &= tree_node(tree, node)[branch] % TREE_KEY_UNIT == branch;
    }
    return sound;
}

static bool bind_trees(Codebook *codebook, GError **error)
{
    const struct codebook_shape *shape = &codebook->shape;
    struct word_tree tree = {codeword_values(shape), tree_levels(shape->codewords)};
    if (!weights_file_size(codebook->file, "nodes", 1, MAX_CODEWORDS, &tree.node_count, error))
        return false;
    struct tensor tensors[TREE_TENSORS];
    describe_trees(shape, tree.node_count, tensors);
    for (struct tensor *tensor = tensors; tensor < tensors + TREE_TENSORS; tensor++) {
        tensor->data = weights_file_bind(codebook->file, tensor, error);
        if (!tensor->data)
            return false;
    }
    tree.nodes = tensors[TREE_NODES].data;
    tree.links = tensors[TREE_LINKS].data;
    tree.step = tensors[TREE_STEPS].data;
    codebook->trees = g_new(struct word_tree, shape->slices);
    for (size_t s = 0; s < shape->slices; s++) {
        if (!tree_is_sound(&tree))
            return FAIL(error, "damaged: its tree leads to a node that does not exist");
        codebook->trees[s] = tree;
        tree.nodes = tree_node(&tree, tree.node_count);
        tree.links += tree.node_count;
        tree.step++;
    }
    return true;
}

Codebook *codebook_open(const char *path, GError **error)
{
    g_autoptr(Codebook) codebook = g_new0(Codebook, 1);
    codebook->file = weights_file_open(path, CODEBOOK_KIND, &codebook->origin, error);
    if (codebook->file && read_shape(codebook, error) &&
        (codebook->shape.is_tree ? bind_trees : bind_slices)(codebook, error))
        return g_steal_pointer(&codebook);
    g_prefix_error(error, "%s: ", path);
    return NULL;
}

void codebook_free(Codebook *codebook)
{
    if (!codebook)
        return;
    tensor_file_free(codebook->file);
    g_free(codebook->slices);
    g_free(codebook->trees);
    g_free(codebook);
}

static cJSON *new_metadata(const struct codebook_shape *shape, const struct origin *origin)
{
    cJSON *metadata = weights_metadata_new(CODEBOOK_KIND, origin);
    cJSON_AddStringToObject(metadata, "layer", shape->layer);
    weights_metadata_add_size(metadata, "slices", shape->slices);
    weights_metadata_add_size(metadata, "depth", shape->depth);
    weights_metadata_add_size(metadata, "patch", shape->patch);
    weights_metadata_add_size(metadata, "codewords", shape->codewords);
    return metadata;
}

bool codebook_write_trees(const char *path, const struct codebook_shape *shape,
                          const struct word_tree *trees, const struct origin *origin,
                          GError **error)
{
    size_t room = 0;
    for (size_t s = 0; s < shape->slices; s++)
        room = MAX(room, trees[s].node_count);
    struct tensor tensors[TREE_TENSORS];
    describe_trees(shape, room, tensors);
    g_autofree uint32_t *nodes = g_malloc(tensor_bytes(&tensors[TREE_NODES]));
    g_autofree struct tree_link *links = g_malloc(tensor_bytes(&tensors[TREE_LINKS]));
    g_autofree float *steps = g_new(float, shape->slices);
    size_t size = packed_word_size(codeword_values(shape)) * TREE_BRANCHES;
    for (size_t s = 0; s < shape->slices; s++) {
        steps[s] = *trees[s].step;
        for (size_t node = 0; node < room; node++) {
            size_t own = MIN(node, trees[s].node_count - 1); /* the spare room repeats the last */
            memcpy(nodes + (s * room + node) * size, tree_node(&trees[s], own),
                   size * sizeof *nodes);
            links[s * room + node] = trees[s].links[own];
        }
    }
    tensors[TREE_NODES].data = nodes;
    tensors[TREE_LINKS].data = links;
    tensors[TREE_STEPS].data = steps;
    g_autoptr(cJSON) metadata = new_metadata(shape, origin);
    weights_metadata_add_size(metadata, "nodes", room);
    return weights_file_write(path, metadata, tensors, TREE_TENSORS, error);
}

bool codebook_write(const char *path, const struct codebook_shape *shape,
                    const struct search_index *slices, const struct origin *origin, GError **error)
{
    g_autoptr(cJSON) metadata = new_metadata(shape, origin);
    struct array arrays[MAX_ARRAYS];
    struct tensor tensors[MAX_ARRAYS];
    size_t count = describe_arrays(shape, arrays);
    g_autoptr(GPtrArray) stacks = g_ptr_array_new_with_free_func(g_free);
    for (size_t a = 0; a < count; a++) {
        size_t bytes = slice_bytes(&arrays[a]);
        uint8_t *stack = g_malloc_n(shape->slices, bytes);
        g_ptr_array_add(stacks, stack);
        for (size_t s = 0; s < shape->slices; s++) {
            const void *data = NULL;
            memcpy(&data, (const char *)&slices[s] + arrays[a].member, sizeof data);
            memcpy(stack + s * bytes, data, bytes);
        }
        tensors[a] = arrays[a].tensor;
        tensors[a].data = stack;
    }
    return weights_file_write(path, metadata, tensors, count, error);
}
