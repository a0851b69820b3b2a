/* The listening socket. An address is HOST:PORT, with an IPv6 host in brackets, or unix:PATH. */
#pragma once

#include "model/base/error.h"

#include <sys/socket.h>

typedef struct listener {
    int socket; /* -1 until it is open */
    struct sockaddr_storage address;
    socklen_t address_size;
    bool inherited; /* from systemd, which keeps it for the next start */
} Listener;

/* Checks the form only. */
bool listener_check(const char *address, GError **error);

/* Takes the socket that systemd passed in, if there is one, and otherwise looks `address` up. */
bool listener_find(Listener *listener, const char *address, GError **error);

/* Port 0 takes any free one. */
bool listener_open(Listener *listener, GError **error);

/* Unless it is inherited, new clients are refused from now on. */
void listener_refuse(Listener *listener);

void listener_clear(Listener *listener);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Listener, listener_clear)

/* Whether other machines can reach it. */
bool listener_is_public(const Listener *listener);

/* As the config would spell it. Free with g_free. */
char *listener_name(const Listener *listener);

/* The host alone, in numbers, or "unix". */
char *address_host(const struct sockaddr *address);
