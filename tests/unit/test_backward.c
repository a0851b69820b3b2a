#include "tests/unit/unit.h"

#include "model/training/backward.h"

#include <math.h>

START_TEST(a_convolutions_gradient_is_the_plain_sum)
{
    g_autoptr(GRand) random = seeded(_i);
    struct shape in = {pick(random, 1, 9), pick(random, 1, 21), pick(random, 1, 21)};
    size_t kernel = _i % 3 ? 3 : 1;
    size_t stride = 1 + _i % 2;
    g_autoptr(Graph) graph = graph_new(in);
    size_t position = graph_add(
        graph,
        (struct node){OP_CONVOLUTION, 0, {WIDEST_VECTOR * pick(random, 1, 3)}, kernel, stride});
    struct shape out = graph_node(graph, position)->shape;
    size_t weights = kernel * kernel * in.channels * out.channels;
    g_autofree float *input = random_floats(random, shape_elements(in), -1, 1);
    g_autofree float *d_result = random_floats(random, shape_elements(out), -1, 1);
    g_autofree float *actual = random_floats(random, weights + out.channels, -1, 1);
    g_autofree float *expected = g_memdup2(actual, (weights + out.channels) * sizeof *actual);
    convolution_add_gradient(graph, position, input, d_result, actual);

    for (size_t i = 0; i < shape_elements(out); i++) {
        size_t pixel = i / out.channels;
        expected[weights + i % out.channels] += d_result[i];
        for (size_t tap = 0; tap < kernel * kernel; tap++) {
            size_t y = pixel / out.width * stride + tap / kernel - kernel / 2;
            size_t x = pixel % out.width * stride + tap % kernel - kernel / 2;
            for (size_t c = 0; y < in.height && x < in.width && c < in.channels; c++)
                expected[(tap * in.channels + c) * out.channels + i % out.channels] +=
                    d_result[i] * input[(y * in.width + x) * in.channels + c];
        }
    }
    float worst = 0;
    for (size_t i = 0; i < weights + out.channels; i++)
        worst = MAX(worst, fabsf(actual[i] - expected[i]));
    ck_assert_float_lt(worst, 1e-3F);
}
END_TEST

void add_backward_tests(TCase *tests)
{
    tcase_add_loop_test(tests, a_convolutions_gradient_is_the_plain_sum, 0, 24);
}
