/* A fixed set of threads behind a bounded, first-in first-out queue. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

typedef struct workers Workers;

struct job_handler {
    /* Called under the queue's lock, so before any worker can see the job. */
    void (*accepted)(void *job);
    /* Called for each accepted job that is not given up. `worker` counts from 0. False means that
     * the job is unfinished, and goes to the back of the queue. */
    bool (*run)(void *job, size_t worker);
    /* Called by workers_weed, under the lock. True means that it has ended the job unrun. */
    bool (*give_up)(void *job);
};

enum admission {
    ADMITTED,
    QUEUE_FULL,
    QUEUE_CLOSED,
};

Workers *workers_start(size_t count, struct job_handler handler);

/* Never waits. */
enum admission workers_submit(Workers *workers, void *job, size_t queue_limit);

/* Whether a job would be admitted just now. */
bool workers_have_room(Workers *workers, size_t queue_limit);

/* Offers each waiting job to `give_up`. */
void workers_weed(Workers *workers);

struct workload {
    size_t busy, waiting;
    double longest_ms; /* that a worker has spent on the job that it has */
};

struct workload workers_load(Workers *workers);

/* Refuses new jobs, and returns when all accepted ones have run. */
void workers_drain(Workers *workers);

/* Only after workers_drain. */
void workers_free(Workers *workers);
