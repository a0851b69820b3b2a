/* The hot loops that no library does for us. portable.c is their specification and test oracle;
 * the vector_*.c files are written once over simd.h and compiled for each instruction set.
 * Kernels cannot fail, keep no pointers, and may run on many threads at once. */
#pragma once

#include <math.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum {
    WIDEST_VECTOR = 16, /* floats */
};

/* y[r] = activation(bias + residual[r] + sum over i of x(r, i) * weights[weight_rows[i]]).
 * Variants sum in different orders, so their results differ by rounding. */
struct dense_job {
    size_t rows, inputs;
    size_t outputs; /* a multiple of WIDEST_VECTOR */
    const float *x; /* x(r, i) = x[r * row_step + i * input_step] */
    size_t row_step, input_step;
    const uint32_t *weight_rows; /* [inputs], or NULL for 0, 1, 2, ... */
    const float *weights;        /* [any][outputs] */
    const float *bias;           /* [outputs] */
    const float *residual;       /* [rows][outputs], or NULL */
    bool relu;
    float *y; /* [rows][outputs] */
};

enum {
    SHORT_QUAD = 4,
    SHORT_RUN = WIDEST_VECTOR,
    SHORT_ONE = 1024,
    SHORT_PER_LEVEL = 32,
    SHORT_PER_GUIDE = 128, /* noise takes a guide to about 50 */
    SHORT_GREY = 128,
    MAX_SHORT_ROWS = 64,
    MAX_SHORT_QUADS = 15 * 15,
};

/* A dense layer on 16-bit integers. No inputs can overflow its 32-bit sums. */
struct short_layer {
    size_t inputs, outputs; /* the second is a multiple of SHORT_RUN */
    int16_t *weights;       /* on a cache line; see short_weight_offset */
    float *steps;           /* [outputs], by which the sums are multiplied */
};

/* A run of columns lies together, pair of inputs after pair of inputs. */
static inline size_t short_weight_offset(size_t inputs, size_t input, size_t column)
{
    return column / SHORT_RUN * SHORT_RUN * inputs + input / 2 * 2 * SHORT_RUN +
           column % SHORT_RUN * 2 + input % 2;
}

/* One step of a folded PixelCNN. Each layer reads all of these that come before it:
 *
 *   quads    a pixel's R, G and B less the anchor, times SHORT_PER_LEVEL, and then SHORT_ONE.
 *            Quad 0 is of a SHORT_GREY pixel, and a quad that is not listed is zero.
 *   a guide  SHORT_RUN channels times SHORT_PER_GUIDE, if there are guides
 *   layers   their results, after a ReLU
 *
 * Anchors and inputs are rounded and held within 16 bits. Sums are exact, so all variants agree. */
struct short_job {
    size_t rows, taps, layer_count;
    const uint8_t *canvas;             /* [position][3][rows]; WIDEST_VECTOR more may be read */
    const uint32_t *positions, *quads; /* [taps]: where each pixel is, and which quad */
    const float *anchors;              /* [3][rows]; WIDEST_VECTOR more may be read */
    const float *const *guides;        /* [rows][SHORT_RUN], or NULL */
    const struct short_layer *layers;
    int16_t *scratch; /* [rows, rounded up to WIDEST_VECTOR][the last layer's inputs] */
    float *y;         /* [rows][the last layer's outputs] */
};

enum {
    WINDOW_LARGEST = 8191,
    WINDOW_BYTE_RANGE = 254, /* leaves room to round the zero up */
};

/* Some rows and columns of a convolution's result. Maps are [height][width][channels]. The lines
 * that those rows read are rounded to whole steps, in one of two ways:
 *
 *   to 16 bits, such that the largest size there is WINDOW_LARGEST
 *   with gains, to unsigned bytes. From the least value to the largest, zero included, is
 *   WINDOW_BYTE_RANGE steps. Each 16 bits of the scratch and the weights then hold two channels.
 *
 * The layer's inputs are a window's lines, each padded to an even length.
 * y = activation(sum * both steps + bias + addend). */
struct window_job {
    const float *source;
    size_t height, width, channels, kernel, stride;
    size_t first_row, rows, y_width;
    size_t first_column, end_column; /* multiples of SHORT_RUN */
    struct short_layer layer;
    const float *gains;  /* [channels], a multiple of WIDEST_VECTOR; or NULL */
    const float *totals; /* [outputs], with gains: the sum of a column's weights, in its steps */
    const float *bias;
    const float *addend; /* may be y, or NULL */
    bool relu;
    int16_t *scratch; /* [window_lines][window_line] */
    float *y;
};

static inline size_t window_lines(const struct window_job *job)
{
    return (job->rows - 1) * job->stride + job->kernel;
}

/* In the scratch. */
static inline size_t window_pixel(const struct window_job *job)
{
    return job->gains ? job->channels / 2 : job->channels;
}

/* With its margins, and room to spare. */
static inline size_t window_line(const struct window_job *job)
{
    return (job->width + job->kernel) * window_pixel(job);
}

/* A value is rounded to value / step + zero. */
struct window_scale {
    float step, zero;
};

