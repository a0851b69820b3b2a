#include "daemon/log.h"

#include "model/base/clock.h"
#include "model/base/thread.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <unistd.h>

enum {
    BACKLOG_BYTES = 1 << 20,
    GATHERING_US = 2000, /* under load, one write then takes many lines */
};

static struct {
    _Atomic enum log_format format;
    atomic_size_t unwritten, dropped; /* bytes; lines */
    pthread_mutex_t lock;             /* guards what follows */
    pthread_cond_t filled;
    GString *backlog; /* NULL until the start */
} the_log = {.lock = PTHREAD_MUTEX_INITIALIZER, .filled = PTHREAD_COND_INITIALIZER};

void log_set_format(enum log_format format)
{
    the_log.format = format;
}

/* Not through stdio, whose lock a stalled write would keep from the exit. */
static void write_out(const GString *text)
{
    ssize_t written = 0;
    for (size_t done = 0; done < text->len && written >= 0; done += (size_t)written)
        written = TEMP_FAILURE_RETRY(write(STDERR_FILENO, text->str + done, text->len - done));
}

static void *keep_writing(G_GNUC_UNUSED void *nothing)
{
    for (GString *taken = g_string_new(NULL);; g_string_truncate(taken, 0)) {
        pthread_mutex_lock(&the_log.lock);
        while (the_log.backlog->len == 0)
            pthread_cond_wait(&the_log.filled, &the_log.lock);
        GString *empty = taken;
        taken = the_log.backlog;
        the_log.backlog = empty;
        pthread_mutex_unlock(&the_log.lock);
        write_out(taken);
        the_log.unwritten -= taken->len;
        g_usleep(GATHERING_US);
    }
    return NULL;
}

void log_start(void)
{
    the_log.backlog = g_string_new(NULL);
    pthread_detach(thread_start(keep_writing, NULL));
}

void log_flush(void)
{
    for (double deadline = clock_ms() + 1000; the_log.unwritten > 0 && clock_ms() < deadline;)
        g_usleep(1000);
}

static GString *as_text(const char *message, const cJSON *fields)
{
    GString *line = g_string_new("purifyd: ");
    for (; *message; message++)
        g_string_append_c(line, g_ascii_iscntrl(*message) ? '?' : *message);
    const cJSON *field = NULL;
    cJSON_ArrayForEach (field, fields) {
        g_autofree char *value =
            cJSON_IsString(field) ? g_strdup(field->valuestring) : cJSON_PrintUnformatted(field);
        g_string_append_printf(line, " %s=%s", field->string, value);
    }
    return line;
}

static GString *as_json(enum log_level level, const char *message, const cJSON *fields)
{
    static const char *const levels[] = {"info", "warning", "error"};
    struct timespec now;
    struct tm utc;
    char date[32];
    clock_gettime(CLOCK_REALTIME, &now);
    strftime(date, sizeof date, "%FT%T", gmtime_r(&now.tv_sec, &utc));
    g_autofree char *time = g_strdup_printf("%s.%03ldZ", date, now.tv_nsec / 1000000);
    g_autoptr(cJSON) json = cJSON_CreateObject();
    cJSON_AddStringToObject(json, "time", time);
    cJSON_AddStringToObject(json, "level", levels[level]);
    json_add_text(json, "message", message);
    cJSON *field = NULL;
    cJSON_ArrayForEach (field, fields)
        cJSON_AddItemReferenceToObject(json, field->string, field);
    g_autofree char *text = cJSON_PrintUnformatted(json);
    return g_string_new(text);
}

void log_event(enum log_level level, const char *message, const cJSON *fields)
{
    g_autoptr(GString) line =
        the_log.format == LOG_AS_JSON ? as_json(level, message, fields) : as_text(message, fields);
    g_string_append_c(line, '\n');
    pthread_mutex_lock(&the_log.lock);
    if (!the_log.backlog) {
        write_out(line);
    } else if (the_log.unwritten + line->len > BACKLOG_BYTES) {
        the_log.dropped++;
    } else {
        the_log.unwritten += line->len;
        g_string_append(the_log.backlog, line->str);
        pthread_cond_signal(&the_log.filled);
    }
    pthread_mutex_unlock(&the_log.lock);
}

void log_line(enum log_level level, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    g_autofree char *message = g_strdup_vprintf(format, arguments);
    va_end(arguments);
    log_event(level, message, NULL);
}

size_t log_dropped_lines(void)
{
    return the_log.dropped;
}
