#include "daemon/reply.h"

#include "defense/report.h"

#include <math.h>
#include <microhttpd.h>

struct reply reply_json(unsigned status, const cJSON *json)
{
    g_autofree char *text = cJSON_PrintUnformatted(json);
    char *line = g_strconcat(text, "\n", NULL);
    return (struct reply){.status = status,
                          .content_type = "application/json",
                          .body = g_bytes_new_take(line, strlen(line))};
}

struct reply reply_error(unsigned status, const char *code, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    g_autofree char *message = g_strdup_vprintf(format, arguments);
    va_end(arguments);
    g_autoptr(cJSON) json = cJSON_CreateObject();
    report_error(json, code, message);
    struct reply reply = reply_json(status, json);
    reply.code = code;
    reply.retry_after = status == MHD_HTTP_SERVICE_UNAVAILABLE;
    return reply;
}

unsigned failure_status(const GError *error)
{
    static const unsigned statuses[] = {
        [ERROR_INVALID] = MHD_HTTP_BAD_REQUEST,
        [ERROR_NO_MEMORY] = MHD_HTTP_SERVICE_UNAVAILABLE,
        [ERROR_IMAGE_EMPTY] = MHD_HTTP_BAD_REQUEST,
        [ERROR_IMAGE_UNSUPPORTED] = MHD_HTTP_UNSUPPORTED_MEDIA_TYPE,
        [ERROR_IMAGE_TRUNCATED] = MHD_HTTP_BAD_REQUEST,
        [ERROR_IMAGE_CORRUPT] = MHD_HTTP_BAD_REQUEST,
        [ERROR_IMAGE_TOO_LARGE] = MHD_HTTP_CONTENT_TOO_LARGE,
        [ERROR_TOO_MANY_IMAGES] = MHD_HTTP_CONTENT_TOO_LARGE,
        [ERROR_CLASSIFIER_FAILED] = MHD_HTTP_INTERNAL_SERVER_ERROR,
    };
    g_assert(error->domain == PURIFYD_ERROR);
    return statuses[error->code];
}

struct reply reply_failure(const GError *error)
{
    return reply_error(failure_status(error), error_code_name(error), "%s", error->message);
}

struct reply reply_rate_limited(size_t per_minute, double wait_seconds)
{
    struct reply reply = reply_error(MHD_HTTP_TOO_MANY_REQUESTS, "rate_limited",
                                     "too many images: the limit is %zu a minute", per_minute);
    reply.retry_after = (unsigned)ceil(wait_seconds);
    return reply;
}

struct reply reply_unavailable(const char *code, const char *message)
{
    return reply_error(MHD_HTTP_SERVICE_UNAVAILABLE, code, "%s", message);
}

struct reply reply_stopping(void)
{
    return reply_unavailable("stopping", "the daemon is stopping");
}
