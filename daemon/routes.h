/* What each URL means. docs/api.md is the reference. */
#pragma once

#include "daemon/runtime.h"
#include "daemon/task.h"

struct request_head {
    const char *method, *path;
    struct query query;
    char *api_key; /* as the client gave it, or NULL */
};

/* What is known of a request, for its metrics and its log line. The strings last for ever. */
struct request_facts {
    const char *route;
    bool is_poll;                /* of health or metrics */
    const char *key_name;        /* NULL without a key */
    size_t per_minute;           /* its sender's rate limit */
    const char *model, *defense; /* NULL unless it is for a worker */
};

/* Answers from the request's head where it can. A reply with no status means that `task` is
 * filled in, and needs the body and a worker. The task is good for as long as the service. */
struct reply routes_dispatch(Runtime *runtime, const Service *service,
                             const struct request_head *head, struct request_facts *facts,
                             struct task *task);
