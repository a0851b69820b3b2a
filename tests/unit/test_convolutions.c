/* Runs on the active kernels. tests/run repeats it on AVX2's and the portable ones. */
#include "tests/unit/unit.h"

#include "model/base/crew.h"
#include "model/kernels/kernels.h"
#include "model/network/direct.h"
#include "model/network/sparse.h"
#include "model/network/winograd.h"

#include <math.h>

typedef struct trial {
    Graph *graph;
    const struct node *node;
    struct shape input, source, result;
    enum direction direction;
    float *values, *addend;
} Trial;

static void trial_clear(Trial *trial)
{
    graph_free(trial->graph);
    g_free(trial->values);
    g_free(trial->addend);
}

G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Trial, trial_clear)

static Trial trial_with_kernel(GRand *random, struct shape input, size_t outputs, size_t kernel,
                               size_t stride, enum direction direction)
{
    Trial trial = {graph_new(input), .input = input, .direction = direction};
    graph_add(
        trial.graph,
        (struct node){OP_CONVOLUTION,
                      0,
                      {outputs},
                      kernel,
                      stride,
                      random_floats(random, outputs * input.channels * kernel * kernel, -1, 1),
                      random_floats(random, outputs, -1, 1),
                      .relu = g_rand_boolean(random)});
    trial.node = graph_node(trial.graph, 1);
    trial.source = direction == FORWARD ? input : trial.node->shape;
    trial.result = direction == FORWARD ? trial.node->shape : input;
    trial.values = random_floats(random, shape_elements(trial.source), -1, 1);
    for (size_t i = 0; i < shape_elements(trial.source); i++)
        if (i < trial.source.channels || (direction == FORWARD && trial.values[i] < 0))
            trial.values[i] = 0;
    if (g_rand_boolean(random))
        trial.addend = random_floats(random, shape_elements(trial.result), -1, 1);
    return trial;
}

static Trial trial_new(GRand *random, struct shape input, size_t outputs, enum direction direction)
{
    size_t kernel = g_rand_boolean(random) ? 1 : 3;
    return trial_with_kernel(random, input, outputs, kernel, pick(random, 1, 2), direction);
}

static float *result_new(const Trial *trial)
{
    size_t bytes = shape_elements(trial->result) * sizeof(float);
    return trial->addend ? g_memdup2(trial->addend, bytes) : memset(g_malloc(bytes), 0xff, bytes);
}

static float *run(const Trial *trial, bool in_bytes)
{
    float *result = result_new(trial);
    SparseConvolution *convolution =
        sparse_new(trial->node, trial->input, trial->direction, in_bytes);
    sparse_run(convolution, trial->values, trial->addend ? result : NULL, result);
    sparse_free(convolution);
    return result;
}

static float *run_directly(const Trial *trial, bool in_bytes)
{
    float *result = result_new(trial);
    DirectConvolution *convolution = direct_new(trial->node, trial->input, in_bytes);
    direct_run(convolution, trial->values, trial->addend ? result : NULL, result);
    direct_free(convolution);
    return result;
}

static float *run_plainly(const Trial *trial)
{
    const struct node *node = trial->node;
    struct shape in = trial->input;
    struct shape out = node->shape;
    size_t area = node->kernel * node->kernel;
    float *result = g_new0(float, shape_elements(trial->result));
    for (size_t o = 0; o < shape_elements(out); o++) {
        for (size_t tap = 0, pixel = o / out.channels; tap < area; tap++) {
            size_t y = pixel / out.width * node->stride + tap / node->kernel - node->kernel / 2;
            size_t x = pixel % out.width * node->stride + tap % node->kernel - node->kernel / 2;
            for (size_t c = 0; y < in.height && x < in.width && c < in.channels; c++) {
                size_t i = (y * in.width + x) * in.channels + c;
                result[trial->direction == FORWARD ? o : i] +=
                    node->weights[(o % out.channels * in.channels + c) * area + tap] *
                    trial->values[trial->direction == FORWARD ? i : o];
            }
        }
    }
    for (size_t i = 0; i < shape_elements(trial->result); i++) {
        result[i] += trial->addend ? trial->addend[i] : 0;
        if (trial->direction == FORWARD)
            result[i] = MAX(result[i] + node->bias[i % out.channels], node->relu ? 0 : -INFINITY);
    }
    return result;
}

