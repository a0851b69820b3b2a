#include "model/codebook/tree.h"

#include "model/base/crew.h"
#include "model/base/memory.h"

#include <string.h>

size_t tree_levels(size_t codewords)
{
    size_t levels = 1;
    for (size_t room = TREE_BRANCHES; room < codewords; room *= TREE_BRANCHES)
        levels++;
    return levels;
}

void tree_encode(const struct word_tree *tree, const float *restrict values, size_t count,
                 uint8_t *restrict bytes)
{
    float scale = 1 / *tree->step;
    for (size_t i = 0; i < count; i++) {
        float level = values[i] * scale + 0.5F;
        bytes[i] = (uint8_t)MIN(MAX(level, 0.0F), (float)TREE_TOP_VALUE);
    }
}

void tree_decode(const struct word_tree *tree, uint32_t winner, float *values)
{
    typedef int32_t int_quad __attribute__((vector_size(16)));
    typedef float quad __attribute__((vector_size(16), aligned(4)));
    const float step = *tree->step;
    const quad steps = {step, step / 0x1p8F, step / 0x1p16F, step / 0x1p24F};
    const int_quad masks = {0x7f, 0x7f00, 0x7f0000, 0x7f000000};
    const uint32_t *column = tree_node(tree, winner / TREE_BRANCHES) + winner % TREE_BRANCHES;
    for (size_t d = 0, end = tree->dimension; d < end; d += 4) {
        column += TREE_BRANCHES;
        *(quad *)(values + d) = steps * __builtin_convertvector(masks & (int32_t)*column, quad);
    }
}

/* Runs are copied four bytes at a time, and each overwrites what the one before added. */
static void gather(const uint8_t *corner, const uint32_t *runs, size_t side, size_t dimension,
                   uint8_t *patch)
{
    for (uint8_t *out = patch; out < patch + dimension; out += side, runs++)
        for (size_t x = 0; x < side; x += 4)
            memcpy(out + x, corner + *runs + x, 4);
    memset(patch + dimension, 0, 4);
}

enum {
    CHUNK = 64, /* patches, whose nodes are then still in the cache to decode */
    PART_PATCHES = 32 * CHUNK,
};

struct quantising {
    const struct word_tree *tree;
    const PatchGrid *grid;
    const uint8_t *slice;
    float *words;
};

static void quantise_part(void *context, size_t part)
{
    const struct quantising job = *(const struct quantising *)context;
    size_t dimension = job.tree->dimension;
    size_t end = MIN((part + 1) * PART_PATCHES, job.grid->rows * job.grid->columns);
    size_t size = round_up(dimension, 4);
    uint8_t *patches = crew_scratch(CHUNK * size + 4);
    for (size_t first = part * PART_PATCHES; first < end; first += CHUNK) {
        size_t taken = MIN(end - first, CHUNK);
        uint32_t winners[CHUNK];
        for (size_t p = 0; p < taken; p++)
            gather(job.slice + job.grid->origins[first + p], job.grid->runs, job.grid->side,
                   dimension, patches + p * size);
        kernels_active()->descend(job.tree, patches, taken, winners);
        for (size_t p = 0; p < taken; p++)
            tree_decode(job.tree, winners[p], job.words + (first + p) * size);
    }
}

void tree_quantise(const struct word_tree *tree, const PatchGrid *grid, float *words)
{
    g_autofree uint8_t *slice = g_malloc0(patch_grid_padded_size(grid));
    tree_encode(tree, grid->padded, patch_grid_padded_size(grid) - PATCH_OVERREAD, slice);
    struct quantising job = {tree, grid, slice};
    job.words = words;
    crew_share(divide_up(grid->rows * grid->columns, PART_PATCHES), quantise_part, &job);
}
