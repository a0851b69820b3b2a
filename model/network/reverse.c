/* A derivative has the shape and precision of its result, and like results in a serving session,
 * derivatives share a few buffers. */
#include "model/network/reverse.h"

#include "model/base/memory.h"
#include "model/network/compiled.h"

struct reverse_step {
    Layout *layout;
    size_t buffer;
    dnnl_primitive_t operation; /* from this node's derivative to its input's */
    Memory *weights;
    SparseConvolution *sparse; /* in place of those two */
    /* Set if a later node reads the same input. An operation then writes to the spare buffer, and
     * this adds it to what is there. */
    dnnl_primitive_t accumulate;
    /* For a max-pool: the forward pass again, noting where each maximum was. */
    dnnl_primitive_t locate;
};

struct reverse {
    const Network *network;
    struct reverse_step *steps;
    dnnl_primitive_t from_floats; /* the output's derivative */
    size_t buffer_count, buffer_bytes, scratch_bytes;
};

struct tape_step {
    void *values;
    Memory *derivative, *spare, *places;
};

struct tape {
    const Reverse *reverse;
    NetworkSession *session;
    GPtrArray *buffers;
    struct tape_step *steps;
};

enum {
    UNASSIGNED = 0, /* also the spare buffer's number, since no derivative lives there */
};

static size_t free_buffer(const Reverse *reverse, size_t current)
{
    for (size_t buffer = 1;; buffer++) {
        bool taken = false;
        for (size_t i = 0; i <= current; i++)
            taken |= reverse->steps[i].buffer == buffer;
        if (!taken)
            return buffer;
    }
}

static void load_weights(Reverse *reverse, const Graph *graph, size_t position)
{
    const struct node *node = graph_node(graph, position);
    struct reverse_step *step = &reverse->steps[position];
    struct shape input = graph_node(graph, node->input)->shape;
    if (step->weights) {
        g_autoptr(Layout) plain = layout_of_weights(node, input, dnnl_f32, dnnl_oihw);
        memory_fill(step->weights, node->weights, plain);
    } else {
        sparse_free(step->sparse);
        step->sparse = sparse_new(node, input, BACKWARD, false);
    }
}

static void compile_operation(Reverse *reverse, const Graph *graph, size_t position)
{
    const struct node *node = graph_node(graph, position);
    const struct step *forward = &reverse->network->steps[position];
    struct reverse_step *step = &reverse->steps[position];
    const Layout *source = reverse->steps[node->input].layout;
    struct shape input = graph_node(graph, node->input)->shape;
    if (node->operation == OP_CONVOLUTION && reverse->network->precision < PRECISION_INT16) {
        g_autoptr(Layout) any =
            layout_of_weights(node, input, network_type(reverse->network), dnnl_format_tag_any);
        step->operation =
            onednn_convolution_backward(node, source, any, step->layout, forward->operation);
        step->weights =
            memory_new(onednn_layout(step->operation, dnnl_query_weights_md), DNNL_MEMORY_ALLOCATE);
    }
    if (node->operation == OP_CONVOLUTION)
        load_weights(reverse, graph, position);
    if (node->operation == OP_CONVOLUTION || node->operation == OP_UNFOLD)
        return;
    if (node->operation == OP_MAX_POOL)
        step->locate = onednn_pooling(node, input, source, step->layout, true);
    step->operation = onednn_pooling_backward(node, input, source, step->layout,
                                              step->locate ? step->locate : forward->operation);
}

/* Nodes come in the order of the backward pass. */
static void compile_step(Reverse *reverse, const Graph *graph, size_t position)
{
    const struct node *node = graph_node(graph, position);
    struct reverse_step *step = &reverse->steps[position];
    struct reverse_step *input = &reverse->steps[node->input];
    compile_operation(reverse, graph, position);
    if (node->residual) /* no later node reads it, so its derivative starts as this one */
        reverse->steps[node->residual].buffer = step->buffer;
    if (input->buffer == UNASSIGNED)
        input->buffer = free_buffer(reverse, position);
    else
        step->accumulate = onednn_accumulate(input->layout);
    reverse->buffer_count = MAX(reverse->buffer_count, input->buffer + 1);

    const dnnl_primitive_t operations[] = {step->operation, step->accumulate, step->locate};
    for (size_t i = 0; i < G_N_ELEMENTS(operations); i++)
        reverse->scratch_bytes = MAX(reverse->scratch_bytes, onednn_scratch_bytes(operations[i]));
}

