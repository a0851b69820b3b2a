#include "model/network/sparse_plan.h"

#include "model/base/crew.h"
#include "model/base/memory.h"
#include "model/network/rounding.h"

#include <math.h>
#include <string.h>

enum {
    BAND_PIXELS = 256,
    GROUP_CHANNELS = 64, /* whose nine taps make three whole strips */
};

/* The taps that one phase reaches along an axis. The first lands on place `first` of the sums for
 * the grid's cell 0, and each next one on the next place. */
struct reach {
    size_t count, first;
    ptrdiff_t first_tap, tap_step;
};

bool sparse_supported(void)
{
    return kernels_active()->scatter;
}

static struct reach reach_of(const struct node *node, enum direction direction, size_t phase,
                             size_t margin)
{
    ptrdiff_t stride = (ptrdiff_t)node->stride;
    ptrdiff_t shifted = (ptrdiff_t)(phase + node->kernel / 2);
    if (direction == BACKWARD)
        return (struct reach){node->kernel, margin - node->kernel / 2, 0, 1};
    struct reach reach = {.tap_step = -stride};
    for (ptrdiff_t tap = shifted % stride; tap < (ptrdiff_t)node->kernel; tap += stride) {
        reach.count++;
        reach.first_tap = tap;
        reach.first = margin + (shifted - tap) / stride;
    }
    return reach;
}

struct planning {
    SparseConvolution *convolution;
    const struct node *node;
    size_t by_source, by_result; /* steps among the node's weights */
    struct reach down[MAX_PASSES], across[MAX_PASSES];
};

typedef float unit_row[SCATTER_UNIT];

static void choose_steps(unit_row *weights, size_t count, bool in_pairs, float *restrict steps)
{
    unit_row positive = {0};
    unit_row negative = {0};
    unit_row largest = {0};
    for (size_t c = 0; c < count; c++) {
#pragma omp simd
        for (size_t o = 0; o < SCATTER_UNIT; o++) {
            float weight = weights[c][o];
            positive[o] += weight > 0 ? weight * weight : 0;
            negative[o] += weight < 0 ? weight * weight : 0;
            largest[o] = MAX(largest[o], fabsf(weight));
        }
    }
    for (size_t o = 0; o < SCATTER_UNIT; o++) {
        float step = !in_pairs ? largest[o] / (SCATTER_ONE - 2)
                               : MAX(sqrtf(MAX(positive[o], negative[o])) / PAIR_WEIGHTS_LENGTH,
                                     largest[o] / (INT8_MAX - 1));
        steps[o] = MAX(step, 1e-15F);
    }
}

/* One unit of a block, whose rows are `row_step` apart. */
static void pack_unit(unit_row *weights, size_t count, bool in_pairs, float *restrict steps,
                      int16_t *restrict packed, size_t row_step)
{
    choose_steps(weights, count, in_pairs, steps);
    unit_row scales;
    for (size_t o = 0; o < SCATTER_UNIT; o++) {
        scales[o] = 1 / steps[o];
        steps[o] *= (in_pairs ? 1.0F : SCATTER_ONE) * 0x1p-16F;
    }
    const size_t together = in_pairs ? 2 : 1;
    const uint32_t mask = in_pairs ? UINT8_MAX : UINT16_MAX;
    unit_row owed = {0};
    for (size_t first = 0; first < count; first += together, packed += row_step) {
        uint32_t words[SCATTER_UNIT] = {0};
        for (size_t c = first; c < MIN(first + together, count); c++) {
#pragma omp simd
            for (size_t o = 0; o < SCATTER_UNIT; o++)
                words[o] |= (round_leaning(weights[c][o] * scales[o], &owed[o]) & mask)
                            << 8 * (c - first);
        }
        for (size_t o = 0; o < SCATTER_UNIT / 2; o++) /* the order of scatter_lane */
            words[o] |= words[o + SCATTER_UNIT / 2] << 16;
        memcpy(packed, words, SCATTER_UNIT * sizeof *packed);
    }
}

