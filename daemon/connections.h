/* Every open connection, with a deadline for what it is doing. libmicrohttpd knows only silence,
 * which a client can avoid by sending a byte now and then. A connection is cut by shutting its
 * socket down, after which libmicrohttpd closes it. Any thread may call. */
#pragma once

#include "daemon/metrics.h"

enum phase {
    PHASE_NEW,     /* its first request's head has not arrived */
    PHASE_BETWEEN, /* nor has a later one's */
    PHASE_UPLOADING,
    PHASE_WORKING, /* queued, or with a worker; it is never cut */
    PHASE_ANSWERING,
};

typedef struct connections Connections;
typedef struct connection Connection;

Connections *connections_new(size_t most, Metrics *metrics);
void connections_free(Connections *connections);

/* Past the most, it cuts the connection that has waited longest on its client, so that there is
 * always room for a health check. */
Connection *connections_add(Connections *connections, int socket, size_t seconds);

/* Before the socket is closed. */
void connection_remove(Connection *connection);

void connection_enter(Connection *connection, enum phase phase, size_t seconds);

/* To be called several times a second. */
void connections_cut_overdue(Connections *connections);

/* Frees the memory of the upload that began first, if it has had several seconds. */
void connections_cut_slowest_upload(Connections *connections);

size_t connections_count(Connections *connections);

/* Whether a request is being worked on. If `patient`, also whether one is arriving, or leaving. */
bool connections_are_busy(Connections *connections, bool patient);
