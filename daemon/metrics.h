/* Counters and histograms, in Prometheus's text format. Any thread may call. Label values come
 * from our own tables and from checked config names, never from a client. */
#pragma once

#include "defense/verdict.h"

#define METRICS_CONTENT_TYPE "text/plain; version=0.0.4; charset=utf-8"

/* What others keep count of. */
enum gauge {
    GAUGE_WORKERS,
    GAUGE_BUSY_WORKERS,
    GAUGE_STUCK,
    GAUGE_QUEUE_LIMIT,
    GAUGE_QUEUE_DEPTH,
    GAUGE_CONNECTIONS,
    GAUGE_BUFFERED_BYTES,
    GAUGE_DECODING_PIXELS,
    GAUGE_DROPPED_LOG_LINES,
    GAUGE_COUNT,
};

typedef struct metrics Metrics;

Metrics *metrics_new(void);
void metrics_free(Metrics *metrics);

/* Starts its counters at zero, since Prometheus misses the rise with which a series appears. */
void metrics_expect_model(Metrics *metrics, const Pipeline *pipeline);

/* `seconds` runs from a request's headers to its answer. */
void metrics_count_request(Metrics *metrics, const char *route, unsigned status, double seconds);
void metrics_count_rejection(Metrics *metrics, const char *reason);
void metrics_count_verdict(Metrics *metrics, const Verdict *verdict);
void metrics_count_reload(Metrics *metrics, bool succeeded);

GBytes *metrics_render(Metrics *metrics, const size_t readings[GAUGE_COUNT]);
