/* A thread's share is some rows of the result, or some of its groups. Bands start at the same rows
 * however the work is shared, so each sum gets its terms in the same order. */
#include "model/base/crew.h"
#include "model/base/memory.h"
#include "model/network/sparse_plan.h"

#include <math.h>
#include <string.h>

enum {
    LEAST_SHARED_PRODUCTS = 2 << 20,
    SMALL_GRID_ROWS = 16,
};

struct run {
    const SparseConvolution *convolution;
    const float *source, *addend;
    float *result;
    size_t row_shares, group_shares;
};

struct share {
    const struct run *run;
    const struct channel_group *groups, *end_group;
    size_t first_row, end_row; /* of the result */
    float *sums;               /* [groups][band_sums]: a band's, with the margin above and below */
    size_t band_sums;
    float *steps;
    int16_t (*values)[2];
    uint32_t *origins, *places, *ends;
    uint8_t *rows;
    size_t bytes;
};

static void *take(struct share *share, char *block, size_t bytes)
{
    void *part = block ? block + share->bytes : NULL;
    share->bytes += round_up(bytes, 64);
    return part;
}

/* With a NULL block, only measures. */
static void divide_scratch(struct share *share, void *block)
{
    const SparseConvolution *convolution = share->run->convolution;
    size_t pixels = convolution->band_rows * convolution->grid_width;
    size_t entries = pixels * convolution->source.channels + SCATTER_UNIT;
    size_t blocks = divide_up(convolution->source.channels, convolution->block_channels);
    size_t rows = convolution->band_rows * convolution->result_step + 2 * convolution->margin;
    for (const struct channel_group *group = share->groups; group < share->end_group; group++)
        share->band_sums =
            MAX(share->band_sums, convolution->in_place ? 0 : rows * group->sums_line);
    share->bytes = 0;
    share->sums =
        take(share, block,
             (size_t)(share->end_group - share->groups) * share->band_sums * sizeof(float));
    share->values = take(share, block, entries * sizeof *share->values);
    share->rows = take(share, block, entries);
    share->origins = take(share, block, pixels * sizeof(uint32_t));
    share->places = take(share, block, pixels * sizeof(uint32_t));
    share->ends = take(share, block, blocks * pixels * sizeof(uint32_t));
    share->steps = take(share, block, blocks * pixels * sizeof(float));
}

static float *sums_of(const struct share *share, const struct channel_group *group)
{
    return share->sums + (size_t)(group - share->groups) * share->band_sums;
}

/* The band's cells that have a source pixel in this phase make a rectangle. Returns its size. */
static struct shape locate_pixels(const struct share *share, struct phase phase, size_t first,
                                  size_t end)
{
    const SparseConvolution *convolution = share->run->convolution;
    struct shape source = convolution->source;
    size_t step = convolution->source_step;
    size_t rows = divide_up(source.height - phase.y, step);
    struct shape cells = {1, MIN(end, rows) - MIN(first, rows),
                          divide_up(source.width - phase.x, step)};
    for (size_t y = 0; y < cells.height; y++)
        for (size_t x = 0; x < cells.width; x++)
            share->origins[y * cells.width + x] =
                (((first + y) * step + phase.y) * source.width + x * step + phase.x) *
                source.channels;
    return cells;
}

static void place_pixels(const struct share *share, const struct channel_group *group,
                         struct shape cells)
{
    const SparseConvolution *convolution = share->run->convolution;
    size_t across = convolution->in_place ? convolution->result.channels : group->count;
    size_t down = convolution->in_place ? cells.width * across : group->sums_line;
    for (size_t y = 0; y < cells.height; y++)
        for (size_t x = 0; x < cells.width; x++)
            share->places[y * cells.width + x] = (y * down + x * across) * convolution->result_step;
}

/* With the result for sums, the first block brings in the bias, and the last applies the ReLU. */
static void aim_at_result(const struct run *run, size_t corner, const float *bias, bool is_first,
                          bool is_last, struct scatter_job *job)
{
    static const float no_bias[SCATTER_MAX_UNITS * SCATTER_UNIT];
    job->sums = run->result + corner;
    job->relu = is_last && run->convolution->relu;
    job->bias = is_first ? bias : job->relu ? no_bias : NULL;
    job->base = !is_first ? job->sums : run->addend ? run->addend + corner : NULL;
}

