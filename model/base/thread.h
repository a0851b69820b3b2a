#pragma once

#include <glib.h>
#include <pthread.h>

/* For threads that the program cannot do without. */
static inline pthread_t thread_start(void *(*run)(void *context), void *context)
{
    pthread_t thread;
    int status = pthread_create(&thread, NULL, run, context);
    if (status != 0)
        g_error("cannot start a thread: %s", g_strerror(status));
    return thread;
}
