/* The daemon's log, on standard error. Any thread may call. Once it has started, a reader that
 * stalls costs lines, and never holds up a request. */
#pragma once

#include "model/base/json.h"

enum log_format {
    LOG_AS_TEXT, /* purifyd: message key=value ... */
    LOG_AS_JSON,
};

enum log_level {
    LEVEL_INFO,
    LEVEL_WARNING,
    LEVEL_ERROR,
};

void log_set_format(enum log_format format);

/* Until then, lines are written as they come. */
void log_start(void);

/* Waits up to a second for what is not yet written. */
void log_flush(void);

/* `fields` is an object of numbers, booleans and strings without spaces or quotes, or NULL. */
void log_event(enum log_level level, const char *message, const cJSON *fields);
void log_line(enum log_level level, const char *format, ...) G_GNUC_PRINTF(2, 3);

size_t log_dropped_lines(void);
