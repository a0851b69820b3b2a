/* A task with its body, on the workers. A batch is done in turns, so that it neither starves other
 * requests nor passes for a stuck worker. */
#pragma once

#include "daemon/inference_request.h"
#include "daemon/runtime.h"
#include "daemon/task.h"

typedef struct job {
    Runtime *runtime;
    struct task task;
    struct query query;
    GBytes *body;
    const char *content_type, *json_length; /* headers, or NULL */
    const char *key_name;
    size_t per_minute;
    /* The job's own. */
    Upload *upload;
    struct inference inference;
    size_t done;
    double unwrapping_ms;
    bool suspicious;
} Job;

/* A reply with no status means that it needs another turn. */
struct reply job_take_turn(Job *job, size_t worker, double queued_ms);

void job_clear(Job *job);
