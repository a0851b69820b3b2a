/* A convolution that skips nothing. With few channels, or with VNNI's products of bytes, that costs
 * less than listing the nonzeros. */
#include "model/base/memory.h"

#ifdef __AVX2__

#include "model/kernels/vector_pairs.h"

#ifdef __AVX512VNNI__
#define IN_BYTES(job) ((job)->gains != NULL)
#else
#define IN_BYTES(job) false
#endif

enum {
    TILE_SUMS = VECTOR_REGISTERS * 3 / 4,
    TILE_VECTORS = VECTOR_REGISTERS / 8,
    MAX_TILE_PIXELS = VECTOR_REGISTERS > 16 ? 8 : 6,
};

struct extremes {
    vec least, most;
};

INLINE void reach(struct extremes *extremes, vec values)
{
    extremes->least = vec_min(values, extremes->least);
    extremes->most = vec_max(values, extremes->most);
}

INLINE struct window_scale find_scale(const struct window_job *job, const float *values,
                                      size_t count)
{
    struct extremes two[2] = {{.most = vec_all(SCATTER_LEAST_TOTAL)}};
    size_t i = 0;
    for (size_t c = 0; i + 2 * (size_t)LANES <= count;) {
        UNROLLED_FOR (size_t v = 0; v < 2; v++, i += LANES) {
            reach(&two[v], IN_BYTES(job) ? vec_load(values + i) * vec_load(job->gains + c)
                                         : vec_load(values + i));
            c = c + LANES == job->channels ? 0 : c + LANES;
        }
    }
    for (; i < count; i++)
        reach(&two[0], vec_all(values[i] * (IN_BYTES(job) ? job->gains[i % job->channels] : 1)));
    return window_scale(job, -vec_largest(-vec_min(two[0].least, two[1].least)),
                        vec_largest(vec_max(two[0].most, two[1].most)));
}

INLINE void round_to_shorts(const float *from, size_t count, float per_step, int16_t *to)
{
    size_t i = 0;
    for (; i + SHORT_RUN <= count; i += SHORT_RUN)
        _mm256_storeu_si256((void *)(to + i), to_run(_mm256_loadu_ps(from + i) * per_step,
                                                     _mm256_loadu_ps(from + i + 8) * per_step));
    for (; i < count; i++)
        to[i] = (int16_t)lrintf(from[i] * per_step);
}

/* Of every `stride`th pixel. */
INLINE void round_to_bytes(const struct window_job *job, const float *from, size_t stride,
                           struct window_scale scale, uint8_t *to)
{
    const float per_step = 1 / scale.step;
    for (size_t x = 0; x < job->width; x += stride) {
        for (size_t c = 0, i = x * job->channels; c < job->channels; c += LANES, i += LANES)
            vec_store_bytes(to + i,
                            vec_load(from + i) * vec_load(job->gains + c) * per_step + scale.zero);
    }
}

/* Fills the scratch, where the windows read it. */
INLINE struct window_scale round_lines(const struct window_job *job)
{
    const size_t line = job->width * job->channels;
    const size_t margin = job->kernel / 2;
    const size_t top = job->first_row * job->stride; /* in a source with its margin */
    const size_t first = MAX(top, margin) - margin;
    const size_t end = MIN(top + window_lines(job) - margin, job->height);
    const size_t stride = margin ? 1 : job->stride;
    const struct window_scale scale =
        find_scale(job, job->source + first * line, (end - first) * line);
    if (margin || !IN_BYTES(job))
        memset(job->scratch, (int)lrintf(scale.zero),
               window_lines(job) * window_line(job) * sizeof *job->scratch);
    for (size_t y = first; y < end; y += stride) {
        int16_t *to =
            job->scratch + (y + margin - top) * window_line(job) + margin * window_pixel(job);
        if (IN_BYTES(job))
            round_to_bytes(job, job->source + y * line, stride, scale, (uint8_t *)to);
        else
            round_to_shorts(job->source + y * line, line, 1 / scale.step, to);
    }
    return scale;
}

/* Constants wherever they are inlined. */
struct tile {
    size_t pixels, vectors;
    bool in_bytes;
};

