/* The insides of a network and its sessions, for the files of this folder only. */
#pragma once

#include "model/network/direct.h"
#include "model/network/network.h"
#include "model/network/onednn.h"
#include "model/network/sparse.h"
#include "model/network/winograd.h"

struct step {
    enum operation kind;
    size_t input, residual;
    struct shape shape;
    Layout *layout;
    size_t buffer;
    dnnl_primitive_t operation;
    Memory *weights, *bias;
    /* One of these may run in their place. */
    SparseConvolution *sparse;
    DirectConvolution *direct;
    Winograd *winograd;
    bool relu, in_bytes;
    /* The float form in which the caller sees this result: the input and named results only. */
    char *name;
    Layout *float_layout;
    dnnl_primitive_t to_floats, from_floats;
};

struct network {
    enum precision precision;
    size_t step_count;
    struct step *steps; /* one for each node */
    size_t buffer_count;
    size_t *buffer_bytes;
    size_t scratch_bytes, float_count;
};

static inline dnnl_data_type_t network_type(const Network *network)
{
    return network->precision == PRECISION_BF16 ? dnnl_bf16 : dnnl_f32;
}

/* Copies each pixel of an unfolding's result from its place in the input, or back to it. */
void step_unfold(const Network *network, size_t position, void *input, void *result,
                 enum direction direction);

struct session_step {
    void *values;
    Memory *result, *float_result;
    /* Only in a session that keeps results: a copy from before a hook changed them. */
    void *unhooked_values;
    bool hooked;
    bool is_rectified; /* by a ReLU, and no hook since, so that nothing is negative */
};

struct network_session {
    const Network *network;
    bool keeps_results; /* each in a buffer of its own, for a backward pass */
    Stream *stream;
    GPtrArray *buffers;
    float *floats;
    void *scratch_values;
    Memory *scratch;
    struct session_step *steps;
};

NetworkSession *session_new(const Network *network, bool keeps_results, size_t scratch_bytes);

/* Runs an operation that has one source and no weights. */
void session_convert(NetworkSession *session, const_dnnl_primitive_t operation, Memory *from,
                     Memory *to);
