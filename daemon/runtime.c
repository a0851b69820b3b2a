#include "daemon/runtime.h"

#include "model/base/cores.h"
#include "model/base/crew.h"

#include <malloc.h>

static bool check_and_load(Runtime *runtime, Service *service, GError **error)
{
    g_autofree char *address = listener_name(&runtime->listener);
    if (!settings_check_exposure(&service->settings, address,
                                 listener_is_public(&runtime->listener), error))
        return false;
    crew_enter();
    bool loaded = service_load(service, runtime->pixel_pool, error);
    crew_leave();
    if (!loaded)
        return false;
    for (size_t m = 0; m < service->model_count; m++)
        metrics_expect_model(runtime->metrics, service->models[m].pipeline);
    return true;
}

Runtime *runtime_open(const char *config_path, const char *address, GError **error)
{
    Service *service = service_read(config_path, error);
    if (!service)
        return NULL;
    const struct settings *settings = &service->settings;
    log_set_format(settings->log_format);
    crew_start(MIN(settings->workers, cores_available()));
    g_autoptr(Runtime) runtime = g_new(Runtime, 1);
    *runtime = (Runtime){.config_path = config_path,
                         .configured_address = g_strdup(settings->listen),
                         .metrics = metrics_new(),
                         .rate_limits = rate_limits_new(),
                         .pixel_pool = pixel_pool_new(settings->max_decoding_pixels),
                         .lock = PTHREAD_MUTEX_INITIALIZER,
                         .service = service};
    runtime->connections = connections_new(settings->max_connections, runtime->metrics);
    return listener_find(&runtime->listener, address ? address : settings->listen, error) &&
                   check_and_load(runtime, service, error)
               ? g_steal_pointer(&runtime)
               : NULL;
}

void runtime_free(Runtime *runtime)
{
    if (!runtime)
        return;
    service_free(runtime->service);
    connections_free(runtime->connections);
    pixel_pool_free(runtime->pixel_pool);
    rate_limits_free(runtime->rate_limits);
    metrics_free(runtime->metrics);
    listener_clear(&runtime->listener);
    g_free(runtime->configured_address);
    g_free(runtime);
}

Borrowed *runtime_borrow(Runtime *runtime)
{
    pthread_mutex_lock(&runtime->lock);
    Service *service = runtime->service;
    service->users++;
    pthread_mutex_unlock(&runtime->lock);
    return service;
}

void runtime_give_back(Borrowed *service)
{
    if (service)
        service->users--;
}

static void keep_fixed(const char *key, size_t *value, size_t running)
{
    if (*value != running)
        log_line(LEVEL_WARNING, "%s stays at %zu until the next start", key, running);
    *value = running;
}

static bool keep_fixed_settings(const Runtime *runtime, struct settings *settings, GError **error)
{
    const struct settings *running = &runtime->service->settings;
    /* A warning is too little for a change in who can get in. */
    if (!settings->certificate != !running->certificate)
        return FAIL(error, "turning TLS on or off needs a restart");
    if (running->keys && !settings->keys)
        return FAIL(error, "turning API keys off needs a restart");
    if (!g_str_equal(settings->listen, runtime->configured_address))
        log_line(LEVEL_WARNING, "listen stays as it is until the next start");
    keep_fixed("workers", &settings->workers, running->workers);
    keep_fixed("max_connections", &settings->max_connections, running->max_connections);
    keep_fixed("idle_timeout", &settings->idle_timeout, running->idle_timeout);
    return settings_check_connections(settings, error);
}

bool runtime_reload(Runtime *runtime, GError **error)
{
    Service *service = service_read(runtime->config_path, error);
    bool loaded = service && keep_fixed_settings(runtime, &service->settings, error) &&
                  check_and_load(runtime, service, error);
    if (loaded) {
        log_set_format(service->settings.log_format);
        pixel_pool_resize(runtime->pixel_pool, service->settings.max_decoding_pixels);
        pthread_mutex_lock(&runtime->lock);
        Service *old = runtime->service;
        runtime->service = service;
        pthread_mutex_unlock(&runtime->lock);
        for (service = old; old->users > 0;)
            g_usleep(1000);
    }
    service_free(service);
    malloc_trim(0);
    metrics_count_reload(runtime->metrics, loaded);
    return loaded;
}

bool runtime_is_stuck(Runtime *runtime)
{
    g_autoptr(Borrowed) service = runtime_borrow(runtime);
    return workers_load(runtime->workers).longest_ms >
           1000.0 * (double)service->settings.stuck_timeout;
}

GBytes *runtime_render_metrics(Runtime *runtime)
{
    g_autoptr(Borrowed) service = runtime_borrow(runtime);
    struct workload load = workers_load(runtime->workers);
    const size_t readings[GAUGE_COUNT] = {
        [GAUGE_WORKERS] = service->settings.workers,
        [GAUGE_BUSY_WORKERS] = load.busy,
        [GAUGE_STUCK] = runtime_is_stuck(runtime),
        [GAUGE_QUEUE_LIMIT] = service->settings.queue,
        [GAUGE_QUEUE_DEPTH] = load.waiting,
        [GAUGE_CONNECTIONS] = connections_count(runtime->connections),
        [GAUGE_BUFFERED_BYTES] = runtime->buffered_bytes,
        [GAUGE_DECODING_PIXELS] = pixel_pool_used(runtime->pixel_pool),
        [GAUGE_DROPPED_LOG_LINES] = log_dropped_lines(),
    };
    return metrics_render(runtime->metrics, readings);
}
