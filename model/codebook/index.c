#include "model/codebook/index.h"

#include "model/base/memory.h"

#include <math.h>
#include <string.h>

struct entry {
    float along, off;
    const float *word;
};

struct box {
    float edges[BOX_EDGES];
};

struct search_index index_outline(size_t words, size_t dimension)
{
    struct search_index index = {.dimension = dimension, .leaves = divide_up(words, LEAF_WORDS)};
    index.blocks = divide_up(index.leaves, BLOCK_LEAVES);
    index.block_step = round_up(index.blocks, WIDEST_VECTOR);
    return index;
}

/* The words' principal axis, by power iteration. The search is exact with any unit vector, or with
 * zero; a good axis only makes it quick. */
static float *find_axis(const float *words, size_t count, size_t dimension)
{
    enum {
        ITERATIONS = 12
    };
    double mean[MAX_PATCH_VALUES] = {0};
    float *axis = floats_new(dimension);
    for (size_t d = 0; d < dimension; d++) {
        axis[d] = 1;
        for (size_t w = 0; w < count; w++)
            mean[d] += words[w * dimension + d] / (double)count;
    }
    for (int iteration = 0; iteration < ITERATIONS; iteration++) {
        double next[MAX_PATCH_VALUES] = {0};
        for (const float *word = words; word < words + count * dimension; word += dimension) {
            double along = 0;
            for (size_t d = 0; d < dimension; d++)
                along += (word[d] - mean[d]) * axis[d];
            for (size_t d = 0; d < dimension; d++)
                next[d] += (word[d] - mean[d]) * along;
        }
        double length = 0;
        for (size_t d = 0; d < dimension; d++)
            length = hypot(length, next[d]);
        for (size_t d = 0; d < dimension; d++)
            axis[d] = length > 0 ? (float)(next[d] / length) : 0;
    }
    return axis;
}

static struct entry locate(const float *word, const float *axis, size_t dimension)
{
    double along = 0;
    double off_squared = 0;
    for (size_t d = 0; d < dimension; d++)
        along += (double)word[d] * axis[d];
    for (size_t d = 0; d < dimension; d++)
        off_squared += pow(word[d] - along * axis[d], 2);
    return (struct entry){(float)along, (float)sqrt(off_squared), word};
}

static struct box box_around(const struct entry *entries, size_t count)
{
    struct box box = {{FLT_MAX, -FLT_MAX, FLT_MAX, -FLT_MAX}};
    for (const struct entry *entry = entries; entry < entries + count; entry++) {
        box.edges[ALONG_LOW] = MIN(box.edges[ALONG_LOW], entry->along);
        box.edges[ALONG_HIGH] = MAX(box.edges[ALONG_HIGH], entry->along);
        box.edges[OFF_LOW] = MIN(box.edges[OFF_LOW], entry->off);
        box.edges[OFF_HIGH] = MAX(box.edges[OFF_HIGH], entry->off);
    }
    return box;
}

static int compare_entries(const void *first, const void *second, void *by_along)
{
    const struct entry *a = first;
    const struct entry *b = second;
    float gap = *(bool *)by_along ? a->along - b->along : a->off - b->off;
    return (gap > 0) - (gap < 0);
}

/* Orders the entries as a k-d tree's leaves: each span is sorted along its longer side, then its
 * halves are. Spans are powers of two, so leaves and blocks are subtrees. */
static void arrange(struct entry *entries, size_t count)
{
    for (size_t span = 1UL << g_bit_storage(count - 1); span > LEAF_WORDS; span /= 2) {
        for (size_t first = 0; first + span / 2 < count; first += span) {
            size_t size = MIN(count - first, span);
            struct box box = box_around(entries + first, size);
            bool by_along = box.edges[ALONG_HIGH] - box.edges[ALONG_LOW] >
                            box.edges[OFF_HIGH] - box.edges[OFF_LOW];
            qsort_r(entries + first, size, sizeof *entries, compare_entries, &by_along);
        }
    }
}

/* A box around every `span` entries, in an array with room for `room` boxes. */
static float *find_boxes(const struct entry *entries, size_t count, size_t span, size_t room)
{
    float *boxes = g_new0(float, (BOX_EDGES * room));
    for (size_t first = 0; first < count; first += span) {
        struct box box = box_around(entries + first, MIN(count - first, span));
        for (size_t edge = 0; edge < BOX_EDGES; edge++)
            boxes[box_offset(first / span, edge)] = box.edges[edge];
    }
    return boxes;
}

static void store_words(struct search_index *index, const struct entry *entries, size_t count)
{
    size_t dimension = index->dimension;
    float *words = floats_new(index->leaves * LEAF_WORDS * dimension + PATCH_OVERREAD);
    float *norms = g_new0(float, (index->leaves * LEAF_WORDS));
    for (size_t w = 0; w < index->leaves * LEAF_WORDS; w++) {
        const float *word = entries[MIN(w, count - 1)].word;
        memcpy(words + w * dimension, word, dimension * sizeof *word);
        for (size_t d = 0; d < dimension; d++)
            norms[w] += word[d] * word[d];
    }
    index->words = words;
    index->norms = norms;
}

