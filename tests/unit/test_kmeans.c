#include "tests/unit/unit.h"

#include "model/training/kmeans.h"

#include <math.h>

START_TEST(separate_clusters_each_get_a_centre)
{
    enum {
        CLUSTERS = 12,
        DIMENSION = 5,
        COUNT = 3000
    };
    g_autoptr(GRand) random = seeded(_i);
    g_autofree float *truth = random_floats(random, (size_t)CLUSTERS * DIMENSION, 0, 1000);
    g_autofree float *samples = random_floats(random, (size_t)COUNT * DIMENSION, -1, 1);
    for (size_t i = 0; i < (size_t)COUNT * DIMENSION; i++)
        samples[i] += truth[i % ((size_t)CLUSTERS * DIMENSION)];
    double error = 0;
    g_autofree float *centres = kmeans_fit(
        &(struct kmeans_job){samples, COUNT, DIMENSION, 2UL * CLUSTERS, 10, (uint32_t)_i}, &error);
    ck_assert_double_lt(error, 1.0 / 3); /* the noise's own variance */
    ck_assert_double_gt(error, 0.2);
    for (size_t c = 0; c < CLUSTERS; c++) {
        float nearest = INFINITY;
        for (size_t k = 0; k < 2UL * CLUSTERS; k++)
            nearest = fminf(nearest, fabsf(centres[k * DIMENSION] - truth[c * DIMENSION]));
        ck_assert_float_lt(nearest, 1);
    }
}
END_TEST

START_TEST(spare_centres_repeat_when_samples_do)
{
    const float samples[8 + PATCH_OVERREAD] = {3, 3, 7, 7, 3, 3, 7, 7};
    double error = 1;
    g_autofree float *centres = kmeans_fit(&(struct kmeans_job){samples, 8, 1, 5, 3, 0}, &error);
    ck_assert_double_eq(error, 0);
    for (size_t k = 0; k < 5; k++)
        ck_assert(centres[k] == 3 || centres[k] == 7);
}
END_TEST

void add_kmeans_tests(TCase *tests)
{
    tcase_add_loop_test(tests, separate_clusters_each_get_a_centre, 0, 8);
    tcase_add_test(tests, spare_centres_repeat_when_samples_do);
}
