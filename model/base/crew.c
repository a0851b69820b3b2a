/* A network has a share every few hundred microseconds, and waking a thread takes a good part of
 * that. So helpers spin between shares, for a short while, and only on cores that nobody wants. */
#include "model/base/crew.h"

#include "model/base/memory.h"
#include "model/base/thread.h"

#include <stdatomic.h>
#include <stdbool.h>

enum {
    MAX_HELPERS = 7, /* one image has no work for more */
    SPIN_MICROSECONDS = 1500,
    SPINS_BEFORE_YIELDING = 2000,
};

static struct {
    _Alignas(64) _Atomic uint64_t unclaimed; /* the first part, and above it the end */
    size_t cores, helpers;
    atomic_size_t busy, awake;
    pthread_mutex_t lock; /* for sleeping */
    pthread_cond_t called;
    atomic_bool taken; /* by the one thread that is sharing */
    void (*work)(void *context, size_t part);
    void *context;
    _Alignas(64) atomic_size_t unfinished;
} crew = {.lock = PTHREAD_MUTEX_INITIALIZER, .called = PTHREAD_COND_INITIALIZER};

static _Thread_local bool may_share;

static void relax(size_t spins)
{
    if (spins > SPINS_BEFORE_YIELDING)
        sched_yield();
#ifdef __x86_64__
    __builtin_ia32_pause();
#endif
}

static size_t spare_cores(void)
{
    size_t busy = crew.busy;
    return MIN(crew.cores - MIN(busy, crew.cores), crew.helpers);
}

static bool has_unclaimed(uint64_t range)
{
    return (uint32_t)range < range >> 32;
}

static bool do_a_part(bool from_the_end)
{
    uint64_t range = crew.unclaimed;
    do {
        if (!has_unclaimed(range))
            return false;
    } while (!atomic_compare_exchange_weak(&crew.unclaimed, &range,
                                           from_the_end ? range - (UINT64_C(1) << 32) : range + 1));
    crew.work(crew.context, from_the_end ? (range >> 32) - 1 : (uint32_t)range);
    crew.unfinished--;
    return true;
}

static void *help(G_GNUC_UNUSED void *nothing)
{
    for (;;) {
        int64_t worked = g_get_monotonic_time();
        for (size_t spins = 0; crew.busy > 0 && crew.awake <= spare_cores() &&
                               g_get_monotonic_time() - worked < SPIN_MICROSECONDS;) {
            if (do_a_part(true)) {
                worked = g_get_monotonic_time();
                spins = 0;
            }
            relax(spins++);
        }
        pthread_mutex_lock(&crew.lock);
        crew.awake--;
        /* A missed call is made again at the next share. */
        pthread_cond_wait(&crew.called, &crew.lock);
        crew.awake++;
        pthread_mutex_unlock(&crew.lock);
    }
    return NULL;
}

void crew_start(size_t cores)
{
    crew.cores = cores;
    crew.awake = crew.helpers = MIN(cores - 1, MAX_HELPERS);
    for (size_t i = 0; i < crew.helpers; i++)
        pthread_detach(thread_start(help, NULL));
}

void crew_enter(void)
{
    crew.busy++;
    may_share = true;
}

void crew_leave(void)
{
    may_share = false;
    crew.busy--;
}

size_t crew_size(void)
{
    return may_share && !crew.taken ? 1 + spare_cores() : 1;
}

void crew_share(size_t parts, void (*work)(void *context, size_t part), void *context)
{
    size_t wanted = MIN(parts, crew_size());
    if (wanted <= 1 || atomic_exchange(&crew.taken, true)) {
        for (size_t part = 0; part < parts; part++)
            work(context, part);
        return;
    }
    may_share = false;
    crew.work = work;
    crew.context = context;
    crew.unfinished = parts;
    crew.unclaimed = (uint64_t)parts << 32;
    for (size_t awake = crew.awake; awake + 1 < wanted; awake++)
        pthread_cond_signal(&crew.called);
    while (do_a_part(false))
        continue;
    for (size_t spins = 0; crew.unfinished > 0; spins++)
        relax(spins);
    may_share = true;
    crew.taken = false;
}

void *crew_scratch(size_t bytes)
{
    static GPrivate block = G_PRIVATE_INIT(g_free);
    static _Thread_local size_t room;
    if (bytes > room) {
        room = bytes;
        g_private_replace(&block, aligned_new(bytes));
    }
    return g_private_get(&block);
}
