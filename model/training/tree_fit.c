/* Each node's words are k-means centres of the samples that reach it. Its share of the codewords
 * is divided among its children by the error that each has left, so that detail goes where it is
 * needed. */
#include "model/training/tree_fit.h"

#include "model/base/memory.h"
#include "model/codebook/tree.h"

#include <float.h>
#include <math.h>
#include <string.h>

enum {
    NODE_SAMPLES = 2048, /* are enough to place one node's words */
    MAX_NODE_ITERATIONS = 6,
    LEAST_SAMPLES_A_WORD = 4, /* with fewer, many of the last nodes could not be filled */
};

struct growth {
    const struct kmeans_job *job;
    struct word_tree outline;
    size_t size;               /* of a sample, in bytes */
    uint8_t *samples, *sorted; /* [count][size]; each node's lie together */
    uint32_t *winners;         /* [count] */
    GArray *nodes, *links;
    double error; /* of the last level, in bytes squared */
};

/* What one node is grown from. */
struct bud {
    size_t node, levels; /* its own and those below */
    size_t first, count; /* of samples */
    size_t codewords;
    double error;
};

static uint32_t *node_at(const struct growth *growth, size_t node)
{
    return (uint32_t *)(growth->nodes->data + node * g_array_get_element_size(growth->nodes));
}

static uint32_t add_nodes(struct growth *growth, size_t count)
{
    uint32_t first = growth->links->len;
    g_array_set_size(growth->nodes, first + count);
    for (size_t i = 0; i < count; i++)
        g_array_append_val(growth->links, ((struct tree_link){0, 1}));
    return first;
}

/* Writes words[count][size]. */
static void find_words(const struct growth *growth, const struct bud *bud, size_t count,
                       uint8_t *words)
{
    size_t dimension = growth->outline.dimension;
    size_t taken = MIN(bud->count, NODE_SAMPLES);
    g_autofree float *samples = floats_new(taken * dimension + PATCH_OVERREAD);
    for (size_t s = 0; s < taken; s++) {
        const uint8_t *sample =
            growth->samples + (bud->first + s * bud->count / taken) * growth->size;
        for (size_t d = 0; d < dimension; d++)
            samples[s * dimension + d] = sample[d];
    }
    double error = 0;
    g_autofree float *centres =
        kmeans_fit(&(struct kmeans_job){samples, taken, dimension, count,
                                        MIN(growth->job->iterations, MAX_NODE_ITERATIONS),
                                        growth->job->seed + (uint32_t)bud->node},
                   &error);
    for (size_t w = 0; w < count; w++)
        for (size_t d = 0; d < dimension; d++)
            words[w * growth->size + d] = (uint8_t)(centres[w * dimension + d] + 0.5F);
}

static uint32_t squared_distance(const uint8_t *a, const uint8_t *b, size_t size)
{
    int sum = 0;
    for (size_t i = 0; i < size; i++)
        sum += (a[i] - b[i]) * (a[i] - b[i]);
    return (uint32_t)sum;
}

static void store_words(struct growth *growth, size_t node, const uint8_t *words, size_t count)
{
    static const uint8_t zeros[MAX_PATCH_VALUES];
    size_t size = growth->size;
    for (size_t branch = 0; branch < TREE_BRANCHES; branch++) {
        const uint8_t *word = branch < count ? words + branch * size : zeros;
        uint32_t *column = node_at(growth, node) + branch;
        *column = branch + (branch < count ? TREE_KEY_UNIT * squared_distance(word, zeros, size)
                                           : TREE_UNUSED_HEADER);
        for (size_t quad = 0; quad < size / 4; quad++)
            memcpy(column + (1 + quad) * TREE_BRANCHES, word + 4 * quad, 4);
    }
}

/* Sorts the bud's samples by their nearest word. Words that none is nearest to are dropped; the
 * result is how many are left. */
static size_t sort_samples(struct growth *growth, const struct bud *bud, uint8_t *words,
                           struct bud *children)
{
    size_t size = growth->size;
    uint8_t *samples = growth->samples + bud->first * size;
    struct word_tree alone = growth->outline;
    alone.levels = 1;
    alone.nodes = node_at(growth, bud->node);
    alone.links = &g_array_index(growth->links, struct tree_link, bud->node);
    kernels_active()->descend(&alone, samples, bud->count, growth->winners);
    struct bud all[TREE_BRANCHES] = {0};
    for (size_t s = 0; s < bud->count; s++) {
        uint32_t branch = growth->winners[s];
        all[branch].count++;
        all[branch].error += squared_distance(samples + s * size, words + branch * size, size);
    }
    size_t next[TREE_BRANCHES];
    size_t kept = 0;
    for (size_t branch = 0, first = 0; branch < TREE_BRANCHES; first += all[branch++].count) {
        next[branch] = first;
        all[branch].first = bud->first + first;
        if (all[branch].count) {
            memmove(words + kept * size, words + branch * size, size);
            children[kept++] = all[branch];
        }
    }
    for (size_t s = 0; s < bud->count; s++)
        memcpy(growth->sorted + next[growth->winners[s]]++ * size, samples + s * size, size);
    memcpy(samples, growth->sorted, bud->count * size);
    return kept;
}

