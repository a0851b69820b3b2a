#include "model/network/onednn.h"

#include <dnnl_debug.h>
#include <omp.h>
#include <pthread.h>

G_DEFINE_AUTOPTR_CLEANUP_FUNC(Attributes, dnnl_primitive_attr_destroy)

#define CHECK(call) check(call, #call)

static void check(dnnl_status_t status, const char *call)
{
    if (status != dnnl_success)
        g_error("%s: %s", call, dnnl_status2str(status));
}

static dnnl_engine_t shared_engine;

static void create_engine(void)
{
    CHECK(dnnl_engine_create(&shared_engine, dnnl_cpu, 0));
}

static dnnl_engine_t engine(void)
{
    static pthread_once_t created = PTHREAD_ONCE_INIT;
    pthread_once(&created, create_engine);
    return shared_engine;
}

static bool has_instructions(unsigned needed)
{
    return (dnnl_get_effective_cpu_isa() & needed) == needed;
}

bool onednn_has_bf16(void)
{
    return has_instructions(dnnl_cpu_isa_avx512_core_bf16);
}

bool onednn_has_amx(void)
{
    return has_instructions(dnnl_cpu_isa_avx512_core_amx);
}

int onednn_set_threads(int threads)
{
    int before = omp_get_max_threads();
    omp_set_num_threads(threads);
    return before;
}

Layout *layout_new(int rank, const dnnl_dim_t *sizes, dnnl_data_type_t type, dnnl_format_tag_t tag)
{
    dnnl_dims_t dims = {0};
    memcpy(dims, sizes, (size_t)rank * sizeof *sizes);
#if DNNL_VERSION_MAJOR < 3
    Layout *layout = g_new(Layout, 1);
    CHECK(dnnl_memory_desc_init_by_tag(layout, rank, dims, type, tag));
#else
    Layout *layout = NULL;
    CHECK(dnnl_memory_desc_create_with_tag(&layout, rank, dims, type, tag));
#endif
    return layout;
}

void layout_free(Layout *layout)
{
#if DNNL_VERSION_MAJOR < 3
    g_free(layout);
#else
    dnnl_memory_desc_destroy(layout);
#endif
}

Layout *layout_of_map(struct shape shape, dnnl_data_type_t type, dnnl_format_tag_t tag)
{
    const dnnl_dim_t sizes[] = {1, (dnnl_dim_t)shape.channels, (dnnl_dim_t)shape.height,
                                (dnnl_dim_t)shape.width};
    return layout_new(4, sizes, type, tag);
}

Layout *layout_of_weights(const struct node *node, struct shape input, dnnl_data_type_t type,
                          dnnl_format_tag_t tag)
{
    const dnnl_dim_t sizes[] = {(dnnl_dim_t)node->shape.channels, (dnnl_dim_t)input.channels,
                                (dnnl_dim_t)node->kernel, (dnnl_dim_t)node->kernel};
    return layout_new(4, sizes, type, tag);
}

Layout *layout_of_floats(size_t count)
{
    return layout_new(1, &(dnnl_dim_t){(dnnl_dim_t)count}, dnnl_f32, dnnl_a);
}

Memory *memory_new(const Layout *layout, void *data)
{
    Memory *memory = NULL;
    CHECK(dnnl_memory_create(&memory, layout, engine(), data));
    return memory;
}

Memory *memory_of_bytes(size_t bytes, void *data)
{
    g_autoptr(Layout) layout = layout_new(1, &(dnnl_dim_t){MAX(bytes, 1)}, dnnl_u8, dnnl_a);
    return memory_new(layout, data);
}

void memory_fill(Memory *memory, float *values, const Layout *plain)
{
    const Layout *wanted = NULL;
    CHECK(dnnl_memory_get_memory_desc(memory, &wanted));
    dnnl_primitive_t reorder = onednn_reorder(plain, wanted);
    g_autoptr(Stream) stream = stream_new();
    g_autoptr(Memory) source = memory_new(plain, values);
    g_autoptr(Memory) scratch =
        memory_of_bytes(onednn_scratch_bytes(reorder), DNNL_MEMORY_ALLOCATE);
    ONEDNN_RUN(reorder, stream, {DNNL_ARG_SRC, source}, {DNNL_ARG_DST, memory},
               {DNNL_ARG_SCRATCHPAD, scratch});
    dnnl_primitive_destroy(reorder);
}

