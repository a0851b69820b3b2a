/* A network as a list of operations and plain float weights, independent of what runs it. */
#pragma once

#include "model/base/error.h"

enum direction {
    FORWARD,  /* with the node's bias and ReLU */
    BACKWARD, /* from the result's derivative to the input's */
};

enum operation {
    OP_INPUT,
    OP_CONVOLUTION, /* also a dense layer, on a 1x1 map */
    OP_MAX_POOL,    /* 3x3, with a stride of 2 */
    OP_GLOBAL_MEAN,
    /* Each pixel's channels are cut into four, which become a 2x2 block of pixels, row by row. The
     * result may be cut short by one row or column. */
    OP_UNFOLD,
};

struct shape {
    size_t channels, height, width;
};

static inline size_t shape_elements(struct shape shape)
{
    return shape.channels * shape.height * shape.width;
}

/* Nodes refer to earlier nodes by position. Node 0 is the input, and the last is the output. */
struct node {
    enum operation operation;
    size_t input;
    struct shape shape;    /* of the result */
    size_t kernel, stride; /* padding is kernel / 2 */
    float *weights;        /* [outputs][inputs][kernel][kernel] */
    float *bias;           /* [outputs] */
    size_t residual;       /* added before the ReLU, and read by no later node; 0 for none */
    bool relu;
    char *name; /* set where a defense may change the result: "stem", "layer1.0", ... */
};

typedef struct graph {
    GArray *nodes;
} Graph;

Graph *graph_new(struct shape input);
void graph_free(Graph *graph);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Graph, graph_free)

/* The pointer is good until the next graph_add. */
static inline struct node *graph_node(const Graph *graph, size_t position)
{
    return &g_array_index(graph->nodes, struct node, position);
}

static inline size_t graph_last(const Graph *graph)
{
    return graph->nodes->len - 1;
}

/* Takes over the node's weights, bias and name, and works out its shape from its input's. A
 * convolution must bring shape.channels, and an unfolding its whole shape. Returns the new node's
 * position. */
size_t graph_add(Graph *graph, struct node node);

/* Gives the input another size. The graph must have no unfolding. */
void graph_resize(Graph *graph, size_t width, size_t height);
