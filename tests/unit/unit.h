#pragma once

#include "model/kernels/kernels.h"

#include <check.h>
#include <glib.h>
#include <stdint.h>

/* Property tests are loop tests seeded by their iteration, which check prints on a failure. */
static inline GRand *seeded(int iteration)
{
    return g_rand_new_with_seed((uint32_t)iteration);
}

/* Both ends are included. */
static inline size_t pick(GRand *random, size_t least, size_t most)
{
    return (size_t)g_rand_int_range(random, (gint32)least, (gint32)most + 1);
}

static inline float *random_floats(GRand *random, size_t count, double least, double most)
{
    float *values = g_new0(float, count + PATCH_OVERREAD);
    for (size_t i = 0; i < count; i++)
        values[i] = (float)g_rand_double_range(random, least, most);
    return values;
}

static inline uint8_t *random_bytes(GRand *random, size_t count)
{
    uint8_t *bytes = g_malloc0(count + 1);
    for (size_t i = 0; i < count; i++)
        bytes[i] = (uint8_t)g_rand_int(random);
    return bytes;
}

void add_backward_tests(TCase *tests);
void add_confined_tests(TCase *tests);
void add_convolution_tests(TCase *tests);
void add_curve_tests(TCase *tests);
void add_folded_tests(TCase *tests);
void add_image_tests(TCase *tests);
void add_kernel_tests(TCase *tests);
void add_kmeans_tests(TCase *tests);
void add_limit_tests(TCase *tests);
void add_upload_tests(TCase *tests);
void add_vote_tests(TCase *tests);
void add_weights_file_tests(TCase *tests);
void add_worker_tests(TCase *tests);