Reverse *reverse_compile(const Network *network, const Graph *graph)
{
    size_t last = graph_last(graph);
    Reverse *reverse = g_new0(Reverse, 1);
    reverse->network = network;
    reverse->steps = g_new0(struct reverse_step, last + 1);
    for (size_t i = 0; i <= last; i++) {
        reverse->steps[i].layout =
            layout_of_map(network->steps[i].shape, network_type(network), dnnl_nhwc);
        reverse->buffer_bytes = MAX(reverse->buffer_bytes, layout_bytes(reverse->steps[i].layout));
    }
    int threads = onednn_set_threads(1);
    reverse->from_floats = onednn_reorder(network->steps[last].layout, reverse->steps[last].layout);
    reverse->scratch_bytes =
        MAX(network->scratch_bytes, onednn_scratch_bytes(reverse->from_floats));
    reverse->steps[last].buffer = free_buffer(reverse, last);
    for (size_t i = last; i > 0; i--)
        compile_step(reverse, graph, i);
    onednn_set_threads(threads);
    return reverse;
}

void reverse_reload(Reverse *reverse, const Graph *graph)
{
    int threads = onednn_set_threads(1);
    for (size_t i = 0; i <= graph_last(graph); i++)
        if (graph_node(graph, i)->operation == OP_CONVOLUTION)
            load_weights(reverse, graph, i);
    onednn_set_threads(threads);
}

void reverse_free(Reverse *reverse)
{
    if (!reverse)
        return;
    for (size_t i = 0; i < reverse->network->step_count; i++) {
        struct reverse_step *step = &reverse->steps[i];
        dnnl_primitive_destroy(step->operation);
        dnnl_primitive_destroy(step->accumulate);
        dnnl_primitive_destroy(step->locate);
        dnnl_memory_destroy(step->weights);
        sparse_free(step->sparse);
        layout_free(step->layout);
    }
    dnnl_primitive_destroy(reverse->from_floats);
    g_free(reverse->steps);
    g_free(reverse);
}

Tape *tape_new(const Reverse *reverse)
{
    const Network *network = reverse->network;
    Tape *tape = g_new(Tape, 1);
    *tape = (Tape){reverse, session_new(network, true, reverse->scratch_bytes),
                   g_ptr_array_new_with_free_func(g_free),
                   g_new0(struct tape_step, network->step_count)};
    for (size_t i = 0; i < reverse->buffer_count; i++)
        g_ptr_array_add(tape->buffers, aligned_new(reverse->buffer_bytes));
    for (size_t i = 0; i < network->step_count; i++) {
        const struct reverse_step *step = &reverse->steps[i];
        struct tape_step *own = &tape->steps[i];
        own->values = tape->buffers->pdata[step->buffer];
        own->derivative = memory_new(step->layout, own->values);
        own->spare = memory_new(step->layout, tape->buffers->pdata[UNASSIGNED]);
        if (step->locate)
            own->places = memory_new(onednn_layout(step->locate, dnnl_query_workspace_md),
                                     DNNL_MEMORY_ALLOCATE);
    }
    return tape;
}

void tape_free(Tape *tape)
{
    if (!tape)
        return;
    for (size_t i = 0; i < tape->reverse->network->step_count; i++) {
        dnnl_memory_destroy(tape->steps[i].derivative);
        dnnl_memory_destroy(tape->steps[i].spare);
        dnnl_memory_destroy(tape->steps[i].places);
    }
    network_session_free(tape->session);
    g_ptr_array_unref(tape->buffers);
    g_free(tape->steps);
    g_free(tape);
}

