/* The files of web/, compiled in. */
#pragma once

#include "daemon/reply.h"

/* Nothing but our own files may run or load, and no other site may frame the page. */
#define CONTENT_SECURITY_POLICY                                                                    \
    "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; "                \
    "img-src data: blob:; frame-ancestors 'none'; form-action 'none'; base-uri 'none'"

/* `path` is one of their routes. */
struct reply asset_reply(const char *path);