/* The first strip of the share's first group lists the nonzeros, just before it needs them. */
static void run_strip(const struct share *share, const struct channel_group *group, size_t pass,
                      size_t strip, size_t first_row, size_t pixels, const char **weights)
{
    const SparseConvolution *convolution = share->run->convolution;
    const struct kernels *kernels = kernels_active();
    const struct product *product = &group->products[pass];
    size_t channels = convolution->source.channels;
    size_t units = strip_start(product, strip + 1) - strip_start(product, strip);
    struct nonzeros list = {convolution->in_pairs, pixels,        share->ends,
                            share->steps,          share->values, share->rows};
    for (size_t first = 0; first < channels; first += convolution->block_channels) {
        size_t count = MIN(channels - first, convolution->block_channels);
        if (strip == 0 && group == share->groups)
            kernels->list_nonzeros(share->run->source + first, share->origins,
                                   convolution->gains + first, count, &list);
        const float *steps = (const void *)*weights;
        size_t bytes = block_bytes(convolution, count, units);
        *weights += bytes;
        struct scatter_job job = {&list,
                                  units,
                                  steps,
                                  (const void *)(steps + units * SCATTER_UNIT),
                                  share->places,
                                  product->offsets + strip_start(product, strip),
                                  sums_of(share, group),
                                  *weights,
                                  bytes};
        if (*weights == product->weights + product->bytes)
            job.upcoming =
                (group + 1 < share->end_group ? group + 1 : share->groups)->products[pass].weights;
        if (convolution->in_place)
            aim_at_result(
                share->run,
                first_row * convolution->result.width * convolution->result.channels + group->first,
                convolution->bias + group->first, first == 0, first + count == channels, &job);
        kernels->scatter(&job);
        list.values += list.ends[pixels - 1];
        list.rows += list.ends[pixels - 1];
        list.ends += pixels;
        list.steps += pixels;
    }
}

static void run_band(const struct share *share, size_t first, size_t end)
{
    const SparseConvolution *convolution = share->run->convolution;
    for (size_t pass = 0; pass < convolution->pass_count; pass++) {
        struct shape cells = locate_pixels(share, convolution->phases[pass], first, end);
        size_t pixels = shape_elements(cells);
        for (const struct channel_group *group = share->groups; pixels && group < share->end_group;
             group++) {
            if (group == share->groups || group->count != group[-1].count)
                place_pixels(share, group, cells);
            const char *weights = group->products[pass].weights;
            for (size_t strip = 0; strip < group->products[pass].strips; strip++)
                run_strip(share, group, pass, strip, first, pixels, &weights);
        }
    }
}

static inline void finish_pixels(const float *restrict from, const float *restrict bias,
                                 const float *addend, float *to, size_t width, size_t count,
                                 size_t step, float floor)
{
    for (size_t x = 0; x < width; x++, from += count, to += step) {
        for (size_t c = 0; c < count && !addend; c++)
            to[c] = MAX(from[c] + bias[c], floor);
#pragma omp simd
        for (size_t c = 0; c < (addend ? count : 0); c++)
            to[c] = MAX(from[c] + bias[c] + addend[x * step + c], floor);
    }
}

/* `top` is the result's row where the band's sums start, not counting their margin. Writes out the
 * first `complete` rows of sums, and moves those after them to the top for the next band. */
static void finish_band(const struct share *share, const struct channel_group *group, size_t top,
                        size_t complete, size_t rows)
{
    const struct run *run = share->run;
    const SparseConvolution *convolution = run->convolution;
    struct shape shape = convolution->result;
    size_t margin = convolution->margin;
    float *sums = sums_of(share, group);
    for (size_t row = 0, y = top - margin; row < complete; row++, y++) {
        size_t corner = y * shape.width * shape.channels + group->first;
        if (y >= share->first_row && y < share->end_row)
            finish_pixels(sums + row * group->sums_line + margin * group->count,
                          convolution->bias + group->first,
                          run->addend ? run->addend + corner : NULL, run->result + corner,
                          shape.width, group->count, shape.channels,
                          convolution->relu ? 0 : -INFINITY);
    }
    memmove(sums, sums + complete * group->sums_line,
            (rows - complete) * group->sums_line * sizeof *sums);
}

