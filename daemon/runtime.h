/* What outlives a reload, and the service that is current. Any thread may call. */
#pragma once

#include "daemon/connections.h"
#include "daemon/listener.h"
#include "daemon/metrics.h"
#include "daemon/rate_limit.h"
#include "daemon/service.h"
#include "daemon/workers.h"

#include <pthread.h>

typedef struct runtime {
    const char *config_path;
    char *configured_address; /* which --listen or systemd may have overridden */
    Listener listener;
    Metrics *metrics;
    RateLimits *rate_limits;
    PixelPool *pixel_pool;
    Connections *connections;
    Workers *workers;             /* NULL until it serves */
    atomic_size_t buffered_bytes; /* in all request bodies */
    atomic_bool stopping;
    pthread_mutex_t lock; /* guards `service` */
    Service *service;
} Runtime;

/* Loads and checks everything, but does not yet listen. Either string may be NULL for the default,
 * and the first must outlive the result. */
Runtime *runtime_open(const char *config_path, const char *address, GError **error);
void runtime_free(Runtime *runtime);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Runtime, runtime_free)

/* The current service, which stays open until it is given back. Keep it no longer than one request
 * takes, since a reload waits for it. */
typedef Service Borrowed;
Borrowed *runtime_borrow(Runtime *runtime);
void runtime_give_back(Borrowed *service);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Borrowed, runtime_give_back)

/* Loads the config again, beside the current service, and takes the new one only if all is well.
 * Returns when the old one is closed. One thread at a time may call. */
bool runtime_reload(Runtime *runtime, GError **error);

/* Whether a worker has been on one image for longer than the config allows. */
bool runtime_is_stuck(Runtime *runtime);

GBytes *runtime_render_metrics(Runtime *runtime);
