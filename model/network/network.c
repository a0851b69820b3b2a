/* Activations are channels-last, in the network's precision, and share a few buffers: each is
 * reused as soon as nothing will read it again, which keeps them in the cache. */
#include "model/network/network.h"

#include "model/kernels/kernels.h"
#include "model/network/compiled.h"

const char *const precision_names[] = {"auto", "fp32", "bf16", "int16", "int8", NULL};

/* Rounding to bytes does five times as much harm in a ResNet's first block as in all the rest. */
static bool is_in_first_block(const Graph *graph, size_t position)
{
    size_t named = 0;
    size_t named_before = 0;
    for (size_t i = 0; i <= graph_last(graph); i++) {
        named += graph_node(graph, i)->name != NULL;
        named_before = i < position ? named : named_before;
    }
    return named > 0 && named_before < 2;
}

static bool takes_winograd(const Network *network, const struct node *node)
{
    return network->precision == PRECISION_FP32 &&
           winograd_suits(node, network->steps[node->input].shape);
}

void network_load(Network *network, const Graph *graph, size_t position)
{
    const struct node *node = graph_node(graph, position);
    struct step *step = &network->steps[position];
    struct shape input = network->steps[node->input].shape;
    if (takes_winograd(network, node)) {
        winograd_free(step->winograd);
        step->winograd = winograd_new(node, input);
        return;
    }
    if (!step->operation) {
        g_clear_pointer(&step->direct, direct_free);
        g_clear_pointer(&step->sparse, sparse_free);
        if (step->in_bytes && direct_suits(node, input, true))
            step->direct = direct_new(node, input, true);
        else if (direct_suits(node, input, false))
            step->direct = direct_new(node, input, false);
        else
            step->sparse = sparse_new(node, input, FORWARD, step->in_bytes);
        return;
    }
    g_autoptr(Layout) plain = layout_of_weights(node, input, dnnl_f32, dnnl_oihw);
    g_autoptr(Layout) bias = layout_of_floats(node->shape.channels);
    int threads = onednn_set_threads(1);
    memory_fill(step->weights, node->weights, plain);
    memory_fill(step->bias, node->bias, bias);
    onednn_set_threads(threads);
}

static void compile_convolution(Network *network, const struct node *node, struct step *step)
{
    const struct step *input = &network->steps[node->input];
    /* Ours are made with their weights. An image has no zeros for a sparse one to skip. */
    if (network->precision >= PRECISION_INT16 &&
        (node->input != 0 || direct_suits(node, input->shape, false)))
        return;
    g_autoptr(Layout) any =
        layout_of_weights(node, input->shape, network_type(network), dnnl_format_tag_any);
    g_autoptr(Layout) bias = layout_of_floats(node->shape.channels);
    step->operation = onednn_convolution(node, input->layout, any, bias, step->layout);
    if (takes_winograd(network, node)) /* the backward pass is still planned from oneDNN's */
        return;
    step->weights =
        memory_new(onednn_layout(step->operation, dnnl_query_weights_md), DNNL_MEMORY_ALLOCATE);
    step->bias = memory_new(bias, DNNL_MEMORY_ALLOCATE);
}

static void compile_step(Network *network, const Graph *graph, size_t position)
{
    const struct node *node = graph_node(graph, position);
    struct step *step = &network->steps[position];
    const struct step *input = &network->steps[node->input];
    dnnl_data_type_t type = network_type(network);
    step->kind = node->operation;
    step->input = node->input;
    step->residual = node->residual;
    step->shape = node->shape;
    step->relu = node->relu;
    step->in_bytes = network->precision == PRECISION_INT8 && !is_in_first_block(graph, position);
    step->name = g_strdup(node->name);
    step->layout =
        layout_of_map(node->shape, position == graph_last(graph) ? dnnl_f32 : type, dnnl_nhwc);
    if (node->operation == OP_CONVOLUTION)
        compile_convolution(network, node, step);
    else if (node->operation == OP_MAX_POOL || node->operation == OP_GLOBAL_MEAN)
        step->operation = onednn_pooling(node, input->shape, input->layout, step->layout, false);

    if (node->name || node->operation == OP_INPUT) {
        step->float_layout =
            layout_of_map(node->shape, dnnl_f32, node->name ? dnnl_nchw : dnnl_nhwc);
        step->to_floats = onednn_reorder(step->layout, step->float_layout);
        step->from_floats = onednn_reorder(step->float_layout, step->layout);
        network->float_count = MAX(network->float_count, shape_elements(node->shape));
    }
    const dnnl_primitive_t operations[] = {step->operation, step->to_floats, step->from_floats};
    for (size_t i = 0; i < G_N_ELEMENTS(operations); i++)
        network->scratch_bytes = MAX(network->scratch_bytes, onednn_scratch_bytes(operations[i]));
}

