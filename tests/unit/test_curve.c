#include "tests/unit/unit.h"

#include "model/pixelcnn/context.h"

#include <stdlib.h>

START_TEST(hilbert_visits_each_pixel_once_by_single_steps)
{
    int side = 1 << _i;
    g_autoptr(Curve) curve = curve_new(ORDER_HILBERT, (size_t)side);
    ck_assert_uint_eq(curve->positions[0], 0);
    ck_assert_uint_eq(curve->positions[side * side - 1], side - 1);
    for (int step = 1; step < side * side; step++) {
        int from = (int)curve->positions[step - 1];
        int to = (int)curve->positions[step];
        ck_assert_int_eq(abs(to % side - from % side) + abs(to / side - from / side), 1);
        ck_assert_uint_eq(curve->steps[to], step);
    }
}
END_TEST

START_TEST(context_ignores_the_present_and_the_future)
{
    enum {
        SIDE = 16,
        PIXELS = SIDE * SIDE
    };
    g_autoptr(GRand) random = seeded(_i);
    g_autoptr(Curve) curve = curve_new(_i % 2 ? ORDER_RASTER : ORDER_HILBERT, SIDE);
    g_autofree uint8_t *tile = random_bytes(random, (size_t)PIXELS * 3);
    size_t step = pick(random, 1, PIXELS - 1);
    struct context context;
    const struct pixelcnn_shape shape = {2 * pick(random, 1, MAX_WINDOW / 2) + 1,
                                         .turns_window = _i % 2};
    context_find(&context, curve, &shape, step);
    size_t bytes = context_feature_count(&context) * sizeof(float);
    float anchor[3];
    float before[MAX_FEATURES];
    float after[MAX_FEATURES];
    context_features(&context, tile, 1, anchor, before);

    for (size_t later = step; later < PIXELS; later++)
        tile[(size_t)curve->positions[later] * 3] ^= 0x80;
    context_features(&context, tile, 1, anchor, after);
    ck_assert_mem_eq(before, after, bytes);
    for (size_t earlier = 0; earlier < step; earlier++)
        tile[(size_t)curve->positions[earlier] * 3] ^= 0x55;
    context_features(&context, tile, 1, anchor, after);
    ck_assert_mem_ne(before, after, bytes);
}
END_TEST

void add_curve_tests(TCase *tests)
{
    tcase_add_loop_test(tests, hilbert_visits_each_pixel_once_by_single_steps, 0, 7);
    tcase_add_loop_test(tests, context_ignores_the_present_and_the_future, 0, 20);
}
