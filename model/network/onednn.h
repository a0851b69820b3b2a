/* One interface over oneDNN's versions 2 and 3, which describe memory and operations differently.
 * Shapes are checked before they get here, so a failure is our mistake, or no memory, and aborts.
 */
#pragma once

#include "model/network/graph.h"

#include <dnnl.h>

#if DNNL_VERSION_MAJOR < 3
typedef dnnl_memory_desc_t Layout;
#else
typedef struct dnnl_memory_desc Layout;
#endif
typedef struct dnnl_primitive_attr Attributes;
typedef struct dnnl_memory Memory;
typedef struct dnnl_stream Stream;

void layout_free(Layout *layout);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Layout, layout_free)
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Memory, dnnl_memory_destroy)
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Stream, dnnl_stream_destroy)

bool onednn_has_bf16(void);
bool onednn_has_amx(void);

/* Holds the calling thread's later work to one core, until restored with the returned count.
 * Operations fix their thread count when they are made, so it applies to making them too. */
int onednn_set_threads(int threads);

Layout *layout_new(int rank, const dnnl_dim_t *sizes, dnnl_data_type_t type, dnnl_format_tag_t tag);

/* One image's feature map. */
Layout *layout_of_map(struct shape shape, dnnl_data_type_t type, dnnl_format_tag_t tag);
Layout *layout_of_weights(const struct node *node, struct shape input, dnnl_data_type_t type,
                          dnnl_format_tag_t tag);
Layout *layout_of_floats(size_t count);

static inline size_t layout_bytes(const Layout *layout)
{
    return dnnl_memory_desc_get_size(layout);
}

/* `data` is the caller's buffer, or DNNL_MEMORY_ALLOCATE. */
Memory *memory_new(const Layout *layout, void *data);
Memory *memory_of_bytes(size_t bytes, void *data);

/* Copies in `values`, which have the layout `plain`. */
void memory_fill(Memory *memory, float *values, const Layout *plain);

Stream *stream_new(void);

/* Operations take their scratch space as an argument, so many threads can run one at once. */
dnnl_primitive_t onednn_reorder(const Layout *from, const Layout *to);
dnnl_primitive_t onednn_accumulate(const Layout *layout); /* result += source */
dnnl_primitive_t onednn_convolution(const struct node *node, const Layout *source,
                                    const Layout *weights, const Layout *bias,
                                    const Layout *result);
/* With `locating`, it also fills the workspace that a max-pool's backward pass reads. */
dnnl_primitive_t onednn_pooling(const struct node *node, struct shape input, const Layout *source,
                                const Layout *result, bool locating);

/* From the result's derivative to the source's. */
dnnl_primitive_t onednn_convolution_backward(const struct node *node, const Layout *source,
                                             const Layout *weights, const Layout *result,
                                             const_dnnl_primitive_t forward);
dnnl_primitive_t onednn_pooling_backward(const struct node *node, struct shape input,
                                         const Layout *source, const Layout *result,
                                         const_dnnl_primitive_t forward);

/* The layout that an operation chose for dnnl_query_weights_md, dnnl_query_workspace_md, ... */
const Layout *onednn_layout(const_dnnl_primitive_t primitive, dnnl_query_t what);

/* `primitive` may be NULL. */
size_t onednn_scratch_bytes(const_dnnl_primitive_t primitive);

/* Arguments whose memory is NULL are left out. */
void onednn_run(const_dnnl_primitive_t primitive, Stream *stream, const dnnl_exec_arg_t *arguments,
                size_t count);

#define ONEDNN_RUN(primitive, stream, ...)                                                         \
    onednn_run(primitive, stream, (const dnnl_exec_arg_t[]){__VA_ARGS__},                          \
               sizeof((const dnnl_exec_arg_t[]){__VA_ARGS__}) / sizeof(dnnl_exec_arg_t))