NetworkSession *tape_session(Tape *tape)
{
    return tape->session;
}

/* A float of either width is above zero just when its bits are, as a signed integer. */
#define ZERO_WHERE_OFF(type, derivatives, results, bytes)                                          \
    for (size_t i = 0; i < (bytes) / sizeof(type); i++)                                            \
    ((type *)(derivatives))[i] &= ((const type *)(results))[i] > 0 ? -1 : 0

static void undo_relu(enum precision precision, void *restrict derivatives,
                      const void *restrict results, size_t bytes)
{
    if (precision == PRECISION_BF16)
        ZERO_WHERE_OFF(int16_t, derivatives, results, bytes);
    else
        ZERO_WHERE_OFF(int32_t, derivatives, results, bytes);
}

static void run_hook(Tape *tape, const struct hook *hook)
{
    NetworkSession *session = tape->session;
    const struct step *step = &session->network->steps[hook->node];
    Memory *floats = session->steps[hook->node].float_result;
    session_convert(session, step->to_floats, tape->steps[hook->node].derivative, floats);
    hook->apply(hook->context, session->floats, step->shape);
    session_convert(session, step->from_floats, floats, tape->steps[hook->node].derivative);
}

static void run_step(Tape *tape, size_t position, const struct watch *watch)
{
    NetworkSession *session = tape->session;
    const struct reverse_step *step = &tape->reverse->steps[position];
    const struct session_step *forward = &session->steps[position];
    const struct tape_step *own = &tape->steps[position];
    size_t input_position = session->network->steps[position].input;
    const struct tape_step *input = &tape->steps[input_position];
    enum operation kind = session->network->steps[position].kind;
    for (size_t h = 0; h < watch->hook_count; h++)
        if (watch->hooks[h].node == position)
            run_hook(tape, &watch->hooks[h]);
    if (session->network->steps[position].relu)
        undo_relu(session->network->precision, own->values,
                  forward->hooked ? forward->unhooked_values : forward->values,
                  layout_bytes(step->layout));
    if (watch->convolution && kind == OP_CONVOLUTION)
        watch->convolution(watch->context, position, session->steps[input_position].values,
                           own->values);
    if (kind == OP_UNFOLD) { /* the only reader of its input */
        step_unfold(session->network, position, input->values, own->values, BACKWARD);
        return;
    }
    if (step->sparse) {
        sparse_run(step->sparse, own->values, step->accumulate ? input->values : NULL,
                   input->values);
        return;
    }
    if (step->locate)
        ONEDNN_RUN(step->locate, session->stream,
                   {DNNL_ARG_SRC, session->steps[input_position].result},
                   {DNNL_ARG_DST, own->spare}, {DNNL_ARG_WORKSPACE, own->places},
                   {DNNL_ARG_SCRATCHPAD, session->scratch});
    ONEDNN_RUN(step->operation, session->stream, {DNNL_ARG_DIFF_DST, own->derivative},
               {DNNL_ARG_DIFF_SRC, step->accumulate ? input->spare : input->derivative},
               {DNNL_ARG_WEIGHTS, step->weights}, {DNNL_ARG_WORKSPACE, own->places},
               {DNNL_ARG_SCRATCHPAD, session->scratch});
    if (step->accumulate)
        session_convert(session, step->accumulate, input->spare, input->derivative);
}

float *tape_backward(Tape *tape, const float *d_output, const struct watch *watch)
{
    NetworkSession *session = tape->session;
    const Network *network = session->network;
    size_t last = network->step_count - 1;
    int threads = onednn_set_threads(1);
    g_autoptr(Memory) given = memory_new(network->steps[last].layout, (void *)d_output);
    session_convert(session, tape->reverse->from_floats, given, tape->steps[last].derivative);
    for (size_t i = last; i > 0; i--)
        run_step(tape, i, watch ? watch : &(struct watch){0});
    session_convert(session, network->steps[0].to_floats, tape->steps[0].derivative,
                    session->steps[0].float_result);
    onednn_set_threads(threads);
    return session->floats;
}
