#pragma once

#include <glib.h>
#include <malloc.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>

static inline size_t divide_up(size_t value, size_t divisor)
{
    return (value + divisor - 1) / divisor;
}

static inline size_t round_up(size_t value, size_t multiple)
{
    return divide_up(value, multiple) * multiple;
}

#define HUGE_PAGE ((size_t)2 << 20)

static inline void *aligned_to(size_t alignment, size_t bytes)
{
    void *block = memalign(alignment, round_up(MAX(bytes, 1), 64));
    if (!block)
        g_error("out of memory for %zu bytes", bytes);
    return block;
}

/* Uninitialised, on a cache line, freed with g_free. A vector that straddles two lines loads at
 * half speed. */
static inline void *aligned_new(size_t bytes)
{
    return aligned_to(64, bytes);
}

static inline float *floats_new(size_t count)
{
    return aligned_new(count * sizeof(float));
}

/* For a large block that is about to be filled. With small pages, faulting it in takes as long as
 * decoding a JPEG into it. */
static inline void memory_prefer_huge_pages(void *block, size_t bytes)
{
    size_t skipped = -(uintptr_t)block % HUGE_PAGE;
    if (bytes >= (skipped ? 4 : 1) * HUGE_PAGE)
        madvise((char *)block + skipped, (bytes - skipped) / HUGE_PAGE * HUGE_PAGE, MADV_HUGEPAGE);
}

static inline void *aligned_new_huge(size_t bytes)
{
    void *block = aligned_to(bytes >= HUGE_PAGE ? HUGE_PAGE : 64, bytes);
    memory_prefer_huge_pages(block, bytes);
    return block;
}

/* For a program that has loaded its models and will now take image after image. Gives back the
 * holes that loading left. From then on malloc keeps what an image frees, since fresh pages for
 * each one would cost more than its resize. */
static inline void memory_settle(void)
{
    malloc_trim(0);
    mallopt(M_MMAP_THRESHOLD, 8 << 20);
    mallopt(M_TRIM_THRESHOLD, 16 << 20);
}
