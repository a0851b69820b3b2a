/* The JSON that both the daemon and `purify classify` answer with. docs/api.md describes it. */
#pragma once

#include "defense/verdict.h"

enum {
    DEFAULT_TOP = 5,
    MAX_TOP = 1000,
};

/* Each adds its members to `object`. */
void report_verdict(cJSON *object, const Verdict *verdict, size_t top);
void report_label(cJSON *object, const Verdict *verdict); /* the class, and nothing to climb by */
void report_undefended(cJSON *object, const Verdict *undefended);
void report_images(cJSON *object, const Verdict *verdict);
void report_error(cJSON *object, const char *code, const char *message);
void report_pipeline(cJSON *object, const Pipeline *pipeline);
