/* libmicrohttpd and the workers, on their own threads. */
#pragma once

#include "daemon/runtime.h"

typedef struct http_server HttpServer;

/* The runtime's listener must be open. The caller must keep GLib's default main loop running. */
HttpServer *http_start(Runtime *runtime, GError **error);

/* Connections that are open, or that the kernel has accepted for us, are still served. */
void http_stop_accepting(HttpServer *server);

/* After that: answers what the workers have, closes every connection, and frees the server. */
void http_stop(HttpServer *server);
