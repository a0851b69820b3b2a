/* What a request asks of a worker, and whether it may. */
#pragma once

#include "daemon/reply.h"
#include "daemon/service.h"

enum query_key {
    QUERY_DEFENSE,
    QUERY_TOP,
    QUERY_COMPARE,
    QUERY_IMAGES,
    QUERY_BATCH,
    QUERY_EPSILON, /* only for an attack, which takes no other */
    QUERY_KEYS,
};

struct query {
    const char *values[QUERY_KEYS]; /* NULL for one that is not given */
    const char *unknown_key;        /* any other, or repeated, key, or NULL */
};

/* `value` is NULL for a key that has none. */
void query_add(struct query *query, const char *key, const char *value);

enum task_kind {
    TASK_NONE,
    TASK_CLASSIFY,
    TASK_PURIFY,
    TASK_ATTACK,
    TASK_INFER,   /* in the Open Inference Protocol */
    TASK_PREDICT, /* as TorchServe does */
};

/* It is good for as long as the service. */
struct task {
    enum task_kind kind;
    const struct served_model *model;
    const struct settings *settings;
    const struct defense *defense;
    size_t top, epsilon;
    bool compares, shows_images, as_batch;
};

/* Fills in what follows the task's first three members. A reply with a status is a refusal. */
struct reply task_plan(struct task *task, const struct query *query);
