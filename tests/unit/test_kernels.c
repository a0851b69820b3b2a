/* Every vector variant that this CPU can run, against the portable one. */
#include "tests/unit/unit.h"

#include "model/base/memory.h"
#include "model/codebook/index.h"
#include "model/kernels/mixture.h"

#include <math.h>

static const struct kernels *variant(size_t number)
{
    const struct kernels *kernels = kernels_supported()[number];
    return kernels == &kernels_portable ? NULL : kernels;
}

START_TEST(dense_agrees)
{
    enum {
        WEIGHT_ROWS = 50
    };
    g_autoptr(GRand) random = seeded(_i);
    size_t rows = pick(random, 1, 20);
    size_t inputs = pick(random, 0, WEIGHT_ROWS);
    size_t outputs = WIDEST_VECTOR * pick(random, 1, 9);
    g_autofree float *x = random_floats(random, rows * inputs, -1, 1);
    g_autofree float *weights = random_floats(random, WEIGHT_ROWS * outputs, -1, 1);
    g_autofree float *bias = random_floats(random, outputs, -1, 1);
    g_autofree float *residual = random_floats(random, rows * outputs, -1, 1);
    g_autofree float *expected = g_new0(float, (rows * outputs));
    uint32_t weight_rows[WEIGHT_ROWS];
    for (size_t i = 0; i < inputs; i++)
        weight_rows[i] = pick(random, 0, WEIGHT_ROWS - 1);
    struct dense_job job = {rows,
                            inputs,
                            outputs,
                            x,
                            _i & 1 ? inputs : 1,
                            _i & 1 ? 1 : rows,
                            _i & 2 ? weight_rows : NULL,
                            weights,
                            bias,
                            _i & 4 ? residual : NULL,
                            _i & 8,
                            expected};
    kernels_portable.dense(&job);

    for (size_t v = 0; variant(v); v++) {
        g_autofree float *actual = random_floats(random, rows * outputs + 1, 100, 101);
        job.y = actual;
        variant(v)->dense(&job);
        bool close = true;
        for (size_t i = 0; i < rows * outputs; i++)
            close &= fabsf(actual[i] - expected[i]) < 1e-4F;
        ck_assert_msg(close, "%s differs", variant(v)->name);
        ck_assert_float_ge(actual[rows * outputs], 100);
    }
}
END_TEST

/* Near ties may fall either way, and later channels then differ. So each choice is judged given
 * the variant's own earlier ones, against the best that the portable scoring finds. */
static void assert_likeliest(const struct greedy_job *job, const uint8_t *before, size_t row)
{
    const float *outputs = job->outputs + row * job->output_step;
    float anchor[3];
    float levels[3];
    for (size_t c = 0; c < 3; c++)
        anchor[c] = job->anchors[c * job->rows + row];
    for (size_t c = 0; c < 3; c++) {
        int was = before[c * job->rows + row];
        int chosen = job->pixels[c * job->rows + row];
        float least = INFINITY;
        for (int level = MAX(was - job->epsilon, 0); level <= MIN(was + job->epsilon, 255);
             level++) {
            levels[c] = (float)level;
            least =
                fminf(least, mixture_loss(outputs, job->components, anchor, levels, c + 1, NULL));
        }
        levels[c] = (float)chosen;
        ck_assert_int_le(abs(chosen - was), job->epsilon);
        ck_assert_float_le(mixture_loss(outputs, job->components, anchor, levels, c + 1, NULL),
                           least + 1e-4F + 2e-5F * least);
    }
}

START_TEST(greedy_agrees)
{
    static const int epsilons[] = {0, 1, 16, 16, 40, 255};
    g_autoptr(GRand) random = seeded(_i);
    size_t rows = pick(random, 1, 35);
    size_t components = pick(random, 1, _i % 5 ? 4 : MIXTURE_MAX_COMPONENTS);
    size_t step = MIXTURE_FIELDS * components + 3;
    double spread =
        _i % 4 ? 2 : 6; /* the wider one passes the scales' limits and the levels' ends */
    g_autofree float *outputs = random_floats(random, rows * step, -spread, spread);
    g_autofree float *anchors = random_floats(random, 3 * rows, 0, 255);
    g_autofree uint8_t *before = random_bytes(random, 3 * rows);
    g_autofree uint8_t *expected = g_memdup2(before, 3 * rows);
    struct greedy_job job = {rows, components, outputs, step, anchors, epsilons[_i % 6], expected};
    kernels_portable.greedy(&job);

    for (size_t v = 0; variant(v); v++) {
        g_autofree uint8_t *actual = g_memdup2(before, 3 * rows);
        job.pixels = actual;
        variant(v)->greedy(&job);
        size_t differing = 0;
        for (size_t row = 0; row < rows; row++) {
            assert_likeliest(&job, before, row);
            differing += actual[row] != expected[row];
        }
        ck_assert_uint_le(differing, 1 + rows / 8);
    }
}
END_TEST

