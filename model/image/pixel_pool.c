#include "model/image/pixel_pool.h"

#include <glib.h>
#include <pthread.h>

struct pixel_pool {
    pthread_mutex_t lock;
    pthread_cond_t changed;
    size_t capacity, used;
    size_t arrived, served; /* in turn, or small pictures could keep a large one out for ever */
};

PixelPool *pixel_pool_new(size_t capacity)
{
    PixelPool *pool = g_new(PixelPool, 1);
    *pool = (PixelPool){PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER, capacity};
    return pool;
}

void pixel_pool_free(PixelPool *pool)
{
    g_free(pool);
}

static void announce_and_unlock(PixelPool *pool)
{
    pthread_cond_broadcast(&pool->changed);
    pthread_mutex_unlock(&pool->lock);
}

void pixel_pool_resize(PixelPool *pool, size_t capacity)
{
    pthread_mutex_lock(&pool->lock);
    pool->capacity = capacity;
    announce_and_unlock(pool);
}

void pixel_pool_take(PixelPool *pool, size_t pixels)
{
    pthread_mutex_lock(&pool->lock);
    size_t turn = pool->arrived++;
    while (turn != pool->served || (pool->used > 0 && pool->used + pixels > pool->capacity))
        pthread_cond_wait(&pool->changed, &pool->lock);
    pool->served++;
    pool->used += pixels;
    announce_and_unlock(pool);
}

void pixel_pool_give(PixelPool *pool, size_t pixels)
{
    pthread_mutex_lock(&pool->lock);
    pool->used -= pixels;
    announce_and_unlock(pool);
}

size_t pixel_pool_used(PixelPool *pool)
{
    pthread_mutex_lock(&pool->lock);
    size_t used = pool->used;
    pthread_mutex_unlock(&pool->lock);
    return used;
}