static void run_share(void *context, size_t index)
{
    const struct run *run = context;
    const SparseConvolution *convolution = run->convolution;
    size_t down = index / run->group_shares;
    size_t across = index % run->group_shares;
    struct share share = {
        run,
        convolution->groups + across * convolution->group_count / run->group_shares,
        convolution->groups + (across + 1) * convolution->group_count / run->group_shares,
        down * convolution->result.height / run->row_shares,
        (down + 1) * convolution->result.height / run->row_shares,
    };
    divide_scratch(&share, NULL);
    divide_scratch(&share, crew_scratch(share.bytes));

    size_t margin = convolution->margin;
    size_t step = convolution->result_step;
    size_t start = (share.first_row - MIN(share.first_row, margin)) / step;
    size_t last = MIN((share.end_row - 1 + margin) / step + 1, convolution->grid_height);
    for (size_t first = start, end = 0; first < last; first = end) {
        end = MIN(first - first % convolution->band_rows + convolution->band_rows, last);
        size_t rows = (end - first) * step + 2 * margin;
        size_t kept = first == start ? 0 : 2 * margin;
        const struct channel_group *summed = convolution->in_place ? share.end_group : share.groups;
        for (const struct channel_group *group = summed; group < share.end_group; group++)
            memset(sums_of(&share, group) + kept * group->sums_line, 0,
                   (rows - kept) * group->sums_line * sizeof(float));
        run_band(&share, first, end);
        for (const struct channel_group *group = summed; group < share.end_group; group++)
            finish_band(&share, group, first * step, end == last ? rows : rows - 2 * margin, rows);
    }
}

void sparse_run(const SparseConvolution *convolution, const float *source, const float *addend,
                float *result)
{
    size_t side = 2 * convolution->margin + 1;
    size_t products = convolution->grid_height * convolution->grid_width * side * side *
                      convolution->source.channels * convolution->result.channels;
    size_t threads = products >= LEAST_SHARED_PRODUCTS ? crew_size() : 1;
    struct run run = {convolution, source, addend, .row_shares = 1, 1};
    run.result = result;
    /* Sharing by rows repeats the work of their margins, and sharing by groups repeats the lists.
     */
    if (convolution->grid_height < SMALL_GRID_ROWS / (convolution->margin ? 1 : 2))
        run.group_shares = MIN(threads, convolution->group_count);
    run.row_shares = MIN(threads / run.group_shares, convolution->grid_height);
    crew_share(run.row_shares * run.group_shares, run_share, &run);
}

/* The product is linear, so that of the negative part is taken off through the addend. */
void sparse_run_signed(const SparseConvolution *convolution, const float *source,
                       const float *addend, float *result)
{
    size_t count = shape_elements(convolution->source);
    bool has_negatives = false;
    for (size_t i = 0; convolution->in_pairs && i < count; i++)
        has_negatives |= source[i] < 0;
    if (!has_negatives) {
        sparse_run(convolution, source, addend, result);
        return;
    }
    g_autofree float *part = floats_new(count);
    g_autofree float *rest = floats_new(shape_elements(convolution->result));
    SparseConvolution linear = *convolution;
    linear.relu = false;
    for (size_t i = 0; i < count; i++)
        part[i] = MAX(-source[i], 0);
    sparse_run(&linear, part, NULL, rest);
    for (size_t i = 0; i < shape_elements(convolution->result); i++)
        rest[i] = (addend ? addend[i] : 0) + convolution->bias[i % convolution->result.channels] -
                  rest[i];
    for (size_t i = 0; i < count; i++)
        part[i] = MAX(source[i], 0);
    sparse_run(convolution, part, rest, result);
}