static void assert_near(const Trial *trial, const float *ours, float tolerance)
{
    g_autofree float *expected = run_plainly(trial);
    float largest = 1;
    for (size_t i = 0; i < shape_elements(trial->result); i++)
        largest = MAX(largest, fabsf(expected[i]));
    bool near = true;
    for (size_t i = 0; i < shape_elements(trial->result); i++)
        near &= fabsf(ours[i] - expected[i]) < largest * tolerance;
    ck_assert(near);
}

static void assert_near_plain(const Trial *trial, bool in_bytes)
{
    g_autofree float *ours = run(trial, in_bytes);
    assert_near(trial, ours, in_bytes ? 0.04F : 0.003F);
}

static size_t pick_channels(GRand *random)
{
    return g_rand_boolean(random) ? pick(random, 1, 150) : 16 * pick(random, 1, 14);
}

START_TEST(a_sparse_one_is_near_the_plain_convolution)
{
    g_autoptr(GRand) random = seeded(_i);
    bool tall = _i % 8 == 0; /* and so has several bands */
    struct shape input = {tall ? 20 : pick_channels(random),
                          pick(random, 1, 5) + 300 * (size_t)tall, pick(random, 1, 5)};
    g_auto(Trial) trial =
        trial_new(random, input, tall ? 16 : pick_channels(random), _i % 3 ? FORWARD : BACKWARD);
    assert_near_plain(&trial, _i % 3 == 1);
}
END_TEST

START_TEST(sums_do_not_overflow_where_values_and_weights_are_alike)
{
    g_autoptr(GRand) random = seeded(_i);
    g_auto(Trial) trial = trial_new(random, (struct shape){128, 1, 1}, 16, FORWARD);
    size_t area = trial.node->kernel * trial.node->kernel;
    size_t used = (size_t)1 << _i / 2 % 8;
    for (size_t c = 0; c < 128; c++)
        trial.values[c] = c < used ? 9 : 0;
    for (size_t i = 0; i < area * 128 * 16; i++)
        trial.node->weights[i] = trial.values[i / area % 128] * (i / area / 128 % 2 ? -1.0F : 1.0F);
    assert_near_plain(&trial, _i % 2);
}
END_TEST

START_TEST(sharing_changes_no_bit)
{
    g_autoptr(GRand) random = seeded(_i);
    bool large = _i % 4 == 0;
    struct shape input =
        large ? (struct shape){48, 67, 61} : (struct shape){400, pick(random, 9, 15), 9};
    g_auto(Trial) trial = trial_new(random, input, large ? 48 : 400, _i % 3 ? FORWARD : BACKWARD);
    g_autofree float *alone = run(&trial, _i % 3 == 1);
    crew_start(2 + _i % 5); /* each test has a process of its own */
    crew_enter();
    ck_assert_uint_gt(crew_size(), 1);
    g_autofree float *shared = run(&trial, _i % 3 == 1);
    crew_leave();
    ck_assert(memcmp((void *)alone, (void *)shared, shape_elements(trial.result) * sizeof *alone) ==
              0);
}
END_TEST

START_TEST(a_direct_one_is_near_the_plain_convolution)
{
    g_autoptr(GRand) random = seeded(_i);
    bool tall = _i % 8 == 0; /* and so has several bands */
    struct shape input = {pick(random, 1, tall ? 3 : 16), pick(random, 1, 9) + 700 * (size_t)tall,
                          tall ? 13 : pick(random, 1, 27)};
    size_t outputs = 16 * pick(random, 1, tall ? 1 : 3);
    size_t kernel = tall ? 3 : 1 + 2 * pick(random, 0, 3);
    g_auto(Trial) trial =
        trial_with_kernel(random, input, outputs, kernel, pick(random, 1, 2), FORWARD);
    bool alike = _i % 5 == 1; /* which makes the largest sums */
    for (size_t i = 0; i < shape_elements(input); i++)
        trial.values[i] = alike ? -3 : trial.values[i] - 0.3F;
    for (size_t i = 0; alike && i < outputs * input.channels * kernel * kernel; i++)
        trial.node->weights[i] = -fabsf(trial.node->weights[i]);
    ck_assert(direct_suits(trial.node, input, false));
    g_autofree float *ours = run_directly(&trial, false);
    assert_near(&trial, ours, 0.002F);
}
END_TEST

