/* A tile is 2x2 pixels of the result, and reads 4x4 of the source. Those and the weights are each
 * turned into 16 terms, by one map along the rows and again down the columns. Each term then has a
 * matrix product of its own, and a last map turns the 16 products into the tile. */
#include "model/network/winograd.h"

#include "model/base/crew.h"
#include "model/base/memory.h"
#include "model/kernels/kernels.h"

#include <string.h>

enum {
    TERMS = 16,
    PANEL = 64, /* of the result's channels */
    BAND_TILES = 54,
    LEAST_TILES = 36, /* with fewer, the larger weights take longer to fetch than they save */
};

struct winograd {
    struct shape source, result;
    size_t tiles_across, tiles;
    float *weights; /* [panels][TERMS][source channels][PANEL] */
    float *bias;
    bool relu;
};

typedef float four __attribute__((vector_size(16), aligned(4), may_alias)); /* channels */

static size_t count_tiles(struct shape shape)
{
    return divide_up(shape.height, 2) * divide_up(shape.width, 2);
}

bool winograd_suits(const struct node *node, struct shape input)
{
    return kernels_are_wide() && node->kernel == 3 && node->stride == 1 &&
           input.channels % PANEL == 0 && node->shape.channels % PANEL == 0 &&
           count_tiles(input) >= LEAST_TILES;
}

static void spread_weights(const float *three, size_t step, float *terms, size_t term_step)
{
    terms[0] = three[0];
    terms[term_step] = (three[0] + three[2 * step] + three[step]) / 2;
    terms[2 * term_step] = (three[0] + three[2 * step] - three[step]) / 2;
    terms[3 * term_step] = three[2 * step];
}

Winograd *winograd_new(const struct node *node, struct shape input)
{
    const size_t outputs = node->shape.channels;
    const size_t matrix = input.channels * PANEL;
    Winograd *winograd = g_new(Winograd, 1);
    *winograd = (Winograd){input,
                           node->shape,
                           divide_up(input.width, 2),
                           count_tiles(input),
                           aligned_new_huge(TERMS * input.channels * outputs * sizeof(float)),
                           g_memdup2(node->bias, outputs * sizeof(float)),
                           node->relu};
    for (size_t first = 0; first < outputs; first += PANEL) {
        for (size_t c = 0; c < input.channels; c++) {
            float terms[TERMS][PANEL];
            for (size_t o = 0; o < PANEL; o++) {
                const float *nine = node->weights + ((first + o) * input.channels + c) * 9;
                float rows[3][4];
                for (size_t y = 0; y < 3; y++)
                    spread_weights(nine + 3 * y, 1, rows[y], 1);
                for (size_t x = 0; x < 4; x++)
                    spread_weights((float *)rows + x, 4, (float *)terms + x * PANEL + o,
                                   4 * (size_t)PANEL);
            }
            for (size_t t = 0; t < TERMS; t++)
                memcpy(winograd->weights + (first / PANEL * TERMS + t) * matrix + c * PANEL,
                       terms[t], sizeof terms[t]);
        }
    }
    return winograd;
}

void winograd_free(Winograd *winograd)
{
    if (!winograd)
        return;
    g_free(winograd->weights);
    g_free(winograd->bias);
    g_free(winograd);
}

static inline void spread_values(four *values, size_t step)
{
    const four was[4] = {values[0], values[step], values[2 * step], values[3 * step]};
    values[0] = was[0] - was[2];
    values[step] = was[1] + was[2];
    values[2 * step] = was[2] - was[1];
    values[3 * step] = was[1] - was[3];
}

/* Into the first two. */
static inline void gather_products(four *values, size_t step)
{
    values[0] += values[step] + values[2 * step];
    values[step] -= values[2 * step] + values[3 * step];
}