/* A node's worth at a time, to whichever child then has the most error for each codeword. */
static void share_codewords(const struct bud *bud, struct bud *children, size_t count)
{
    size_t room = (size_t)pow(TREE_BRANCHES, (double)bud->levels - 1);
    for (size_t left = bud->codewords; left > 0; left -= MIN(left, TREE_BRANCHES)) {
        struct bud *neediest = NULL;
        double most = 0;
        for (struct bud *child = children; child < children + count; child++) {
            double need = child->codewords ? child->error / (double)child->codewords : DBL_MAX;
            size_t usable = MIN(room, child->count / LEAST_SAMPLES_A_WORD + 1);
            if (need > most && child->codewords < usable) {
                neediest = child;
                most = need;
            }
        }
        if (neediest)
            neediest->codewords += MIN(left, TREE_BRANCHES);
    }
}

/* Upper nodes get more than an even share of the branching, which leaves room for uneven children.
 */
static size_t branch_count(const struct bud *bud)
{
    if (bud->levels == 1)
        return bud->codewords;
    size_t last_nodes = divide_up(bud->codewords, TREE_BRANCHES);
    double even = pow((double)last_nodes, 1 / ((double)bud->levels - 1));
    return MIN((size_t)ceil(1.4 * even), MIN(last_nodes, TREE_BRANCHES));
}

static void grow(struct growth *growth, const struct bud *bud, GArray *waiting)
{
    g_autofree uint8_t *words = g_malloc0(TREE_BRANCHES * growth->size);
    struct bud children[TREE_BRANCHES];
    size_t count = branch_count(bud);
    find_words(growth, bud, count, words);
    store_words(growth, bud->node, words, count);
    count = sort_samples(growth, bud, words, children);
    store_words(growth, bud->node, words, count);
    if (bud->levels == 1) {
        for (size_t i = 0; i < count; i++)
            growth->error += children[i].error;
        return;
    }
    share_codewords(bud, children, count);
    uint32_t first = add_nodes(growth, count);
    g_array_index(growth->links, struct tree_link, bud->node) = (struct tree_link){first, count};
    for (size_t i = 0; i < count; i++) {
        children[i].node = first + i;
        children[i].levels = bud->levels - 1;
    }
    g_array_append_vals(waiting, children, count);
}

struct word_tree tree_fit(const struct kmeans_job *job, double *mean_squared_error)
{
    size_t dimension = job->dimension;
    float largest = 1e-20F;
    for (size_t i = 0; i < job->count * dimension; i++)
        largest = MAX(largest, job->samples[i]);
    float step = largest / TREE_TOP_VALUE;
    struct word_tree tree = {dimension, tree_levels(job->centres),
                             .step = g_memdup2(&step, sizeof step)};
    size_t size = round_up(dimension, 4);
    g_autofree uint8_t *samples = g_malloc0_n(job->count, size);
    g_autofree uint8_t *sorted = g_malloc_n(job->count, size);
    g_autofree uint32_t *winners = g_new(uint32_t, job->count);
    for (size_t s = 0; s < job->count; s++)
        tree_encode(&tree, job->samples + s * dimension, dimension, samples + s * size);
    size_t node_bytes = packed_word_size(dimension) * TREE_BRANCHES * sizeof(uint32_t);
    struct growth growth = {job,
                            tree,
                            size,
                            samples,
                            sorted,
                            winners,
                            g_array_new(false, false, node_bytes),
                            g_array_new(false, false, sizeof(struct tree_link))};

    g_autoptr(GArray) waiting = g_array_new(false, false, sizeof(struct bud));
    struct bud bud = {add_nodes(&growth, 1), tree.levels, 0, job->count, job->centres};
    g_array_append_val(waiting, bud);
    for (size_t i = 0; i < waiting->len; i++) {
        bud = g_array_index(waiting, struct bud, i);
        grow(&growth, &bud, waiting);
    }
    *mean_squared_error = growth.error * step * step / (double)(job->count * dimension);
    tree.node_count = growth.links->len;
    tree.nodes = (void *)g_array_free(growth.nodes, false);
    tree.links = (void *)g_array_free(growth.links, false);
    return tree;
}

void tree_clear(struct word_tree *tree)
{
    g_free((void *)tree->nodes);
    g_free((void *)tree->links);
    g_free((void *)tree->step);
}