static inline struct window_scale window_scale(const struct window_job *job, float least,
                                               float most)
{
    if (!job->gains)
        return (struct window_scale){(most > -least ? most : -least) / WINDOW_LARGEST, 0};
    const float step = (most - least) / WINDOW_BYTE_RANGE;
    return (struct window_scale){step, ceilf(-least / step)};
}

/* One greedy step for each row: R, then G, then B becomes its likeliest level within `epsilon` of
 * where it was, under the mixture in `outputs` (see mixture.h) and given the channels before it. */
struct greedy_job {
    size_t rows, components;
    const float *outputs; /* [rows][output_step] */
    size_t output_step;   /* at least the mixture's fields, rounded up to four */
    const float *anchors; /* [3][rows] */
    int epsilon;
    uint8_t *pixels; /* [3][rows], replaced in place */
};

enum {
    MAX_PATCH_VALUES = 1024,
    LEAF_WORDS = 8,
    BLOCK_LEAVES = WIDEST_VECTOR,
    GRID_COLUMNS = 128,
    GRID_ROWS = 32,
    SEED_LEAVES = 2,
    PACKED_CENTRE = 127,
    PATCH_OVERREAD = 3, /* floats: runs of values are read four at a time */
};

/* A vector's place is how far it lies along one axis, and how far off it: for an image patch,
 * about its brightness and its contrast. Two vectors are never closer than their places are, so a
 * box of places that is too far away holds no winner. */
enum box_edge {
    ALONG_LOW,
    ALONG_HIGH,
    OFF_LOW,
    OFF_HIGH,
    BOX_EDGES,
};

/* Where an edge of box `number` is, in an array that holds boxes a vector at a time. */
static inline size_t box_offset(size_t number, size_t edge)
{
    return (number / WIDEST_VECTOR * BOX_EDGES + edge) * WIDEST_VECTOR + number % WIDEST_VECTOR;
}

/* A place is in column (along - first_along) * columns_per_along and row sqrt(off) *
 * rows_per_root_off, each cut to the grid. */
struct search_grid {
    float first_along, columns_per_along, rows_per_root_off;
};

/* Codewords, grouped by place into leaves, and leaves into blocks. */
struct search_index {
    size_t dimension, leaves, blocks;
    size_t block_step;  /* blocks, rounded up to WIDEST_VECTOR */
    const float *words; /* [leaves * LEAF_WORDS][dimension]; PATCH_OVERREAD more may be read */
    const float *norms; /* [leaves * LEAF_WORDS]: squared lengths */
    /* NULL, unless the words and all patches to be searched are whole numbers from 0 to 255. Each
     * word is then here again, as a header and its values as bytes. With C for PACKED_CENTRE:
     *
     *   header = LEAF_WORDS * (norm - 2 * C * sum of values) + position in the leaf
     *
     * Adding 2 * LEAF_WORDS * (word . (C - patch)), gives
     * a key whose minimum over a leaf tells both the best score and whose it is. */
    const uint32_t *packed;   /* [leaves * LEAF_WORDS][packed_word_size] */
    const float *axis;        /* [dimension], of length 1 or 0 */
    const float *leaf_boxes;  /* [blocks][BOX_EDGES][BLOCK_LEAVES] */
    const float *block_boxes; /* [block_step / WIDEST_VECTOR][BOX_EDGES][WIDEST_VECTOR] */
    const struct search_grid *grid;
    const uint32_t *seeds; /* [GRID_ROWS][GRID_COLUMNS][SEED_LEAVES]: near leaves, in order */
};

static inline size_t packed_word_size(size_t dimension)
{
    return 1 + (dimension + 3) / 4;
}

/* Patch p is made of runs of `run_length` values, starting at source[origins[p] + runs[r]]. Origins
 * rise strictly. PATCH_OVERREAD floats past any run may be read. */
struct patch_set {
    const float *source;
    const uint32_t *origins, *runs;
    size_t count, run_length;
};

enum {
    TREE_BRANCHES = WIDEST_VECTOR,
    TREE_MAX_LEVELS = 6,
    TREE_TOP_VALUE = 127, /* two products then fit in 16 bits */
    TREE_BEAM = 3,
    TREE_KEY_UNIT = 64, /* more than the beam has branches */
    TREE_UNUSED_HEADER = INT32_MAX / TREE_KEY_UNIT * TREE_KEY_UNIT,
};

struct tree_link {
    uint32_t first, count; /* of a node's children */
};

/* Codewords from hierarchical k-means, for a search whose time hardly grows with their number. Node
 * 0 is the root, and the words of the last level's nodes are the codewords.
 *
 * A node's first row has a header for each branch: TREE_KEY_UNIT times the word's squared length,
 * plus the branch's number. Each later row has four of each word's values, as bytes. */
struct word_tree {
    size_t dimension, levels, node_count;
    const uint32_t *nodes;         /* [node_count][packed_word_size][TREE_BRANCHES] */
    const struct tree_link *links; /* [node_count] */
    const float *step;             /* what a byte's 1 stands for */
};