/* Writes terms[TERMS][channels]. `zeros` stands for a pixel in the margin. */
static void spread_tile(const Winograd *winograd, const float *source, const float *zeros,
                        size_t tile, float *terms, size_t term_step)
{
    const struct shape shape = winograd->source;
    const float *pixels[TERMS];
    for (size_t t = 0; t < TERMS; t++) {
        size_t y = tile / winograd->tiles_across * 2 + t / 4 - 1;
        size_t x = tile % winograd->tiles_across * 2 + t % 4 - 1;
        bool inside = y < shape.height && x < shape.width;
        pixels[t] = inside ? source + (y * shape.width + x) * shape.channels : zeros;
    }
    for (size_t c = 0; c < shape.channels; c += 4) {
        four values[TERMS];
        for (size_t t = 0; t < TERMS; t++)
            values[t] = *(const four *)(pixels[t] + c);
        for (size_t y = 0; y < 4; y++)
            spread_values(values + 4 * y, 1);
        for (size_t x = 0; x < 4; x++)
            spread_values(values + x, 4);
        for (size_t t = 0; t < TERMS; t++)
            *(four *)(terms + t * term_step + c) = values[t];
    }
}

struct run {
    const Winograd *winograd;
    const float *source, *addend;
    float *result;
    size_t bands;
};

static void finish_tile(const struct run *run, size_t tile, size_t first_channel,
                        const float *products, size_t term_step)
{
    const Winograd *winograd = run->winograd;
    const struct shape shape = winograd->result;
    float sums[4][PANEL];
    for (size_t c = 0; c < PANEL; c += 4) {
        four values[TERMS];
        for (size_t t = 0; t < TERMS; t++)
            values[t] = *(const four *)(products + t * term_step + c);
        for (size_t x = 0; x < 4; x++)
            gather_products(values + x, 4);
        for (size_t y = 0; y < 2; y++)
            gather_products(values + 4 * y, 1);
        for (size_t p = 0; p < 4; p++)
            *(four *)(sums[p] + c) =
                values[p / 2 * 4 + p % 2] + *(const four *)(winograd->bias + first_channel + c);
    }
    const float floor = winograd->relu ? 0 : -FLT_MAX;
    for (size_t p = 0; p < 4; p++) {
        size_t y = tile / winograd->tiles_across * 2 + p / 2;
        size_t x = tile % winograd->tiles_across * 2 + p % 2;
        if (y >= shape.height || x >= shape.width)
            continue;
        size_t at = (y * shape.width + x) * shape.channels + first_channel;
        for (size_t c = 0; run->addend && c < PANEL; c++)
            sums[p][c] += run->addend[at + c];
        for (size_t c = 0; c < PANEL; c++)
            run->result[at + c] = MAX(floor, sums[p][c]);
    }
}

static void run_band(void *context, size_t band)
{
    const struct run *run = context;
    const Winograd *winograd = run->winograd;
    const size_t channels = winograd->source.channels;
    const size_t first = band * winograd->tiles / run->bands;
    const size_t tiles = (band + 1) * winograd->tiles / run->bands - first;
    /* A line apart, or all terms would fall into the same sets of the cache. */
    const size_t term_step = tiles * channels + WIDEST_VECTOR;
    const size_t product_step = tiles * PANEL + WIDEST_VECTOR;
    float *zeros = crew_scratch((channels + TERMS * (term_step + product_step)) * sizeof(float));
    float *terms = zeros + channels;
    float *products = terms + TERMS * term_step;
    memset(zeros, 0, channels * sizeof *zeros);
    for (size_t i = 0; i < tiles; i++)
        spread_tile(winograd, run->source, zeros, first + i, terms + i * channels, term_step);
    const float *weights = winograd->weights;
    for (size_t o = 0; o < winograd->result.channels; o += PANEL) {
        for (size_t t = 0; t < TERMS; t++, weights += channels * PANEL)
            kernels_active()->dense(&(struct dense_job){.rows = tiles,
                                                        .inputs = channels,
                                                        .outputs = PANEL,
                                                        .x = terms + t * term_step,
                                                        .row_step = channels,
                                                        .input_step = 1,
                                                        .weights = weights,
                                                        .bias = zeros,
                                                        .y = products + t * product_step});
        for (size_t i = 0; i < tiles; i++)
            finish_tile(run, first + i, o, products + i * PANEL, product_step);
    }
}

void winograd_run(const Winograd *winograd, const float *source, const float *addend, float *result)
{
    struct run run = {winograd, source, addend, .bands = divide_up(winograd->tiles, BAND_TILES)};
    run.result = result;
    crew_share(run.bands, run_band, &run);
}
