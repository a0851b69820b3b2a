/* A folded PixelCNN's step. A quad's red and green make a pair of inputs, and two quads' blues
 * another. Its fourth input is the same for all rows, so that product is made once. */
#include "model/base/memory.h"

#ifdef __AVX2__

#include "model/kernels/vector_pairs.h"

enum {
    RUN_PAIRS = SHORT_RUN / 2,
    BLOCK_ROWS = 12 / RUN_VECTORS,
    BLOCK_RUNS = 2 / RUN_VECTORS, /* so that each input that is loaded serves two vectors */
    MAX_PAIRS = (3 * MAX_SHORT_QUADS + 1) / 2,
};

/* The inputs, in the job's scratch. */
struct operands {
    size_t rows, quad_count, pair_count;
    size_t pitch;     /* rows, rounded up */
    uint32_t *pairs;  /* [pair_count][pitch]: the reds and greens, then the blues */
    uint32_t *runs;   /* [run_count][rows][RUN_PAIRS]: the guide, then the layers */
    size_t run_count; /* so far */
};

INLINE __m256i pair_anchors(const float *low, const float *high)
{
    const __m128i order = _mm_setr_epi8(0, 1, 8, 9, 2, 3, 10, 11, 4, 5, 12, 13, 6, 7, 14, 15);
    return _mm256_shuffle_epi8(to_shorts(_mm256_loadu_ps(low) * (float)SHORT_PER_LEVEL,
                                         _mm256_loadu_ps(high) * (float)SHORT_PER_LEVEL),
                               _mm256_broadcastsi128_si256(order));
}

INLINE void store_gaps(uint32_t *to, const uint8_t *low, const uint8_t *high, __m256i anchors)
{
    __m256i levels =
        _mm256_cvtepu8_epi16(_mm_unpacklo_epi8(_mm_loadu_si64(low), _mm_loadu_si64(high)));
    levels = _mm256_slli_epi16(levels, __builtin_ctz(SHORT_PER_LEVEL));
    _mm256_storeu_si256((void *)to, _mm256_subs_epi16(levels, anchors));
}

INLINE void list_inputs(const struct short_job *job, struct operands *x)
{
    const size_t rows = x->rows;
    uint8_t grey[3 * MAX_SHORT_ROWS + WIDEST_VECTOR];
    memset(grey, SHORT_GREY, sizeof grey);
    const uint8_t *pixels[MAX_SHORT_QUADS + 1];
    for (size_t t = 0; t < job->taps; t++)
        pixels[1 + t] = job->canvas + (size_t)job->positions[t] * 3 * rows;
    pixels[0] = pixels[x->quad_count] = grey; /* the second fills an odd pair */
    for (size_t r = 0; r < rows; r += 8) {
        const float *anchors = job->anchors + r;
        __m256i red_green = pair_anchors(anchors, anchors + rows);
        __m256i blues = pair_anchors(anchors + 2 * rows, anchors + 2 * rows);
        uint32_t *to = x->pairs + r;
        for (size_t q = 0; q < x->quad_count; q++, to += x->pitch)
            store_gaps(to, pixels[q] + r, pixels[q] + rows + r, red_green);
        for (size_t q = 0; q < x->quad_count; q += 2, to += x->pitch)
            store_gaps(to, pixels[q] + 2 * rows + r, pixels[q + 1] + 2 * rows + r, blues);
    }
    for (size_t r = 0; job->guides && r < rows; r++)
        _mm256_storeu_si256((void *)(x->runs + r * RUN_PAIRS),
                            to_run(_mm256_loadu_ps(job->guides[r]) * (float)SHORT_PER_GUIDE,
                                   _mm256_loadu_ps(job->guides[r] + 8) * (float)SHORT_PER_GUIDE));
    x->run_count = job->guides != NULL;
}

/* Picks out the weights of the listed quads, in the order of the pairs. Returns the sums from their
 * fourth inputs. */
INLINE struct run gather_weights(const struct short_job *job, const struct run *all,
                                 struct run *listed)
{
    struct run sums = {0};
    struct run *blues = listed + 1 + job->taps;
    for (size_t q = 0; q <= job->taps; q++) {
        const struct run *quad = all + (size_t)(q ? job->quads[q - 1] : 0) * 2;
        UNROLLED_FOR (size_t v = 0; v < RUN_VECTORS; v++) {
            uvec rest = quad[1].vectors[v];
            listed[q].vectors[v] = quad[0].vectors[v];
            uvec *pair = &blues[q / 2].vectors[v];
            *pair = q % 2 ? *pair | rest << 16 : rest & UINT16_MAX;
            sums.vectors[v] += (uvec)((ivec)rest >> 16);
        }
    }
    UNROLLED_FOR (size_t v = 0; v < RUN_VECTORS; v++)
        sums.vectors[v] *= SHORT_ONE;
    return sums;
}

/* What is needed for one run of a layer's columns. */
struct columns {
    struct run first_sums;
    const struct run *pair_weights, *run_weights;
    const float *steps;
    uint32_t *new_run; /* [rows][RUN_PAIRS], or NULL for the last layer */
    float *y;
    size_t outputs;
};

/* Constants wherever they are inlined. */
struct tile {
    size_t rows, runs;
};

