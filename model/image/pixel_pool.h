/* Bounds the pixels that all threads together are decoding. */
#pragma once

#include <stddef.h>

typedef struct pixel_pool PixelPool;

PixelPool *pixel_pool_new(size_t capacity);
void pixel_pool_free(PixelPool *pool);
void pixel_pool_resize(PixelPool *pool, size_t capacity);

/* Waits until they fit. More than the whole capacity fits once the pool is unused. */
void pixel_pool_take(PixelPool *pool, size_t pixels);
void pixel_pool_give(PixelPool *pool, size_t pixels);

size_t pixel_pool_used(PixelPool *pool);
