#include "daemon/metrics.h"

#include "build_config.h"

#include <inttypes.h>
#include <pthread.h>

#define DEFENSE_LABELS "model=\"%s\",defense=\"%s\""

enum {
    MAX_BUCKETS = 16
};

/* Each ends with 0. */
static const double second_limits[MAX_BUCKETS] = {0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1,
                                                  0.25,  0.5,    1,     2.5,  5,     10};
static const double share_limits[MAX_BUCKETS] = {0.25, 0.5, 0.625, 0.75, 0.875, 1};

enum family {
    REQUESTS,
    REQUEST_SECONDS,
    REJECTIONS,
    VERDICTS,
    SUSPICIOUS,
    AGREEMENT,
    STAGE_SECONDS,
    RELOADS,
    FAMILY_COUNT,
};

static const struct {
    const char *name, *help;
    const double *limits; /* of a histogram's buckets; NULL for a counter */
} families[FAMILY_COUNT] = {
    {"purifyd_requests_total", "HTTP requests answered."},
    {"purifyd_request_duration_seconds", "Time from a request's headers to its answer.",
     second_limits},
    {"purifyd_rejections_total", "Requests refused, and connections cut."},
    {"purifyd_images_total", "Images purified and classified."},
    {"purifyd_suspicious_images_total", "Images that looked attacked."},
    {"purifyd_vote_agreement_ratio", "The winner's share of the votes.", share_limits},
    {"purifyd_stage_duration_seconds", "Time that an image spent in each stage.", second_limits},
    {"purifyd_reloads_total", "Reloads of the config and the weights."},
};

static const struct {
    const char *name, *help;
} gauges[GAUGE_COUNT] = {
    {"purifyd_workers", "Worker threads."},
    {"purifyd_busy_workers", "Workers that are on a request."},
    {"purifyd_stuck", "Whether a worker has passed stuck_timeout."},
    {"purifyd_queue_limit", "Requests that may wait for a worker."},
    {"purifyd_queue_depth", "Requests waiting for a worker."},
    {"purifyd_connections", "Open connections."},
    {"purifyd_buffered_bytes", "Bytes held in request bodies."},
    {"purifyd_decoding_pixels", "Pixels in the images that are being decoded."},
    {"purifyd_dropped_log_lines_total", "Log lines lost because their reader fell behind."},
};

struct series {
    uint64_t count;
    double sum;
    uint64_t at_most[MAX_BUCKETS];
};

struct metrics {
    pthread_mutex_t lock;
    GTree *series[FAMILY_COUNT]; /* by their labels, as text */
    bool reload_failed;
};

/* Counts `value` so many `times`, which may be none. */
G_GNUC_PRINTF(5, 6)
static void observe(Metrics *metrics, enum family family, size_t times, double value,
                    const char *label_format, ...)
{
    va_list arguments;
    va_start(arguments, label_format);
    g_autofree char *labels = g_strdup_vprintf(label_format, arguments);
    va_end(arguments);

    pthread_mutex_lock(&metrics->lock);
    struct series *series = g_tree_lookup(metrics->series[family], labels);
    if (!series) {
        series = g_new0(struct series, 1);
        g_tree_insert(metrics->series[family], g_steal_pointer(&labels), series);
    }
    series->count += times;
    series->sum += (double)times * value;
    for (size_t b = 0; families[family].limits && b < MAX_BUCKETS; b++)
        series->at_most[b] += value <= families[family].limits[b] ? times : 0;
    pthread_mutex_unlock(&metrics->lock);
}

static int compare_labels(const void *a, const void *b, G_GNUC_UNUSED void *context)
{
    return strcmp(a, b);
}

static void count_reloads(Metrics *metrics, size_t successes, size_t failures)
{
    observe(metrics, RELOADS, successes, 0, "result=\"success\"");
    observe(metrics, RELOADS, failures, 0, "result=\"failure\"");
}

Metrics *metrics_new(void)
{
    Metrics *metrics = g_new(Metrics, 1);
    *metrics = (Metrics){.lock = PTHREAD_MUTEX_INITIALIZER};
    for (size_t f = 0; f < FAMILY_COUNT; f++)
        metrics->series[f] = g_tree_new_full(compare_labels, NULL, g_free, g_free);
    count_reloads(metrics, 0, 0);
    for (const char *const *reason = KEYS("overloaded", "unauthorized", "rate_limited"); *reason;
         reason++)
        observe(metrics, REJECTIONS, 0, 0, "reason=\"%s\"", *reason);
    return metrics;
}

