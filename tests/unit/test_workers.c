#include "tests/unit/unit.h"

#include "daemon/workers.h"

#include <semaphore.h>

struct job {
    sem_t *gate;
    int accepted, turns, runs;
};

static void accept_job(void *job)
{
    ((struct job *)job)->accepted++;
}

/* In two turns. */
static bool run_job(void *context, G_GNUC_UNUSED size_t worker)
{
    struct job *job = context;
    if (job->turns++ == 0)
        return false;
    sem_wait(job->gate);
    job->runs += job->accepted;
    return true;
}

START_TEST(the_queue_is_bounded_and_draining_runs_every_accepted_job_once)
{
    enum {
        WORKERS = 3,
        QUEUE = 5,
        CAPACITY = WORKERS + QUEUE
    };
    sem_t gate;
    sem_init(&gate, 0, 0);
    struct job jobs[CAPACITY + 1];
    Workers *workers = workers_start(WORKERS, (struct job_handler){accept_job, run_job});
    for (size_t i = 0; i <= CAPACITY; i++) {
        jobs[i] = (struct job){.gate = &gate};
        ck_assert_int_eq(workers_submit(workers, &jobs[i], QUEUE),
                         i < CAPACITY ? ADMITTED : QUEUE_FULL);
    }
    for (size_t i = 0; i < CAPACITY; i++)
        sem_post(&gate);
    workers_drain(workers);
    ck_assert_int_eq(workers_submit(workers, &jobs[CAPACITY], QUEUE), QUEUE_CLOSED);
    workers_free(workers);
    for (size_t i = 0; i <= CAPACITY; i++)
        ck_assert_int_eq(jobs[i].runs, i < CAPACITY);
}
END_TEST

void add_worker_tests(TCase *tests)
{
    tcase_add_loop_test(tests, the_queue_is_bounded_and_draining_runs_every_accepted_job_once, 0,
                        10);
}