START_TEST(greedy_takes_the_heavier_tail_when_centres_lie_far_past_both_ends)
{
    float outputs[2 * MIXTURE_FIELDS] = {0};
    float (*fields)[2] = (void *)outputs;
    fields[MIXTURE_LOGIT][_i] = 1;
    fields[MIXTURE_MEAN][0] = -20;
    fields[MIXTURE_MEAN][1] = 20;
    const float anchors[3] = {128, 128, 128};
    for (const struct kernels *const *kernels = kernels_supported(); *kernels; kernels++) {
        uint8_t pixel[3] = {128, 128, 128};
        (*kernels)->greedy(
            &(struct greedy_job){1, 2, outputs, G_N_ELEMENTS(outputs), anchors, 255, pixel});
        ck_assert_int_eq(pixel[0], _i ? 255 : 0);
    }
}
END_TEST

/* Values cluster along the diagonal, as patches do, so that the search has something to prune. */
static float *random_levels(GRand *random, size_t count, size_t dimension, double spread)
{
    float *values = random_floats(random, count * dimension, -spread, spread);
    for (size_t i = 0; i < count; i++) {
        float base = (float)pick(random, 0, 255);
        for (size_t d = 0; d < dimension; d++)
            values[i * dimension + d] = roundf(CLAMP(values[i * dimension + d] + base, 0, 255));
    }
    return values;
}

static float squared_distance(const struct search_index *index, const struct patch_set *patches,
                              size_t patch, size_t word)
{
    float sum = 0;
    for (size_t d = 0; d < index->dimension; d++)
        sum += powf(patches->source[patches->origins[patch] + d] -
                        index->words[word * index->dimension + d],
                    2);
    return sum;
}

START_TEST(nearest_agrees)
{
    static const size_t dimensions[] = {1, 2, 4, 9, 9, 27, 243};
    static const double spreads[] = {0.6, 4, 30, 255};
    g_autoptr(GRand) random = seeded(_i);
    size_t dimension = dimensions[_i % 7];
    size_t count = pick(random, 1, _i % 3 ? 700 : 20);
    size_t word_count = pick(random, 1, _i % 5 ? 2500 : 20);
    g_autofree float *words = random_levels(random, word_count, dimension, spreads[_i % 4]);
    g_autofree float *source = random_levels(random, count, dimension, spreads[_i % 4]);
    bool whole = _i < 56; /* ties are then common, and must go the same way */
    for (size_t i = 0; !whole && i < count * dimension; i++)
        source[i] += (float)g_rand_double(random);

    g_autofree uint32_t *origins = g_new0(uint32_t, count);
    uint32_t runs[MAX_PATCH_VALUES];
    size_t run_length = dimension % 3 == 0 && _i % 7 != 4 ? 3 : dimension;
    for (size_t p = 0; p < count; p++)
        origins[p] = _i % 2 ? p * dimension : p; /* apart, or overlapping as in an image */
    for (size_t d = 0; d < dimension; d++)
        runs[d] = d * run_length;
    const struct patch_set patches = {source, origins, runs, count, run_length};
    struct search_index index = index_build(words, word_count, dimension, whole);
    g_autofree uint32_t *expected = g_new0(uint32_t, count);
    kernels_portable.nearest(&index, &patches, expected);

    for (size_t v = 0; variant(v); v++) {
        g_autofree uint32_t *actual = g_new0(uint32_t, count);
        variant(v)->nearest(&index, &patches, actual);
        if (whole)
            ck_assert_mem_eq(actual, expected, count * sizeof *actual);
        for (size_t p = 0; !whole && p < count; p++)
            ck_assert_float_le(squared_distance(&index, &patches, p, actual[p]),
                               squared_distance(&index, &patches, p, expected[p]) +
                                   0.1F * (float)dimension);
    }
    index_clear(&index);
}
END_TEST

START_TEST(blend_rows_agrees)
{
    g_autoptr(GRand) random = seeded(_i);
    int32_t weights[40];
    size_t taps = pick(random, 1, G_N_ELEMENTS(weights));
    for (size_t tap = 0; tap < taps; tap++)
        weights[tap] = g_rand_int_range(random, -(1 << BLEND_WEIGHT_BITS), 2 << BLEND_WEIGHT_BITS) /
                       (int32_t)taps;
    g_autofree uint8_t *rows = random_bytes(random, taps * BLEND_ROW_BYTES);
    uint8_t expected[BLEND_ROW_BYTES];
    kernels_portable.blend_rows(expected, rows, weights, taps);
    for (size_t v = 0; variant(v); v++) {
        uint8_t actual[BLEND_ROW_BYTES];
        variant(v)->blend_rows(actual, rows, weights, taps);
        ck_assert_mem_eq(actual, expected, BLEND_ROW_BYTES);
    }
}
END_TEST

/* Variants may round a value differently, so lists are compared through their products. */
void add_kernel_tests(TCase *tests)
{
    tcase_add_loop_test(tests, dense_agrees, 0, 64);
    tcase_add_loop_test(tests, greedy_agrees, 0, 60);
    tcase_add_loop_test(tests, greedy_takes_the_heavier_tail_when_centres_lie_far_past_both_ends, 0,
                        2);
    tcase_add_loop_test(tests, nearest_agrees, 0, 70);
    tcase_add_loop_test(tests, blend_rows_agrees, 0, 20);
}
