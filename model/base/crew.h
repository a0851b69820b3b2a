/* Lends idle cores to a thread that has work for them. So a lone request has all cores, and when
 * all are busy each request has one. Work must give the same result however it is split. */
#pragma once

#include <stddef.h>

/* Once, for the rest of the program. Until then nothing is shared. */
void crew_start(size_t cores);

/* Between these, the calling thread counts as using a core, and may share. */
void crew_enter(void);
void crew_leave(void);

/* The threads that would take part just now, with the caller. */
size_t crew_size(void);

/* Returns when `work` has run for each part. The caller takes them from the first, and helpers from
 * the last. One share is under way at a time: any other, or one inside it, runs on its caller. */
void crew_share(size_t parts, void (*work)(void *context, size_t part), void *context);

/* The calling thread's own, on a cache line. It is good until that thread's next call. */
void *crew_scratch(size_t bytes);