/* Row r's pair i starts at x[r * row_step + i * pair_step], and meets weights[run][first + i]. */
INLINE void add_pairs(const int16_t *x, size_t row_step, size_t pair_step,
                      const struct run *const *weights, size_t first, size_t count,
                      struct tile tile, uvec sums[BLOCK_RUNS][BLOCK_ROWS][RUN_VECTORS])
{
    ROLLED_FOR (size_t i = first; i < first + count; i++, x += pair_step) { /* or it would spill */
        UNROLLED_FOR (size_t r = 0; r < tile.rows; r++) {
            uint32_t pair = 0;
            memcpy(&pair, x + r * row_step, sizeof pair);
            UNROLLED_FOR (size_t run = 0; run < tile.runs; run++) {
                UNROLLED_FOR (size_t v = 0; v < RUN_VECTORS; v++)
                    sums[run][r][v] = add_half_products(sums[run][r][v], pair + (uvec){0},
                                                        weights[run][i].vectors[v]);
            }
        }
    }
}

/* `to` is a copy, which no store can change. */
INLINE void store_sums(struct columns to, size_t row, size_t rows, uvec sums[][RUN_VECTORS])
{
    UNROLLED_FOR (size_t r = 0; r < rows; r++) {
        union {
            vec vectors[RUN_VECTORS];
            __m256 halves[2];
        } results;
        UNROLLED_FOR (size_t v = 0; v < RUN_VECTORS; v++) {
            results.vectors[v] =
                __builtin_convertvector((ivec)sums[r][v], vec) * vec_load(to.steps + v * LANES);
            if (!to.new_run)
                vec_store(to.y + (row + r) * to.outputs + v * LANES, results.vectors[v]);
        }
        if (to.new_run)
            _mm256_storeu_si256(
                (void *)(to.new_run + (row + r) * RUN_PAIRS),
                _mm256_max_epi16(to_run(results.halves[0], results.halves[1]), (__m256i){0}));
    }
}

INLINE void block(const struct operands *x, const struct columns *columns, size_t row,
                  struct tile tile)
{
    uvec sums[BLOCK_RUNS][BLOCK_ROWS][RUN_VECTORS];
    const struct run *pair_weights[BLOCK_RUNS];
    const struct run *run_weights[BLOCK_RUNS];
    UNROLLED_FOR (size_t run = 0; run < tile.runs; run++) {
        pair_weights[run] = columns[run].pair_weights;
        run_weights[run] = columns[run].run_weights;
        UNROLLED_FOR (size_t r = 0; r < tile.rows; r++) {
            UNROLLED_FOR (size_t v = 0; v < RUN_VECTORS; v++)
                sums[run][r][v] = columns[run].first_sums.vectors[v];
        }
    }
    add_pairs((const void *)(x->pairs + row), 2, 2 * x->pitch, pair_weights, 0, x->pair_count, tile,
              sums);
    for (size_t i = 0; i < x->run_count; i++)
        add_pairs((const void *)(x->runs + (i * x->rows + row) * RUN_PAIRS), SHORT_RUN, 2,
                  run_weights, i * RUN_PAIRS, RUN_PAIRS, tile, sums);
    UNROLLED_FOR (size_t run = 0; run < tile.runs; run++)
        store_sums(columns[run], row, tile.rows, sums[run]);
}

static __attribute__((noinline)) void run_columns(const struct operands *x,
                                                  const struct columns *columns, size_t runs)
{
    /* Two blocks share what is left over, since a very short one would wait on its loads. */
    for (size_t row = 0, height = 0; row < x->rows; row += height) {
        size_t left = x->rows - row;
        height = left <= BLOCK_ROWS ? left : MIN((left + 1) / 2, BLOCK_ROWS);
        UNROLLED_FOR (size_t constant = BLOCK_ROWS; constant > 0; constant--) {
            if (height == constant && runs < BLOCK_RUNS && BLOCK_RUNS > 1)
                block(x, columns, row, (struct tile){constant, 1});
            else if (height == constant)
                block(x, columns, row, (struct tile){constant, BLOCK_RUNS});
        }
    }
}

void OF_VARIANT(predict)(const struct short_job *job)
{
    struct operands x = {job->rows, 1 + job->taps, divide_up(3 * (1 + job->taps), 2),
                         round_up(job->rows, 8), (void *)job->scratch};
    x.runs = x.pairs + x.pair_count * x.pitch;
    list_inputs(job, &x);
    struct run listed[BLOCK_RUNS][MAX_PAIRS];
    struct columns columns[BLOCK_RUNS];
    for (size_t l = 0; l < job->layer_count; l++) {
        const struct short_layer *layer = &job->layers[l];
        const size_t pairs = layer->inputs / 2;
        const size_t runs = layer->outputs / SHORT_RUN;
        for (size_t run = 0; run < runs; run++) {
            const struct run *weights = (const struct run *)layer->weights + run * pairs;
            const size_t slot = run % BLOCK_RUNS;
            bool is_last = l + 1 == job->layer_count;
            columns[slot] =
                (struct columns){gather_weights(job, weights, listed[slot]),
                                 listed[slot],
                                 weights + pairs - x.run_count * RUN_PAIRS,
                                 layer->steps + run * SHORT_RUN,
                                 is_last ? NULL : x.runs + (x.run_count + run) * x.rows * RUN_PAIRS,
                                 is_last ? job->y + run * SHORT_RUN : NULL,
                                 layer->outputs};
            if (slot + 1 == BLOCK_RUNS || run + 1 == runs)
                run_columns(&x, columns, slot + 1);
        }
        x.run_count += runs;
    }
}

#endif