void metrics_free(Metrics *metrics)
{
    for (size_t f = 0; metrics && f < FAMILY_COUNT; f++)
        g_tree_unref(metrics->series[f]);
    g_free(metrics);
}

void metrics_expect_model(Metrics *metrics, const Pipeline *pipeline)
{
    for (size_t i = 0; i < pipeline->defense_count; i++)
        for (enum family family = VERDICTS; family <= SUSPICIOUS; family++)
            observe(metrics, family, 0, 0, DEFENSE_LABELS, pipeline->name,
                    pipeline->defenses[i].name);
}

void metrics_count_request(Metrics *metrics, const char *route, unsigned status, double seconds)
{
    observe(metrics, REQUESTS, 1, 0, "route=\"%s\",status=\"%u\"", route, status);
    observe(metrics, REQUEST_SECONDS, 1, seconds, "route=\"%s\"", route);
}

void metrics_count_rejection(Metrics *metrics, const char *reason)
{
    observe(metrics, REJECTIONS, 1, 0, "reason=\"%s\"", reason);
}

void metrics_count_verdict(Metrics *metrics, const Verdict *verdict)
{
    g_autofree char *labels =
        g_strdup_printf(DEFENSE_LABELS, verdict->pipeline->name, verdict->defense->name);
    observe(metrics, VERDICTS, 1, 0, "%s", labels);
    observe(metrics, SUSPICIOUS, verdict_is_suspicious(verdict), 0, "%s", labels);
    observe(metrics, AGREEMENT, 1, verdict_agreement(verdict), "%s", labels);
    for (size_t stage = 0; stage < STAGE_COUNT; stage++)
        observe(metrics, STAGE_SECONDS, 1, verdict->stage_ms[stage] / 1000, "%s,stage=\"%s\"",
                labels, stage_names[stage]);
}

void metrics_count_reload(Metrics *metrics, bool succeeded)
{
    pthread_mutex_lock(&metrics->lock);
    metrics->reload_failed = !succeeded;
    pthread_mutex_unlock(&metrics->lock);
    count_reloads(metrics, succeeded, !succeeded);
}

static void render_heading(GString *text, const char *name, bool is_histogram, const char *help)
{
    const char *type = is_histogram                       ? "histogram"
                       : g_str_has_suffix(name, "_total") ? "counter"
                                                          : "gauge";
    g_string_append_printf(text, "# HELP %s %s\n# TYPE %s %s\n", name, help, name, type);
}

static void render_single(GString *text, const char *name, const char *labels, const char *help,
                          size_t value)
{
    render_heading(text, name, false, help);
    g_string_append_printf(text, "%s%s %zu\n", name, labels, value);
}

static void render_series(GString *text, enum family family, const char *labels,
                          const struct series *series)
{
    const char *name = families[family].name;
    const double *limits = families[family].limits;
    for (size_t b = 0; limits && limits[b] > 0; b++)
        g_string_append_printf(text, "%s_bucket{%s,le=\"%g\"} %" PRIu64 "\n", name, labels,
                               limits[b], series->at_most[b]);
    if (limits) {
        g_string_append_printf(text, "%s_bucket{%s,le=\"+Inf\"} %" PRIu64 "\n", name, labels,
                               series->count);
        g_string_append_printf(text, "%s_sum{%s} %.6f\n", name, labels, series->sum);
    }
    g_string_append_printf(text, "%s%s{%s} %" PRIu64 "\n", name, limits ? "_count" : "", labels,
                           series->count);
}

GBytes *metrics_render(Metrics *metrics, const size_t readings[GAUGE_COUNT])
{
    GString *text = g_string_new(NULL);
    render_single(text, "purifyd_build_info", "{version=\"" PURIFYD_VERSION "\"}",
                  "The running version.", 1);
    for (size_t g = 0; g < GAUGE_COUNT; g++)
        render_single(text, gauges[g].name, "", gauges[g].help, readings[g]);
    pthread_mutex_lock(&metrics->lock);
    render_single(text, "purifyd_last_reload_failed", "",
                  "Whether the files on disk are not the ones being served.",
                  metrics->reload_failed);
    for (size_t f = 0; f < FAMILY_COUNT; f++) {
        render_heading(text, families[f].name, families[f].limits, families[f].help);
        for (GTreeNode *node = g_tree_node_first(metrics->series[f]); node;
             node = g_tree_node_next(node))
            render_series(text, f, g_tree_node_key(node), g_tree_node_value(node));
    }
    pthread_mutex_unlock(&metrics->lock);
    return g_string_free_to_bytes(text);
}