Stream *stream_new(void)
{
    Stream *stream = NULL;
    CHECK(dnnl_stream_create(&stream, engine(), dnnl_stream_default_flags));
    return stream;
}

static Attributes *attributes_new(bool add_residual, bool relu)
{
    dnnl_post_ops_t after = NULL;
    CHECK(dnnl_post_ops_create(&after));
#if DNNL_VERSION_MAJOR < 3
    if (add_residual)
        CHECK(dnnl_post_ops_append_sum(after, 1));
    if (relu)
        CHECK(dnnl_post_ops_append_eltwise(after, 1, dnnl_eltwise_relu, 0, 0));
#else
    if (add_residual)
        CHECK(dnnl_post_ops_append_sum(after, 1, 0, dnnl_data_type_undef));
    if (relu)
        CHECK(dnnl_post_ops_append_eltwise(after, dnnl_eltwise_relu, 0, 0));
#endif
    Attributes *attributes = NULL;
    CHECK(dnnl_primitive_attr_create(&attributes));
    CHECK(dnnl_primitive_attr_set_scratchpad_mode(attributes, dnnl_scratchpad_mode_user));
    CHECK(dnnl_primitive_attr_set_post_ops(attributes, after));
    dnnl_post_ops_destroy(after);
    return attributes;
}

static dnnl_primitive_t compile(dnnl_primitive_desc_t plan)
{
    dnnl_primitive_t primitive = NULL;
    CHECK(dnnl_primitive_create(&primitive, plan));
    dnnl_primitive_desc_destroy(plan);
    return primitive;
}

static const_dnnl_primitive_desc_t plan_of(const_dnnl_primitive_t primitive)
{
    const_dnnl_primitive_desc_t plan = NULL;
    CHECK(dnnl_primitive_get_primitive_desc(primitive, &plan));
    return plan;
}

static dnnl_primitive_t reorder_new(const Layout *from, const Layout *to, bool add)
{
    g_autoptr(Attributes) attributes = attributes_new(add, false);
    dnnl_primitive_desc_t plan = NULL;
    CHECK(dnnl_reorder_primitive_desc_create(&plan, from, engine(), to, engine(), attributes));
    return compile(plan);
}

dnnl_primitive_t onednn_reorder(const Layout *from, const Layout *to)
{
    return reorder_new(from, to, false);
}

dnnl_primitive_t onednn_accumulate(const Layout *layout)
{
    return reorder_new(layout, layout, true);
}

struct window {
    dnnl_dims_t size, stride, padding;
};

static struct window window_of(const struct node *node)
{
    dnnl_dim_t kernel = (dnnl_dim_t)node->kernel;
    dnnl_dim_t stride = (dnnl_dim_t)node->stride;
    return (struct window){{kernel, kernel}, {stride, stride}, {kernel / 2, kernel / 2}};
}

dnnl_primitive_t onednn_convolution(const struct node *node, const Layout *source,
                                    const Layout *weights, const Layout *bias, const Layout *result)
{
    g_autoptr(Attributes) attributes = attributes_new(node->residual != 0, node->relu);
    struct window window = window_of(node);
    dnnl_primitive_desc_t plan = NULL;
#if DNNL_VERSION_MAJOR < 3
    dnnl_convolution_desc_t operation;
    CHECK(dnnl_convolution_forward_desc_init(&operation, dnnl_forward_inference,
                                             dnnl_convolution_direct, source, weights, bias, result,
                                             window.stride, window.padding, window.padding));
    CHECK(dnnl_primitive_desc_create(&plan, &operation, attributes, engine(), NULL));
#else
    CHECK(dnnl_convolution_forward_primitive_desc_create(
        &plan, engine(), dnnl_forward_inference, dnnl_convolution_direct, source, weights, bias,
        result, window.stride, NULL, window.padding, window.padding, attributes));
#endif
    return compile(plan);
}