/* Fetches as many bytes from `upcoming` as one run of columns has. */
INLINE void add_windows(const struct window_job *job, struct tile tile,
                        const int16_t *const *windows, const struct run *weights,
                        const struct run *upcoming, uvec sums[][TILE_VECTORS])
{
    const size_t pairs = job->layer.inputs / 2;
    const size_t line_length = job->layer.inputs / job->kernel;
    for (size_t line = 0; line < job->kernel; line++) {
        const size_t start = line * window_line(job);
        ROLLED_FOR (size_t i = start; i < start + line_length; i += 2, weights++, upcoming++) {
            if (tile.in_bytes)
                __builtin_prefetch(upcoming, 0, 2);
            UNROLLED_FOR (size_t p = 0; p < tile.pixels; p++) {
                uint32_t pair = 0;
                memcpy(&pair, windows[p] + i, sizeof pair);
                UNROLLED_FOR (size_t v = 0; v < tile.vectors; v++) {
                    uvec weight = weights[v / RUN_VECTORS * pairs].vectors[v % RUN_VECTORS];
                    sums[p][v] = tile.in_bytes
                                     ? add_small_products(sums[p][v], pair + (uvec){0}, weight)
                                     : add_half_products(sums[p][v], pair + (uvec){0}, weight);
                }
            }
        }
    }
}

/* For every pixel of the job. The last tile may run past them, and then repeats a window. */
INLINE void run_columns(const struct window_job *job, struct tile tile, size_t column,
                        struct window_scale scale)
{
    const size_t pairs = job->layer.inputs / 2;
    const size_t outputs = job->layer.outputs;
    const size_t pixels = job->rows * job->y_width;
    const struct run *weights = (const struct run *)job->layer.weights;
    const vec floor = vec_all(job->relu ? 0 : -FLT_MAX);
    const int16_t *line = job->scratch;
    for (size_t first = 0, x = 0; first < pixels; first += tile.pixels) {
        const size_t at = (job->first_row * job->y_width + first) * outputs + column;
        const int16_t *windows[MAX_TILE_PIXELS];
        UNROLLED_FOR (size_t p = 0; p < tile.pixels; p++) {
            windows[p] =
                first + p < pixels ? line + x * job->stride * window_pixel(job) : job->scratch;
            if (first + p + 1 < pixels && ++x == job->y_width) {
                line += job->stride * window_line(job);
                x = 0;
            }
            UNROLLED_FOR (size_t v = 0; v < tile.vectors; v++)
                if (tile.in_bytes && first + p < pixels)
                    __builtin_prefetch(job->y + at + p * outputs + v * LANES, 1);
        }
        const size_t upcoming =
            column + (tile.vectors + first / tile.pixels % tile.vectors) * LANES;
        uvec sums[MAX_TILE_PIXELS][TILE_VECTORS] = {0};
        add_windows(job, tile, windows, weights + column / SHORT_RUN * pairs,
                    weights + (upcoming < job->end_column ? upcoming : column) / SHORT_RUN * pairs,
                    sums);
        UNROLLED_FOR (size_t v = 0; v < tile.vectors; v++) {
            const vec steps = vec_load(job->layer.steps + column + v * LANES) * scale.step;
            vec bias = vec_load(job->bias + column + v * LANES);
            if (tile.in_bytes)
                bias -= vec_load(job->totals + column + v * LANES) * scale.zero * steps;
            UNROLLED_FOR (size_t p = 0; p < tile.pixels; p++) {
                if (first + p >= pixels)
                    continue;
                size_t place = at + p * outputs + v * LANES;
                vec total = __builtin_convertvector((ivec)sums[p][v], vec) * steps + bias;
                if (job->addend)
                    total += vec_load(job->addend + place);
                vec_store(job->y + place, vec_max(total, floor));
            }
        }
    }
}

void OF_VARIANT(convolve)(const struct window_job *given)
{
    const struct window_job job = *given; /* which no store can then change */
    const struct window_scale scale = round_lines(&job);
    for (size_t column = job.first_column; column < job.end_column;
         column += (size_t)TILE_VECTORS * LANES) {
        const size_t vectors = MIN((job.end_column - column) / LANES, TILE_VECTORS);
        UNROLLED_FOR (size_t constant = RUN_VECTORS; constant <= TILE_VECTORS;
                      constant += RUN_VECTORS) {
            const size_t pixels = MIN(TILE_SUMS / constant, MAX_TILE_PIXELS);
            if (vectors == constant && IN_BYTES(&job))
                run_columns(&job, (struct tile){pixels, constant, true}, column, scale);
            else if (vectors == constant)
                run_columns(&job, (struct tile){pixels, constant, false}, column, scale);
        }
    }
}

#endif