/* Where a unit's columns are among a source channel's weights. Returns how many do not just pad. */
static size_t find_columns(const struct planning *planning, const struct channel_group *group,
                           size_t pass, size_t unit, size_t places[SCATTER_UNIT])
{
    struct reach down = planning->down[pass];
    struct reach across = planning->across[pass];
    size_t row_columns = across.count * group->count;
    size_t row_units = divide_up(row_columns, SCATTER_UNIT);
    size_t first = unit % row_units * SCATTER_UNIT;
    size_t tap_y = down.first_tap + (ptrdiff_t)(unit / row_units) * down.tap_step;
    size_t count = MIN(row_columns - first, SCATTER_UNIT);
    for (size_t i = 0; i < count; i++) {
        size_t tap_x = across.first_tap + (ptrdiff_t)((first + i) / group->count) * across.tap_step;
        places[i] = (group->first + (first + i) % group->count) * planning->by_result +
                    tap_y * planning->node->kernel + tap_x;
    }
    return count;
}

/* Returns the end of what it wrote. */
static char *pack_strip(const struct planning *planning, const struct channel_group *group,
                        size_t pass, size_t first_unit, size_t units, char *strip)
{
    const SparseConvolution *convolution = planning->convolution;
    size_t sources = convolution->source.channels;
    char *block = strip;
    for (size_t u = 0; u < units; u++) {
        size_t places[SCATTER_UNIT] = {0};
        size_t columns = find_columns(planning, group, pass, first_unit + u, places);
        unit_row wanted = {0};
        for (size_t o = 0; o < columns; o++)
            wanted[o] = 1;
        unit_row weights[2 * SCATTER_MAX_ROWS];
        block = strip;
        for (size_t first = 0; first < sources; first += convolution->block_channels) {
            size_t count = MIN(sources - first, convolution->block_channels);
            for (size_t c = 0; c < count; c++) {
                const float *from = planning->node->weights + (first + c) * planning->by_source;
                const float per_gain = 1 / convolution->gains[first + c];
#pragma omp simd
                for (size_t o = 0; o < SCATTER_UNIT; o++)
                    weights[c][o] = from[places[o]] * (per_gain * wanted[o]);
            }
            float *steps = (void *)block;
            pack_unit(weights, count, convolution->in_pairs, steps + u * SCATTER_UNIT,
                      (int16_t *)(steps + units * SCATTER_UNIT) + u * SCATTER_UNIT,
                      units * SCATTER_UNIT);
            block += block_bytes(convolution, count, units);
        }
    }
    return block;
}

static void plan_product(const struct planning *planning, struct channel_group *group, size_t pass)
{
    const SparseConvolution *convolution = planning->convolution;
    struct product *product = &group->products[pass];
    struct reach down = planning->down[pass];
    struct reach across = planning->across[pass];
    size_t row_units = divide_up(across.count * group->count, SCATTER_UNIT);
    product->units = down.count * row_units;
    product->strips = divide_up(product->units, SCATTER_MAX_UNITS);
    product->offsets = g_new(uint32_t, product->units);
    for (size_t u = 0; u < product->units; u++)
        product->offsets[u] = (down.first + u / row_units) * group->sums_line +
                              across.first * group->count + u % row_units * SCATTER_UNIT;
    size_t sources = convolution->source.channels;
    for (size_t first = 0; first < sources; first += convolution->block_channels)
        product->bytes += block_bytes(
            convolution, MIN(sources - first, convolution->block_channels), product->units);
    char *next = product->weights = aligned_new(product->bytes);
    for (size_t strip = 0; strip < product->strips; strip++)
        next = pack_strip(planning, group, pass, strip_start(product, strip),
                          strip_start(product, strip + 1) - strip_start(product, strip), next);
}

