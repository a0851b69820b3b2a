#include "tools/progress.h"

#include "model/base/clock.h"

#include <stdbool.h>
#include <stdio.h>
#include <unistd.h>

enum {
    BAR_WIDTH = 20,
    TERMINAL_INTERVAL_MS = 100,
    LOG_INTERVAL_MS = 10000,
};

struct progress progress_start(const char *task, double done, double total)
{
    return (struct progress){task, total, done, clock_ms(), clock_ms()};
}

void progress_erase(void)
{
    if (isatty(STDERR_FILENO))
        fputs("\r\033[K", stderr);
}

void progress_show(struct progress *progress, double done, const char *format, ...)
{
    bool terminal = isatty(STDERR_FILENO);
    bool finished = done >= progress->total;
    double now = clock_ms();
    if (!finished && now - progress->shown_ms < (terminal ? TERMINAL_INTERVAL_MS : LOG_INTERVAL_MS))
        return;
    progress->shown_ms = now;

    va_list arguments;
    va_start(arguments, format);
    g_autofree char *detail = g_strdup_vprintf(format, arguments);
    va_end(arguments);
    double share = finished ? 1 : done / progress->total;
    double elapsed = (now - progress->started_ms) / 1000;
    double left = elapsed * (progress->total - done) / MAX(done - progress->done_at_start, 1);
    long seconds = (long)MIN(finished ? elapsed : left, 359999);
    g_autofree char *bar = g_strnfill((size_t)(share * BAR_WIDTH), '#');
    progress_erase();
    fprintf(stderr, "%s [%-*s] %3.0f%% %s, %ld:%02ld %s%s", progress->task, BAR_WIDTH, bar,
            100 * share, detail, seconds / 60, seconds % 60, finished ? "in all" : "left",
            finished || !terminal ? "\n" : "");
}
