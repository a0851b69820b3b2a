/* Failures travel as GError: a function returns false or NULL and says why. Inner code names the
 * offending value; the command or the request handler reports it once. Small allocations abort
 * when memory runs out, and those whose size a client chooses fail with ERROR_NO_MEMORY. */
#pragma once

#include <glib.h>
#include <stdbool.h>

enum error_code {
    ERROR_INVALID, /* a file, setting or argument that cannot be used */
    ERROR_NO_MEMORY,
    ERROR_IMAGE_EMPTY,
    ERROR_IMAGE_UNSUPPORTED,
    ERROR_IMAGE_TRUNCATED,
    ERROR_IMAGE_CORRUPT,
    ERROR_IMAGE_TOO_LARGE,
    ERROR_TOO_MANY_IMAGES,
    ERROR_CLASSIFIER_FAILED,
};

#define PURIFYD_ERROR g_quark_from_static_string("purifyd")

/* Both set *error from a printf format and yield false. */
#define FAIL_AS(error, code, ...) (g_set_error(error, PURIFYD_ERROR, code, __VA_ARGS__), false)
#define FAIL(error, ...) FAIL_AS(error, ERROR_INVALID, __VA_ARGS__)

/* For functions that return a pointer. */
#define FAIL_NULL(error, ...) (g_set_error(error, PURIFYD_ERROR, ERROR_INVALID, __VA_ARGS__), NULL)

/* The stable name that JSON answers carry in "code". */
const char *error_code_name(const GError *error);
