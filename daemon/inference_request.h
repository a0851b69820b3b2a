/* A request in the Open Inference Protocol (KServe v2), with its binary tensor extension. */
#pragma once

#include "daemon/task.h"
#include "daemon/upload.h"

#define JSON_LENGTH_HEADER "Inference-Header-Content-Length"

enum output {
    OUTPUT_INDEX,
    OUTPUT_LABEL,
    OUTPUT_PROBABILITY, /* from here on, not with label_only */
    OUTPUT_DIAGNOSTICS,
    OUTPUT_COUNT,
};

extern const char *const output_names[OUTPUT_COUNT];

static inline size_t outputs_offered(bool label_only)
{
    return label_only ? OUTPUT_PROBABILITY : OUTPUT_COUNT;
}

struct inference {
    char *id; /* or NULL */
    char *parameters[QUERY_KEYS];
    size_t output_count;
    struct wanted_output {
        enum output output;
        bool binary;
    } outputs[OUTPUT_COUNT];
};

/* `json_length` is that header, or NULL. The request's `defense` and `top` parameters are added to
 * `query`, and live as long as the inference. */
bool inference_read(struct inference *inference, Upload *upload, GBytes *body,
                    const char *json_length, bool label_only, struct query *query, GError **error);
void inference_clear(struct inference *inference);