START_TEST(a_direct_one_in_bytes_is_near_the_plain_convolution)
{
    g_autoptr(GRand) random = seeded(_i);
    bool tall = _i % 8 == 0; /* and so has several bands */
    struct shape input = {16 * pick(random, 1, tall ? 1 : 9),
                          pick(random, 1, 7) + 300 * (size_t)tall,
                          pick(random, 1, 7) + 5 * (size_t)tall};
    g_auto(Trial) trial = trial_new(random, input, 16 * pick(random, 1, tall ? 1 : 9), FORWARD);
    const float shift = (const float[]){0, 0.3F, 2}[_i % 3]; /* to either sign, and all negative */
    for (size_t i = 0; i < shape_elements(input); i++)
        trial.values[i] -= shift;
    ck_assert(direct_suits(trial.node, input, true));
    g_autofree float *ours = run_directly(&trial, true);
    assert_near(&trial, ours, 0.02F);
}
END_TEST

START_TEST(sharing_a_direct_one_changes_no_bit)
{
    g_autoptr(GRand) random = seeded(_i);
    struct shape input = _i % 2 ? (struct shape){32, 41, 30} : (struct shape){96, 9, 8};
    g_auto(Trial) trial = trial_with_kernel(random, input, _i % 2 ? 80 : 208, 3, 1, FORWARD);
    g_autofree float *alone = run_directly(&trial, true);
    crew_start(2 + 3 * (size_t)_i);
    crew_enter();
    ck_assert_uint_gt(crew_size(), 1);
    g_autofree float *shared = run_directly(&trial, true);
    crew_leave();
    ck_assert_mem_eq(alone, shared, shape_elements(trial.result) * sizeof *alone);
}
END_TEST

START_TEST(winograds_is_the_plain_convolution)
{
    g_autoptr(GRand) random = seeded(_i);
    struct shape input = {64 * (1 + (size_t)(_i == 1)), pick(random, 11, _i % 3 ? 13 : 23),
                          pick(random, 11, 14)};
    g_auto(Trial) trial =
        trial_with_kernel(random, input, 64 * (1 + (size_t)(_i == 2)), 3, 1, FORWARD);
    ck_assert_int_eq(winograd_suits(trial.node, input), kernels_are_wide());
    g_autofree float *ours = result_new(&trial);
    Winograd *winograd = winograd_new(trial.node, input);
    winograd_run(winograd, trial.values, trial.addend ? ours : NULL, ours);
    winograd_free(winograd);
    assert_near(&trial, ours, 1e-5F);
}
END_TEST

void add_convolution_tests(TCase *tests)
{
    tcase_add_loop_test(tests, winograds_is_the_plain_convolution, 0, 6);
    if (!sparse_supported())
        return;
    tcase_add_loop_test(tests, a_sparse_one_is_near_the_plain_convolution, 0, 72);
    tcase_add_loop_test(tests, sums_do_not_overflow_where_values_and_weights_are_alike, 0, 16);
    tcase_add_loop_test(tests, a_direct_one_is_near_the_plain_convolution, 0, 48);
    tcase_add_loop_test(tests, sharing_changes_no_bit, 0, 20);
    if (!kernels_active()->convolves_bytes)
        return;
    tcase_add_loop_test(tests, a_direct_one_in_bytes_is_near_the_plain_convolution, 0, 48);
    tcase_add_loop_test(tests, sharing_a_direct_one_changes_no_bit, 0, 4);
}
