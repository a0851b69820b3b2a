#include "daemon/rate_limit.h"

#include <pthread.h>

#define BURST_MS 10000.0

struct rate_limits {
    pthread_mutex_t lock;
    GHashTable *buckets;
};

struct bucket {
    double tokens, counted_ms;
};

RateLimits *rate_limits_new(void)
{
    RateLimits *limits = g_new(RateLimits, 1);
    *limits =
        (RateLimits){PTHREAD_MUTEX_INITIALIZER, g_hash_table_new_full(NULL, NULL, NULL, g_free)};
    return limits;
}

void rate_limits_free(RateLimits *limits)
{
    g_hash_table_unref(limits->buckets);
    g_free(limits);
}

/* Takes `count` tokens, if there are `least`. */
static double take(RateLimits *limits, const char *name, size_t per_minute, double least,
                   size_t count, double now_ms)
{
    if (per_minute == 0 || count == 0)
        return 0;
    double per_ms = (double)per_minute / 60000;
    double capacity = MAX(per_ms * BURST_MS, 1);
    pthread_mutex_lock(&limits->lock);
    struct bucket *bucket = g_hash_table_lookup(limits->buckets, name);
    if (!bucket) {
        bucket = g_memdup2(&(struct bucket){capacity, now_ms}, sizeof *bucket);
        g_hash_table_insert(limits->buckets, (void *)name, bucket);
    }
    now_ms = MAX(now_ms, bucket->counted_ms);
    bucket->tokens = MIN(bucket->tokens + per_ms * (now_ms - bucket->counted_ms), capacity);
    bucket->counted_ms = now_ms;
    double wait = bucket->tokens < least ? (1 - bucket->tokens) / per_ms / 1000 : 0;
    bucket->tokens -= wait > 0 ? 0 : (double)count;
    pthread_mutex_unlock(&limits->lock);
    return wait;
}

double rate_limits_take(RateLimits *limits, const char *name, size_t per_minute, double now_ms)
{
    return take(limits, name, per_minute, 1, 1, now_ms);
}

double rate_limits_borrow(RateLimits *limits, const char *name, size_t per_minute, size_t count,
                          double now_ms)
{
    return take(limits, name, per_minute, 0, count, now_ms);
}
