/* Splits a multipart body in place. libmicrohttpd's own parser copies every part, and fails on
 * forms that real clients send: a parameter after the boundary, or text after the last part. */
#pragma once

#include "model/base/error.h"

#include <stdint.h>

enum {
    MAX_PARTS = 512
};

struct part {
    const uint8_t *headers, *data;
    size_t size; /* of the data */
};

/* A parameter of its Content-Disposition, such as its name, or NULL. Free with g_free. */
char *part_parameter(const struct part *part, const char *parameter);

bool multipart_split(const char *content_type, const uint8_t *body, size_t size,
                     struct part parts[MAX_PARTS], size_t *count, GError **error);