static inline const uint32_t *tree_node(const struct word_tree *tree, size_t node)
{
    return tree->nodes + node * packed_word_size(tree->dimension) * TREE_BRANCHES;
}

/* An unused branch leads to the last child again. */
static inline uint32_t tree_child(const struct word_tree *tree, size_t node, uint32_t branch)
{
    const struct tree_link link = tree->links[node];
    return link.first + (branch < link.count ? branch : link.count - 1);
}

enum {
    BLEND_WEIGHT_BITS = 22,
    BLEND_ROW_BYTES = 192,
};

enum {
    SCATTER_UNIT = 16,      /* columns */
    SCATTER_MAX_UNITS = 12, /* the sums then fill three quarters of AVX2's registers */
    SCATTER_MAX_ROWS = 64,  /* of a block's weights, which then fit in the first-level cache */
    SCATTER_ONE = 32768,    /* as a 16-bit weight, which stays below it */
    SCATTER_TOTAL = 32000,  /* leaves room in 16 bits for every rounding */
    /* Euclidean lengths, before rounding: of a pixel's bytes, and of a column's positive or
     * negative weights. With every rounding against it, their product still fits in 16 bits. */
    PAIRS_LENGTH = 170,
    PAIR_WEIGHTS_LENGTH = 175,
};

#define SCATTER_LEAST_TOTAL 1e-25F /* keeps steps from being zero or denormal */

/* A block of channels, pixel after pixel, in fixed point and without the zeros. Each pixel has a
 * step of its own, chosen so that no sum of products overflows 16 bits. A value is one of:
 *
 *   one channel in 16 bits, whose sizes add up to SCATTER_TOTAL in a pixel
 *   a pair of channels as unsigned bytes, which have the length PAIRS_LENGTH in a pixel */
struct nonzeros {
    bool in_pairs;
    size_t pixels;
    uint32_t *ends; /* of each pixel's values */
    float *steps;
    int16_t (*values)[2]; /* each twice; this and the next have room for 8 more */
    uint8_t *rows;        /* which channel or pair, from the block's first */
};

/* Where a unit keeps a column's weight: its two halves are interleaved. */
static inline size_t scatter_lane(size_t column)
{
    return column % (SCATTER_UNIT / 2) * 2 + column / (SCATTER_UNIT / 2);
}

/* For each pixel p and unit u, the floats at sums + places[p] + offsets[u] gain the pixel's step
 * times the column's, times 65,536, times the sum over its nonzeros of value * weights[row][u]. A
 * 16-bit product is divided by SCATTER_ONE and rounded. Units may overlap there. */
struct scatter_job {
    const struct nonzeros *nonzeros;
    size_t units;
    const float *steps; /* [units][SCATTER_UNIT] */
    const int16_t
        *weights; /* [rows][units][SCATTER_UNIT], aligned to a unit; a pair is two signed bytes */
    const uint32_t *places, *offsets;
    float *sums;
    const void *upcoming; /* the next job's weights, to fetch meanwhile */
    size_t upcoming_bytes;
    /* With a bias, units must lie one after another, and the floats become activation(that + bias +
     * base), where `base` is laid out like the sums, and may be them, or NULL. */
    const float *bias, *base;
    bool relu;
};

struct kernels {
    const char *name;
    void (*dense)(const struct dense_job *job);
    /* Lists source[origins[p] + c] * gains[c] for each of the list's pixels. This and the next
     * three are NULL in a variant that has no quick 16-bit products. */
    void (*list_nonzeros)(const float *source, const uint32_t *origins, const float *gains,
                          size_t channels, const struct nonzeros *list);
    void (*scatter)(const struct scatter_job *job);
    void (*predict)(const struct short_job *job);
    void (*convolve)(const struct window_job *job);
    void (*greedy)(const struct greedy_job *job);
    /* winners[p] = the codeword nearest to patch p, and the first of several as near. With packed
     * words the arithmetic is in integers, and all variants agree exactly. */
    void (*nearest)(const struct search_index *index, const struct patch_set *patches,
                    uint32_t *winners);
    /* Follows the TREE_BEAM nearest branches at each level. winners[p] = TREE_BRANCHES * node +
     * branch, of the nearest word at the last. Patches are bytes up to TREE_TOP_VALUE, each padded
     * with zeros to a multiple of four. Exact, so all variants agree. */
    void (*descend)(const struct word_tree *tree, const uint8_t *patches, size_t count,
                    uint32_t *winners);
    /* out = the sum of rows[taps][BLEND_ROW_BYTES] under fixed-point weights, rounded and clamped
     * to a byte. Exact. */
    void (*blend_rows)(uint8_t *out, const uint8_t *rows, const int32_t *weights, size_t taps);
    bool convolves_bytes; /* exactly, and in less time than skipping their zeros takes */
};

extern const struct kernels kernels_portable;

/* The variants that this CPU can run, fastest first, ending with kernels_portable and NULL. */
const struct kernels *const *kernels_supported(void);

/* The fastest supported variant, or the supported one that PURIFYD_KERNELS names. */
const struct kernels *kernels_active(void);

/* Whether those have the vectors of AVX2, or wider ones. */
bool kernels_are_wide(void);