dnnl_primitive_t onednn_convolution_backward(const struct node *node, const Layout *source,
                                             const Layout *weights, const Layout *result,
                                             const_dnnl_primitive_t forward)
{
    g_autoptr(Attributes) attributes = attributes_new(false, false);
    struct window window = window_of(node);
    dnnl_primitive_desc_t plan = NULL;
#if DNNL_VERSION_MAJOR < 3
    dnnl_convolution_desc_t operation;
    CHECK(dnnl_convolution_backward_data_desc_init(&operation, dnnl_convolution_direct, source,
                                                   weights, result, window.stride, window.padding,
                                                   window.padding));
    CHECK(dnnl_primitive_desc_create(&plan, &operation, attributes, engine(), plan_of(forward)));
#else
    CHECK(dnnl_convolution_backward_data_primitive_desc_create(
        &plan, engine(), dnnl_convolution_direct, source, weights, result, window.stride, NULL,
        window.padding, window.padding, plan_of(forward), attributes));
#endif
    return compile(plan);
}

static struct window pooling_window(const struct node *node, struct shape input)
{
    if (node->operation == OP_MAX_POOL)
        return window_of(node);
    return (struct window){{(dnnl_dim_t)input.height, (dnnl_dim_t)input.width}, {1, 1}, {0}};
}

static dnnl_alg_kind_t pooling_kind(const struct node *node)
{
    return node->operation == OP_MAX_POOL ? dnnl_pooling_max : dnnl_pooling_avg_exclude_padding;
}

dnnl_primitive_t onednn_pooling(const struct node *node, struct shape input, const Layout *source,
                                const Layout *result, bool locating)
{
    g_autoptr(Attributes) attributes = attributes_new(false, false);
    struct window window = pooling_window(node, input);
    dnnl_prop_kind_t purpose = locating ? dnnl_forward_training : dnnl_forward_inference;
    dnnl_primitive_desc_t plan = NULL;
#if DNNL_VERSION_MAJOR < 3
    dnnl_pooling_desc_t operation;
    CHECK(dnnl_pooling_forward_desc_init(&operation, purpose, pooling_kind(node), source, result,
                                         window.stride, window.size, window.padding,
                                         window.padding));
    CHECK(dnnl_primitive_desc_create(&plan, &operation, attributes, engine(), NULL));
#else
    CHECK(dnnl_pooling_forward_primitive_desc_create(
        &plan, engine(), purpose, pooling_kind(node), source, result, window.stride, window.size,
        (dnnl_dims_t){0}, window.padding, window.padding, attributes));
#endif
    return compile(plan);
}

dnnl_primitive_t onednn_pooling_backward(const struct node *node, struct shape input,
                                         const Layout *source, const Layout *result,
                                         const_dnnl_primitive_t forward)
{
    g_autoptr(Attributes) attributes = attributes_new(false, false);
    struct window window = pooling_window(node, input);
    dnnl_primitive_desc_t plan = NULL;
#if DNNL_VERSION_MAJOR < 3
    dnnl_pooling_desc_t operation;
    CHECK(dnnl_pooling_backward_desc_init(&operation, pooling_kind(node), source, result,
                                          window.stride, window.size, window.padding,
                                          window.padding));
    CHECK(dnnl_primitive_desc_create(&plan, &operation, attributes, engine(), plan_of(forward)));
#else
    CHECK(dnnl_pooling_backward_primitive_desc_create(
        &plan, engine(), pooling_kind(node), source, result, window.stride, window.size,
        (dnnl_dims_t){0}, window.padding, window.padding, plan_of(forward), attributes));
#endif
    return compile(plan);
}

const Layout *onednn_layout(const_dnnl_primitive_t primitive, dnnl_query_t what)
{
    return dnnl_primitive_desc_query_md(plan_of(primitive), what, 0);
}

size_t onednn_scratch_bytes(const_dnnl_primitive_t primitive)
{
    const Layout *layout = primitive ? onednn_layout(primitive, dnnl_query_scratchpad_md) : NULL;
    return layout ? layout_bytes(layout) : 0;
}

void onednn_run(const_dnnl_primitive_t primitive, Stream *stream, const dnnl_exec_arg_t *arguments,
                size_t count)
{
    dnnl_exec_arg_t given[8];
    g_assert(count <= G_N_ELEMENTS(given));
    int given_count = 0;
    for (size_t i = 0; i < count; i++)
        if (arguments[i].memory)
            given[given_count++] = arguments[i];
    CHECK(dnnl_primitive_execute(primitive, stream, given_count, given));
    CHECK(dnnl_stream_wait(stream));
}