static void plan_group(void *context, size_t index)
{
    const struct planning *planning = context;
    const SparseConvolution *convolution = planning->convolution;
    struct shape result = convolution->result;
    size_t units = divide_up(result.channels, SCATTER_UNIT);
    size_t first = index * units / convolution->group_count * SCATTER_UNIT;
    size_t end =
        MIN((index + 1) * units / convolution->group_count * SCATTER_UNIT, result.channels);
    struct channel_group *group = &convolution->groups[index];
    *group = (struct channel_group){first, end - first,
                                    (result.width + 2 * convolution->margin) * (end - first) +
                                        SCATTER_UNIT};
    for (size_t pass = 0; pass < convolution->pass_count; pass++)
        plan_product(planning, group, pass);
}

static size_t count_groups(const SparseConvolution *convolution)
{
    size_t channels = convolution->result.channels;
    if (convolution->margin > 0) /* a pass of a stride has fewer taps, so it takes more channels */
        return MAX(channels / (GROUP_CHANNELS * convolution->source_step), 1);
    size_t strips = divide_up(channels, (size_t)SCATTER_MAX_UNITS * SCATTER_UNIT);
    bool small = convolution->grid_height * convolution->grid_width < BAND_PIXELS / 2;
    return small && strips > 1 ? round_up(strips, 2) : strips; /* for two threads to share evenly */
}

SparseConvolution *sparse_new(const struct node *node, struct shape input, enum direction direction,
                              bool in_bytes)
{
    g_assert(node->stride >= 1 && node->stride <= MAX_STRIDE);
    bool forward = direction == FORWARD;
    SparseConvolution *convolution = g_new(SparseConvolution, 1);
    struct shape source = forward ? input : node->shape;
    struct shape result = forward ? node->shape : input;
    size_t margin = node->kernel / 2;
    size_t bands = divide_up(node->shape.height * node->shape.width, BAND_PIXELS);
    *convolution = (SparseConvolution){
        .source = source,
        .result = result,
        .source_step = forward ? node->stride : 1,
        .result_step = forward ? 1 : node->stride,
        .grid_height = node->shape.height,
        .grid_width = node->shape.width,
        .band_rows = divide_up(node->shape.height, bands),
        .margin = margin,
        .in_place =
            margin == 0 && result.channels % SCATTER_UNIT == 0 && (forward || node->stride == 1),
        .in_pairs = in_bytes,
        .relu = forward && node->relu,
        .block_channels = (size_t)SCATTER_MAX_ROWS * (in_bytes ? 2 : 1),
        .gains = choose_gains(node, input.channels, direction, in_bytes),
        .bias = forward ? g_memdup2(node->bias, result.channels * sizeof(float))
                        : g_new0(float, result.channels),
    };
    size_t area = node->kernel * node->kernel;
    struct planning planning = {convolution, node, forward ? area : result.channels * area,
                                forward ? source.channels * area : area};
    for (size_t y = 0; y < convolution->source_step; y++) {
        for (size_t x = 0; x < convolution->source_step; x++) {
            size_t pass = convolution->pass_count;
            convolution->phases[pass] = (struct phase){y, x};
            planning.down[pass] = reach_of(node, direction, y, margin);
            planning.across[pass] = reach_of(node, direction, x, margin);
            convolution->pass_count +=
                planning.down[pass].count > 0 && planning.across[pass].count > 0;
        }
    }
    convolution->group_count = count_groups(convolution);
    convolution->groups = g_new(struct channel_group, convolution->group_count);
    crew_share(convolution->group_count, plan_group, &planning);
    return convolution;
}

void sparse_free(SparseConvolution *convolution)
{
    if (!convolution)
        return;
    for (size_t g = 0; g < convolution->group_count; g++) {
        for (size_t pass = 0; pass < convolution->pass_count; pass++) {
            g_free(convolution->groups[g].products[pass].offsets);
            g_free(convolution->groups[g].products[pass].weights);
        }
    }
    g_free(convolution->groups);
    g_free(convolution->gains);
    g_free(convolution->bias);
    g_free(convolution);
}
