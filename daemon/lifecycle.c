#include "daemon/lifecycle.h"

#include "daemon/http.h"
#include "model/base/clock.h"
#include "model/base/memory.h"
#include "model/base/thread.h"
#include "model/kernels/kernels.h"

#include <glib-unix.h>
#include <inttypes.h>
#include <semaphore.h>
#include <systemd/sd-daemon.h>

enum {
    TICK_MS = 100,
    STOPPING_TICK_MS = 10,
    UPLOAD_GRACE_MS = 5000, /* once it has stopped accepting */
};

struct lifecycle {
    Runtime *runtime;
    HttpServer *server;
    GMainLoop *loop;
    double watchdog_interval_ms, pinged_ms; /* 0 without a watchdog */
    bool was_stuck;
    bool accepting;
    double accepts_until_ms; /* once it is stopping */
    sem_t reloads_asked;
};

/* On a thread of its own, since it takes as long as a start. */
static void *keep_reloading(void *context)
{
    struct lifecycle *self = context;
    for (;;) {
        TEMP_FAILURE_RETRY(sem_wait(&self->reloads_asked));
        while (sem_trywait(&self->reloads_asked) == 0) /* one reload serves all that were asked */
            continue;
        if (self->runtime->stopping)
            return NULL;
        sd_notifyf(0, "RELOADING=1\nMONOTONIC_USEC=%" PRId64, g_get_monotonic_time());
        g_autoptr(GError) error = NULL;
        if (runtime_reload(self->runtime, &error))
            log_line(LEVEL_INFO, "reloaded");
        else
            log_line(LEVEL_ERROR, "not reloaded, and serving as before: %s", error->message);
        if (!self->runtime->stopping)
            sd_notifyf(0, "READY=1\nSTATUS=%s", error ? "The last reload failed" : "Reloaded");
    }
}

static gboolean on_reload_signal(void *context)
{
    struct lifecycle *self = context;
    sem_post(&self->reloads_asked);
    return G_SOURCE_CONTINUE;
}

static gboolean on_tick(void *context)
{
    struct lifecycle *self = context;
    connections_cut_overdue(self->runtime->connections);
    workers_weed(self->runtime->workers);
    bool stuck = runtime_is_stuck(self->runtime);
    if (stuck && !self->was_stuck)
        log_line(LEVEL_ERROR, "a worker has passed stuck_timeout on one request");
    self->was_stuck = stuck;
    if (self->watchdog_interval_ms > 0 && !stuck &&
        clock_ms() - self->pinged_ms >= self->watchdog_interval_ms) {
        self->pinged_ms = clock_ms();
        sd_notify(0, "WATCHDOG=1");
    }
    return G_SOURCE_CONTINUE;
}

static gboolean on_stopping_tick(void *context)
{
    struct lifecycle *self = context;
    double late_ms = clock_ms() - self->accepts_until_ms;
    if (late_ms >= 0 && self->accepting) {
        self->accepting = false;
        http_stop_accepting(
            self->server); /* what it takes from the backlog shows by the next tick */
    } else if (!self->accepting &&
               !connections_are_busy(self->runtime->connections, late_ms < UPLOAD_GRACE_MS)) {
        g_main_loop_quit(self->loop);
    }
    return G_SOURCE_CONTINUE;
}

/* A second signal skips what is left of the delay. */
static gboolean on_stop_signal(void *context)
{
    struct lifecycle *self = context;
    if (atomic_exchange(&self->runtime->stopping, true)) {
        self->accepts_until_ms = MIN(self->accepts_until_ms, clock_ms());
        return G_SOURCE_CONTINUE;
    }
    g_autoptr(Borrowed) service = runtime_borrow(self->runtime);
    self->accepts_until_ms = clock_ms() + 1000 * (double)service->settings.stop_delay;
    sd_notify(0, "STOPPING=1");
    log_line(LEVEL_INFO, "stopping");
    g_timeout_add(STOPPING_TICK_MS, on_stopping_tick, self);
    return G_SOURCE_CONTINUE;
}

static void announce(Runtime *runtime)
{
    g_autoptr(Borrowed) service = runtime_borrow(runtime);
    g_autofree char *address = listener_name(&runtime->listener);
    log_line(LEVEL_INFO, "listening on %s://%s with %zu workers and %s kernels",
             service->settings.certificate ? "https" : "http", address, service->settings.workers,
             kernels_active()->name);
    sd_notifyf(0, "READY=1\nSTATUS=Listening on %s", address);
}

bool lifecycle_run(const char *config_path, const char *address, GError **error)
{
    g_autoptr(GMainLoop) loop = g_main_loop_new(NULL, false);
    struct lifecycle self = {.loop = loop, .accepting = true};
    sem_init(&self.reloads_asked, 0, 0);
    signal(SIGPIPE, SIG_IGN);
    /* Before the load, during which a signal would otherwise kill. It is acted on afterwards. */
    g_unix_signal_add(SIGHUP, on_reload_signal, &self);
    g_unix_signal_add(SIGTERM, on_stop_signal, &self);
    g_unix_signal_add(SIGINT, on_stop_signal, &self);
    g_autoptr(Runtime) runtime = self.runtime = runtime_open(config_path, address, error);
    if (!runtime || !listener_open(&runtime->listener, error))
        return false;
    memory_settle();
    log_start();
    self.server = http_start(runtime, error);
    if (!self.server)
        return false;

    uint64_t watchdog_us = 0;
    if (sd_watchdog_enabled(true, &watchdog_us) > 0)
        self.watchdog_interval_ms = (double)watchdog_us / 1000 / 4;
    g_timeout_add(TICK_MS, on_tick, &self);
    pthread_t reloader = thread_start(keep_reloading, &self);
    announce(runtime);
    g_main_loop_run(loop);

    sem_post(&self.reloads_asked);
    http_stop(self.server);
    pthread_join(reloader, NULL);
    log_line(LEVEL_INFO, "stopped");
    return true;
}
