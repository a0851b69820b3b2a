#include "daemon/workers.h"

#include "model/base/clock.h"
#include "model/base/crew.h"
#include "model/base/thread.h"

struct worker {
    Workers *workers;
    pthread_t thread;
    double started_ms; /* on its job; 0 without one */
};

struct workers {
    struct job_handler handler;
    size_t count;
    struct worker *members;
    pthread_mutex_t lock; /* guards what follows */
    pthread_cond_t changed;
    GQueue queue;
    size_t busy;
    bool closed;
};

static void *work(void *context)
{
    struct worker *self = context;
    Workers *workers = self->workers;
    pthread_mutex_lock(&workers->lock);
    while (!workers->closed || workers->queue.length > 0) {
        void *job = g_queue_pop_head(&workers->queue);
        if (!job) {
            pthread_cond_wait(&workers->changed, &workers->lock);
            continue;
        }
        workers->busy++;
        self->started_ms = clock_ms();
        pthread_mutex_unlock(&workers->lock);
        crew_enter();
        bool finished = workers->handler.run(job, (size_t)(self - workers->members));
        crew_leave();
        pthread_mutex_lock(&workers->lock);
        if (!finished)
            g_queue_push_tail(&workers->queue, job);
        workers->busy--;
        self->started_ms = 0;
    }
    pthread_mutex_unlock(&workers->lock);
    return NULL;
}

Workers *workers_start(size_t count, struct job_handler handler)
{
    Workers *workers = g_new(Workers, 1);
    *workers = (Workers){.handler = handler,
                         .count = count,
                         .members = g_new0(struct worker, count),
                         .lock = PTHREAD_MUTEX_INITIALIZER,
                         .changed = PTHREAD_COND_INITIALIZER};
    for (size_t i = 0; i < count; i++) {
        workers->members[i].workers = workers;
        workers->members[i].thread = thread_start(work, &workers->members[i]);
    }
    return workers;
}

/* A job that an idle worker is about to take does not count against the queue. */
static bool is_full(const Workers *workers, size_t queue_limit)
{
    return workers->queue.length + workers->busy >= queue_limit + workers->count;
}

bool workers_have_room(Workers *workers, size_t queue_limit)
{
    pthread_mutex_lock(&workers->lock);
    bool full = is_full(workers, queue_limit);
    pthread_mutex_unlock(&workers->lock);
    return !full;
}

void workers_weed(Workers *workers)
{
    pthread_mutex_lock(&workers->lock);
    for (GList *link = workers->queue.head; link;) {
        GList *next = link->next;
        if (workers->handler.give_up(link->data))
            g_queue_delete_link(&workers->queue, link);
        link = next;
    }
    pthread_mutex_unlock(&workers->lock);
}

struct workload workers_load(Workers *workers)
{
    pthread_mutex_lock(&workers->lock);
    struct workload load = {workers->busy, workers->queue.length};
    double now = clock_ms();
    for (size_t i = 0; i < workers->count; i++)
        if (workers->members[i].started_ms > 0)
            load.longest_ms = MAX(load.longest_ms, now - workers->members[i].started_ms);
    pthread_mutex_unlock(&workers->lock);
    return load;
}

enum admission workers_submit(Workers *workers, void *job, size_t queue_limit)
{
    pthread_mutex_lock(&workers->lock);
    bool full = is_full(workers, queue_limit);
    enum admission admission = workers->closed ? QUEUE_CLOSED : full ? QUEUE_FULL : ADMITTED;
    if (admission == ADMITTED) {
        workers->handler.accepted(job);
        g_queue_push_tail(&workers->queue, job);
        pthread_cond_signal(&workers->changed);
    }
    pthread_mutex_unlock(&workers->lock);
    return admission;
}

void workers_drain(Workers *workers)
{
    pthread_mutex_lock(&workers->lock);
    workers->closed = true;
    pthread_cond_broadcast(&workers->changed);
    pthread_mutex_unlock(&workers->lock);
    for (size_t i = 0; i < workers->count; i++)
        pthread_join(workers->members[i].thread, NULL);
}

void workers_free(Workers *workers)
{
    g_free(workers->members);
    g_free(workers);
}
