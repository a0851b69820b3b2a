/* A network's backward pass. The forward pass is the very one that serves, on a session that keeps
 * its results; what a hook changes counts as the identity. */
#pragma once

#include "model/network/network.h"

typedef struct reverse Reverse; /* shared by all threads */
typedef struct tape Tape;       /* one thread's own */

/* `graph` is what `network` was compiled from. The network must outlive the result. */
Reverse *reverse_compile(const Network *network, const Graph *graph);
void reverse_free(Reverse *reverse);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Reverse, reverse_free)

/* Goes with network_reload. */
void reverse_reload(Reverse *reverse, const Graph *graph);

Tape *tape_new(const Reverse *reverse);
void tape_free(Tape *tape);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Tape, tape_free)

/* The session to run forward on. */
NetworkSession *tape_session(Tape *tape);

/* What training needs of a backward pass. */
struct watch {
    const struct hook *hooks; /* on the derivatives of feature layers */
    size_t hook_count;
    /* Is shown each convolution's input, and the derivative by its result before the ReLU, both as
     * [height][width][channels]. Not for bf16. */
    void (*convolution)(void *context, size_t node, const float *input, const float *d_result);
    void *context;
};

/* From a loss's derivative by the last run's result, gives its derivative by that run's input, in
 * the same layouts. The result is good until the session's next run. `watch` may be NULL. */
float *tape_backward(Tape *tape, const float *d_output, const struct watch *watch);
