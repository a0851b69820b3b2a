/* One HTTP request, from its head to its answer. All but the worker's part runs on libmicrohttpd's
 * one thread, which answers the cheap routes itself, so that health checks never wait behind
 * images. */
#pragma once

#include "daemon/runtime.h"

#include <microhttpd.h>

typedef struct request Request;

Request *request_new(Runtime *runtime, struct MHD_Connection *http, Connection *connection,
                     const char *method, const char *path);

/* What libmicrohttpd's handler does on its first call, with each piece of the body, and after. */
enum MHD_Result request_on_head(Request *request);
enum MHD_Result request_on_body(Request *request, const char *data, size_t size);
enum MHD_Result request_on_end(Request *request);

/* Whether or not it was answered. */
void request_finish(Request *request, bool fell_silent);

/* For the workers, whose jobs are requests. */
extern const struct job_handler request_jobs;
