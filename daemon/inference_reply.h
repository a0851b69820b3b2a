/* Answers in the Open Inference Protocol. */
#pragma once

#include "daemon/inference_request.h"

#define MODEL_VERSION "1" /* the only one that a model has */

struct reply inference_describe_server(void);
struct reply inference_describe_model(const char *name, bool label_only);

/* An item that failed has the index -1, no label, and its error as its diagnostics. */
struct reply inference_reply(const struct inference *inference, const Upload *upload,
                             const char *model);
