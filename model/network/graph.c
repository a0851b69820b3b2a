#include "model/network/graph.h"

static void node_clear(void *element)
{
    struct node *node = element;
    g_free(node->weights);
    g_free(node->bias);
    g_free(node->name);
}

Graph *graph_new(struct shape input)
{
    Graph *graph = g_new(Graph, 1);
    graph->nodes = g_array_new(false, false, sizeof(struct node));
    g_array_set_clear_func(graph->nodes, node_clear);
    struct node node = {.operation = OP_INPUT, .shape = input};
    g_array_append_val(graph->nodes, node);
    return graph;
}

void graph_free(Graph *graph)
{
    if (graph)
        g_array_unref(graph->nodes);
    g_free(graph);
}

static size_t window_count(size_t length, const struct node *node)
{
    if (node->operation == OP_GLOBAL_MEAN)
        return 1;
    return (length + 2 * (node->kernel / 2) - node->kernel) / node->stride + 1;
}

static void find_shape(const Graph *graph, struct node *node)
{
    struct shape input = graph_node(graph, node->input)->shape;
    if (node->operation != OP_UNFOLD)
        node->shape = (struct shape){
            node->operation == OP_CONVOLUTION ? node->shape.channels : input.channels,
            window_count(input.height, node), window_count(input.width, node)};
}

size_t graph_add(Graph *graph, struct node node)
{
    find_shape(graph, &node);
    g_array_append_val(graph->nodes, node);
    return graph_last(graph);
}

void graph_resize(Graph *graph, size_t width, size_t height)
{
    graph_node(graph, 0)->shape.width = width;
    graph_node(graph, 0)->shape.height = height;
    for (size_t i = 1; i <= graph_last(graph); i++)
        find_shape(graph, graph_node(graph, i));
}
