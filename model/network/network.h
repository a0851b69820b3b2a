/* A graph compiled for this CPU. One network is shared by all threads; each thread has a session,
 * which holds the activations. A run takes one image and one core. The steps that are not oneDNN's
 * take idle cores too. */
#pragma once

#include "model/network/graph.h"

enum precision {
    PRECISION_AUTO, /* int8 where the CPU has AVX2, or bf16 where it has AMX */
    PRECISION_FP32,
    PRECISION_BF16,
    PRECISION_INT16, /* see sparse.h */
    PRECISION_INT8,  /* the same in bytes; its backward pass is in int16 */
};

extern const char *const precision_names[]; /* ends with NULL */

/* Turns auto into what it means on this CPU, and refuses one that the CPU lacks. */
bool precision_settle(enum precision *precision, GError **error);

/* The quickest whose rounding does not drown the small differences that training follows. */
enum precision precision_for_learning(void);

typedef struct network Network;
typedef struct network_session NetworkSession;

/* The network keeps nothing of the graph. The precision must be settled. */
Network *network_compile(const Graph *graph, enum precision precision);
void network_free(Network *network);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Network, network_free)

/* The same in parts: from the graph's form alone, and then each convolution's weights. */
Network *network_outline(const Graph *graph, enum precision precision);
void network_load(Network *network, const Graph *graph, size_t position);

/* Takes new weights from a graph of the same form, while no session runs. */
void network_reload(Network *network, const Graph *graph);

/* A named result inside the network. */
struct feature_layer {
    size_t node;
    struct shape shape;
    const char *name;
};

/* All of them, in order. */
GArray *network_layers(const Network *network);

/* The message for an unknown name lists the known ones. */
bool network_find_layer(const Network *network, const char *name, struct feature_layer *layer,
                        GError **error);

/* Lets the caller read or change a feature layer, as [channels][height][width], during a run. */
struct hook {
    size_t node;
    void (*apply)(void *context, float *features, struct shape shape);
    void *context;
    bool ends_run; /* which then returns NULL */
};

/* A hook that copies the features to `context`. */
void hook_copy_features(void *context, float *features, struct shape shape);

NetworkSession *network_session_new(const Network *network);
void network_session_free(NetworkSession *session);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(NetworkSession, network_session_free)

/* Where to write the next run's input, as [height][width][channels]. */
float *network_input(NetworkSession *session);

/* Returns the last node's result, which is good until the session's next run. */
const float *network_run(NetworkSession *session, const struct hook *hooks, size_t hook_count);
