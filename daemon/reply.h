/* An answer, ready to be sent. */
#pragma once

#include "model/base/json.h"

struct reply {
    unsigned status; /* 0 until there is an answer */
    const char *content_type;
    const char *allow; /* the methods to name in a 405 */
    GBytes *body;
    const char *code;     /* an error's; it must be a constant */
    unsigned retry_after; /* in seconds, or 0 */
    size_t json_length;   /* of the body's start, if tensors follow it; otherwise 0 */
    size_t images;        /* in a batch, for the log */
    bool suspicious;      /* for the log */
};

struct reply reply_json(unsigned status, const cJSON *json);
struct reply reply_error(unsigned status, const char *code, const char *format, ...)
    G_GNUC_PRINTF(3, 4);

/* For a failure of the pipeline, or of finding the images in a body. */
unsigned failure_status(const GError *error);
struct reply reply_failure(const GError *error);

struct reply reply_rate_limited(size_t per_minute, double wait_seconds);

struct reply reply_unavailable(const char *code, const char *message);
struct reply reply_stopping(void);