static void assign_buffers(Network *network, const Graph *graph)
{
    size_t count = network->step_count;
    g_autofree size_t *last_reader = g_new0(size_t, count);
    for (size_t i = 1; i < count; i++) {
        const struct node *node = graph_node(graph, i);
        last_reader[node->input] = i;
        if (node->residual)
            last_reader[node->residual] = i;
    }

    g_assert(network->buffer_count == 0);
    g_autofree size_t *busy_until = g_new0(size_t, count);
    network->buffer_bytes = g_new0(size_t, count);
    for (size_t i = 0; i < count; i++) {
        /* A residual is added in place: its buffer becomes the result. */
        size_t residual = graph_node(graph, i)->residual;
        size_t buffer = residual ? network->steps[residual].buffer : 0;
        g_assert(!residual || last_reader[residual] == i);
        while (!residual && buffer < network->buffer_count && busy_until[buffer] >= i)
            buffer++;
        g_assert(buffer < count);
        busy_until[buffer] = last_reader[i];
        network->steps[i].buffer = buffer;
        network->buffer_count = MAX(network->buffer_count, buffer + 1);
        network->buffer_bytes[buffer] =
            MAX(network->buffer_bytes[buffer], layout_bytes(network->steps[i].layout));
    }
}

/* int16's multiplies are no quicker than bf16's, or than AVX-512's in fp32. */
enum precision precision_for_learning(void)
{
    if (onednn_has_bf16())
        return PRECISION_BF16;
    return g_str_equal(kernels_active()->name, "avx2") ? PRECISION_INT16 : PRECISION_FP32;
}

static enum precision quickest_precision(void)
{
    return kernels_are_wide() && !onednn_has_amx() ? PRECISION_INT8 : precision_for_learning();
}

bool precision_settle(enum precision *precision, GError **error)
{
    if (*precision == PRECISION_BF16 && !onednn_has_bf16())
        return FAIL(error, "this CPU has no bf16 instructions: use precision auto or fp32");
    if (*precision >= PRECISION_INT16 && !sparse_supported())
        return FAIL(error, "%s needs a CPU with AVX2: use precision auto or fp32",
                    precision_names[*precision]);
    if (*precision == PRECISION_AUTO)
        *precision = quickest_precision();
    return true;
}

Network *network_outline(const Graph *graph, enum precision precision)
{
    Network *network = g_new0(Network, 1);
    network->precision = precision;
    network->step_count = graph->nodes->len;
    network->steps = g_new0(struct step, network->step_count);
    int threads = onednn_set_threads(1);
    for (size_t i = 0; i < network->step_count; i++)
        compile_step(network, graph, i);
    onednn_set_threads(threads);
    assign_buffers(network, graph);
    return network;
}

void network_reload(Network *network, const Graph *graph)
{
    for (size_t i = 0; i < network->step_count; i++)
        if (network->steps[i].kind == OP_CONVOLUTION)
            network_load(network, graph, i);
}

Network *network_compile(const Graph *graph, enum precision precision)
{
    Network *network = network_outline(graph, precision);
    network_reload(network, graph);
    return network;
}

void network_free(Network *network)
{
    if (!network)
        return;
    for (size_t i = 0; i < network->step_count; i++) {
        struct step *step = &network->steps[i];
        dnnl_primitive_destroy(step->operation);
        dnnl_primitive_destroy(step->to_floats);
        dnnl_primitive_destroy(step->from_floats);
        dnnl_memory_destroy(step->weights);
        dnnl_memory_destroy(step->bias);
        sparse_free(step->sparse);
        direct_free(step->direct);
        winograd_free(step->winograd);
        layout_free(step->layout);
        layout_free(step->float_layout);
        g_free(step->name);
    }
    g_free(network->steps);
    g_free(network->buffer_bytes);
    g_free(network);
}

GArray *network_layers(const Network *network)
{
    GArray *layers = g_array_new(false, false, sizeof(struct feature_layer));
    for (size_t i = 0; i < network->step_count; i++) {
        struct feature_layer layer = {i, network->steps[i].shape, network->steps[i].name};
        if (layer.name)
            g_array_append_val(layers, layer);
    }
    return layers;
}

bool network_find_layer(const Network *network, const char *name, struct feature_layer *layer,
                        GError **error)
{
    g_autoptr(GArray) layers = network_layers(network);
    g_autoptr(GString) known = g_string_new(NULL);
    for (size_t i = 0; i < layers->len; i++) {
        *layer = g_array_index(layers, struct feature_layer, i);
        if (g_str_equal(layer->name, name))
            return true;
        g_string_append_printf(known, "%s%s", i ? ", " : "", layer->name);
    }
    return FAIL(error, "the classifier has no layer '%s'; it has %s", name, known->str);
}
