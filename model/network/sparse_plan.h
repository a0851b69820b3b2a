/* The insides of a sparse convolution. Each source pixel's nonzeros are multiplied by the weights
 * of every tap that it reaches, and the products are added to a map of sums whose margin catches
 * what falls outside.
 *
 * Work is laid out on a grid, which is the smaller of the two maps. Going forward with a stride,
 * each phase of the source within a cell reaches its own taps, and so has its own pass. The
 * result's channels are cut into groups, each with its own sums. A group's products are cut into
 * strips that fit in registers, the source's channels into blocks whose weights fit in the
 * first-level cache, and the grid into bands that fit in the second. */
#pragma once

#include "model/kernels/kernels.h"
#include "model/network/sparse.h"

enum {
    MAX_STRIDE = 2,
    MAX_PASSES = MAX_STRIDE * MAX_STRIDE,
};

/* A group's products in one pass. */
struct product {
    size_t units, strips;
    uint32_t *offsets; /* [units], in the sums */
    /* For each strip and each block: the columns' steps, then the weights, as scatter_job has them.
     */
    char *weights;
    size_t bytes;
};

struct channel_group {
    size_t first, count;
    size_t sums_line; /* floats in a row of its sums */
    struct product products[MAX_PASSES];
};

struct sparse_convolution {
    struct shape source, result;
    size_t source_step, result_step; /* pixels for each cell of the grid */
    size_t grid_height, grid_width, band_rows;
    size_t margin; /* of the sums, on every side */
    bool in_place; /* the sums are the result, and a group is one strip */
    bool in_pairs, relu;
    size_t block_channels;
    size_t pass_count;
    struct phase {
        size_t y, x;
    } phases[MAX_PASSES];
    size_t group_count;
    struct channel_group *groups;
    float *gains; /* for the source's channels; their weights are divided by them */
    float *bias;
};

static inline size_t strip_start(const struct product *product, size_t strip)
{
    return strip * product->units / product->strips;
}

static inline size_t block_bytes(const SparseConvolution *convolution, size_t channels,
                                 size_t units)
{
    size_t rows = convolution->in_pairs ? (channels + 1) / 2 : channels;
    return units * SCATTER_UNIT * (sizeof(float) + rows * sizeof(int16_t));
}
