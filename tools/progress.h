/* Progress on standard error: a bar on a terminal, and a line now and then in a log. */
#pragma once

#include <glib.h>

struct progress {
    const char *task;
    double total, done_at_start;
    double started_ms, shown_ms;
};

struct progress progress_start(const char *task, double done, double total);

/* Cheap to call often. Reaching the total ends the bar's line. */
void progress_show(struct progress *progress, double done, const char *format, ...)
    G_GNUC_PRINTF(3, 4);

/* Clears an unfinished bar, so that a message starts on a line of its own. */
void progress_erase(void);
