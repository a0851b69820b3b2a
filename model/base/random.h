/* Draws from a seeded generator. */
#pragma once

#include <glib.h>
#include <stdint.h>

static inline size_t random_below(GRand *random, size_t limit)
{
    return (size_t)g_rand_int_range(random, 0, (gint32)limit);
}

static inline GRand *random_new(uint64_t seed)
{
    return g_rand_new_with_seed_array((const uint32_t[]){(uint32_t)seed, seed >> 32}, 2);
}
