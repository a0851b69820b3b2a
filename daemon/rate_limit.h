/* A token bucket for each name. A bucket holds ten seconds' worth of images, and at least one. Any
 * thread may call. Names must be interned, and a rate of 0 is no limit. */
#pragma once

#include <glib.h>

typedef struct rate_limits RateLimits;

RateLimits *rate_limits_new(void);
void rate_limits_free(RateLimits *limits);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(RateLimits, rate_limits_free)

/* Takes a token and returns 0, or returns the seconds until there is one. */
double rate_limits_take(RateLimits *limits, const char *name, size_t per_minute, double now_ms);

/* The same for the rest of a batch, which may run the bucket into debt unless it is in debt now. */
double rate_limits_borrow(RateLimits *limits, const char *name, size_t per_minute, size_t count,
                          double now_ms);