static uint32_t *pack_words(const struct search_index *index)
{
    size_t size = packed_word_size(index->dimension);
    uint32_t *packed = g_new0(uint32_t, index->leaves * LEAF_WORDS * size);
    for (size_t w = 0; w < index->leaves * LEAF_WORDS; w++) {
        packed[w * size] = w % LEAF_WORDS;
        for (size_t d = 0; d < index->dimension; d++) {
            uint32_t level = (uint32_t)index->words[w * index->dimension + d];
            packed[w * size] += level * (level - 2 * PACKED_CENTRE) * LEAF_WORDS; /* wraps */
            packed[w * size + 1 + d / 4] |= level << (d % 4 * 8);
        }
    }
    return packed;
}

static int compare_leaves(const void *first, const void *second)
{
    return (int)*(const uint32_t *)first - (int)*(const uint32_t *)second;
}

static void find_nearest_leaves(const struct search_index *index, float along, float off,
                                uint32_t nearest[SEED_LEAVES])
{
    float distances[SEED_LEAVES];
    for (size_t s = 0; s < SEED_LEAVES; s++)
        distances[s] = FLT_MAX;
    for (size_t leaf = 0; leaf < index->leaves; leaf++) {
        const float *boxes = index->leaf_boxes;
        float along_gap =
            along - (boxes[box_offset(leaf, ALONG_LOW)] + boxes[box_offset(leaf, ALONG_HIGH)]) / 2;
        float off_gap =
            off - (boxes[box_offset(leaf, OFF_LOW)] + boxes[box_offset(leaf, OFF_HIGH)]) / 2;
        float distance = along_gap * along_gap + off_gap * off_gap;
        for (size_t s = SEED_LEAVES; s > 0 && distance < distances[s - 1]; s--) {
            if (s < SEED_LEAVES) {
                distances[s] = distances[s - 1];
                nearest[s] = nearest[s - 1];
            }
            distances[s - 1] = distance;
            nearest[s - 1] = (uint32_t)leaf;
        }
    }
    qsort(nearest, SEED_LEAVES, sizeof *nearest, compare_leaves);
}

/* Most patches have little contrast, so rows are spaced by its square root. */
static void lay_grid(struct search_index *index, struct box all)
{
    const float least = 1e-6F;
    struct search_grid grid = {all.edges[ALONG_LOW],
                               GRID_COLUMNS /
                                   MAX(all.edges[ALONG_HIGH] - all.edges[ALONG_LOW], least),
                               GRID_ROWS / sqrtf(MAX(all.edges[OFF_HIGH], least))};
    uint32_t *seeds = g_new0(uint32_t, (size_t)GRID_ROWS * GRID_COLUMNS * SEED_LEAVES);
    /* A tiny index is searched whole, wherever the search starts. */
    for (size_t row = 0; row < GRID_ROWS && index->leaves > SEED_LEAVES; row++)
        for (size_t column = 0; column < GRID_COLUMNS; column++)
            find_nearest_leaves(index,
                                grid.first_along + ((float)column + 0.5F) / grid.columns_per_along,
                                powf(((float)row + 0.5F) / grid.rows_per_root_off, 2),
                                seeds + (row * GRID_COLUMNS + column) * SEED_LEAVES);
    index->grid = g_memdup2(&grid, sizeof grid);
    index->seeds = seeds;
}

struct search_index index_build(const float *words, size_t count, size_t dimension,
                                bool whole_levels)
{
    struct search_index index = index_outline(count, dimension);
    index.axis = find_axis(words, count, dimension);
    g_autofree struct entry *entries = g_new0(struct entry, count);
    for (size_t w = 0; w < count; w++)
        entries[w] = locate(words + w * dimension, index.axis, dimension);
    arrange(entries, count);
    store_words(&index, entries, count);
    index.packed = whole_levels ? pack_words(&index) : NULL;
    index.leaf_boxes = find_boxes(entries, count, LEAF_WORDS, index.blocks * BLOCK_LEAVES);
    index.block_boxes =
        find_boxes(entries, count, (size_t)LEAF_WORDS * BLOCK_LEAVES, index.block_step);
    lay_grid(&index, box_around(entries, count));
    return index;
}

void index_clear(struct search_index *index)
{
    const void *arrays[] = {index->words,      index->norms,       index->packed, index->axis,
                            index->leaf_boxes, index->block_boxes, index->grid,   index->seeds};
    for (size_t i = 0; i < G_N_ELEMENTS(arrays); i++)
        g_free((void *)arrays[i]);
}
