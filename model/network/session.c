#include "model/base/memory.h"
#include "model/network/compiled.h"
#include "model/network/pool.h"

NetworkSession *session_new(const Network *network, bool keeps_results, size_t scratch_bytes)
{
    NetworkSession *session = g_new(NetworkSession, 1);
    *session = (NetworkSession){.network = network,
                                .keeps_results = keeps_results,
                                .stream = stream_new(),
                                .buffers = g_ptr_array_new_with_free_func(g_free),
                                .floats = floats_new(network->float_count),
                                .scratch_values = aligned_new(scratch_bytes),
                                .steps = g_new0(struct session_step, network->step_count)};
    session->scratch = memory_of_bytes(scratch_bytes, session->scratch_values);
    for (size_t i = 0; i < (keeps_results ? network->step_count : network->buffer_count); i++)
        g_ptr_array_add(session->buffers,
                        aligned_new_huge(keeps_results ? layout_bytes(network->steps[i].layout)
                                                       : network->buffer_bytes[i]));
    for (size_t i = 0; i < network->step_count; i++) {
        const struct step *step = &network->steps[i];
        struct session_step *own = &session->steps[i];
        own->values = session->buffers->pdata[keeps_results ? i : step->buffer];
        own->result = memory_new(step->layout, own->values);
        if (step->float_layout)
            own->float_result = memory_new(step->float_layout, session->floats);
    }
    return session;
}

NetworkSession *network_session_new(const Network *network)
{
    return session_new(network, false, network->scratch_bytes);
}

void network_session_free(NetworkSession *session)
{
    if (!session)
        return;
    for (size_t i = 0; i < session->network->step_count; i++) {
        dnnl_memory_destroy(session->steps[i].result);
        dnnl_memory_destroy(session->steps[i].float_result);
        g_free(session->steps[i].unhooked_values);
    }
    dnnl_memory_destroy(session->scratch);
    dnnl_stream_destroy(session->stream);
    g_ptr_array_unref(session->buffers);
    g_free(session->steps);
    g_free(session->scratch_values);
    g_free(session->floats);
    g_free(session);
}

float *network_input(NetworkSession *session)
{
    return session->floats;
}

void session_convert(NetworkSession *session, const_dnnl_primitive_t operation, Memory *from,
                     Memory *to)
{
    ONEDNN_RUN(operation, session->stream, {DNNL_ARG_SRC, from}, {DNNL_ARG_DST, to},
               {DNNL_ARG_SCRATCHPAD, session->scratch});
}

void hook_copy_features(void *context, float *features, struct shape shape)
{
    memcpy(context, features, shape_elements(shape) * sizeof *features);
}

static void run_hook(NetworkSession *session, const struct hook *hook)
{
    const struct step *step = &session->network->steps[hook->node];
    struct session_step *own = &session->steps[hook->node];
    if (session->keeps_results && !own->hooked) {
        if (!own->unhooked_values)
            own->unhooked_values = aligned_new(layout_bytes(step->layout));
        memcpy(own->unhooked_values, own->values, layout_bytes(step->layout));
        own->hooked = true;
    }
    session_convert(session, step->to_floats, own->result, own->float_result);
    hook->apply(hook->context, session->floats, step->shape);
    session_convert(session, step->from_floats, own->float_result, own->result);
    own->is_rectified = false;
}

void step_unfold(const Network *network, size_t position, void *input, void *result,
                 enum direction direction)
{
    const struct step *step = &network->steps[position];
    size_t input_width = network->steps[step->input].shape.width;
    size_t pixel = layout_bytes(step->layout) / step->shape.height / step->shape.width;
    if (direction == BACKWARD && (step->shape.height % 2 || step->shape.width % 2))
        memset(input, 0, layout_bytes(network->steps[step->input].layout));
    for (size_t y = 0; y < step->shape.height; y++) {
        for (size_t x = 0; x < step->shape.width; x += 2) {
            char *folded = (char *)input + ((y / 2 * input_width + x / 2) * 4 + y % 2 * 2) * pixel;
            char *unfolded = (char *)result + (y * step->shape.width + x) * pixel;
            memcpy(direction == FORWARD ? unfolded : folded,
                   direction == FORWARD ? folded : unfolded, MIN(step->shape.width - x, 2) * pixel);
        }
    }
}

static void run_step(NetworkSession *session, size_t position)
{
    const struct step *step = &session->network->steps[position];
    const struct session_step *input = &session->steps[step->input];
    const struct session_step *own = &session->steps[position];
    const void *residual = step->residual ? session->steps[step->residual].values : NULL;
    if (step->kind == OP_UNFOLD) {
        step_unfold(session->network, position, input->values, own->values, FORWARD);
        return;
    }
    if (step->sparse) {
        (input->is_rectified ? sparse_run : sparse_run_signed)(step->sparse, input->values,
                                                               residual, own->values);
        return;
    }
    if (step->direct) {
        direct_run(step->direct, input->values, residual, own->values);
        return;
    }
    if (step->winograd) {
        winograd_run(step->winograd, input->values, residual, own->values);
        return;
    }
    if (step->kind == OP_MAX_POOL && network_type(session->network) == dnnl_f32) {
        pool_run((struct pooling){session->network->steps[step->input].shape, step->shape,
                                  input->values, own->values});
        return;
    }
    if (residual && residual != own->values)
        memcpy(own->values, residual, layout_bytes(step->layout));
    ONEDNN_RUN(step->operation, session->stream, {DNNL_ARG_SRC, input->result},
               {DNNL_ARG_DST, own->result}, {DNNL_ARG_SCRATCHPAD, session->scratch},
               {DNNL_ARG_WEIGHTS, step->weights}, {DNNL_ARG_BIAS, step->bias});
}

const float *network_run(NetworkSession *session, const struct hook *hooks, size_t hook_count)
{
    const Network *network = session->network;
    struct session_step *own = session->steps;
    int threads = onednn_set_threads(1);
    session_convert(session, network->steps[0].from_floats, own[0].float_result, own[0].result);
    bool ended = false;
    for (size_t i = 1; i < network->step_count && !ended; i++) {
        run_step(session, i);
        own[i].hooked = false;
        const struct step *step = &network->steps[i];
        own[i].is_rectified =
            step->kind == OP_CONVOLUTION ? step->relu : own[step->input].is_rectified;
        for (size_t h = 0; h < hook_count; h++) {
            if (hooks[h].node == i) {
                run_hook(session, &hooks[h]);
                ended |= hooks[h].ends_run;
            }
        }
    }
    onednn_set_threads(threads);
    return ended ? NULL : own[network->step_count - 1].values;
}
