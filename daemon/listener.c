#include "daemon/listener.h"

#include <errno.h>
#include <glib-unix.h>
#include <netdb.h>
#include <stdint.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <systemd/sd-daemon.h>
#include <unistd.h>

#define UNIX_PREFIX "unix:"

typedef struct addrinfo Addresses;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Addresses, freeaddrinfo)

enum {
    HOST = 1,
    PORT = 2,
    MAX_UNIX_PATH = sizeof(struct sockaddr_un) - offsetof(struct sockaddr_un, sun_path) - 1,
};

static char **split_address(const char *address, GError **error)
{
    g_auto(GStrv) parts =
        g_regex_split_simple("^(?|\\[([^\\]]+)\\]|([^:\\s]+)):(\\d+)$", address, G_REGEX_RAW, 0);
    if (g_strv_length(parts) <= PORT ||
        !g_ascii_string_to_unsigned(parts[PORT], 10, 0, UINT16_MAX, NULL, NULL))
        return FAIL_NULL(error,
                         "the listen address must be HOST:PORT, such as 127.0.0.1:8080 or "
                         "[::1]:8080, or unix:/PATH, not '%s'",
                         address);
    return g_steal_pointer(&parts);
}

bool listener_check(const char *address, GError **error)
{
    if (g_str_has_prefix(address, UNIX_PREFIX "/"))
        return strlen(address + strlen(UNIX_PREFIX)) <= MAX_UNIX_PATH ||
               FAIL(error, "a Unix socket's path may have %d bytes", MAX_UNIX_PATH);
    g_auto(GStrv) parts = split_address(address, error);
    return parts;
}

/* NULL for another kind of socket. */
static const char *unix_path(const Listener *listener)
{
    const struct sockaddr_un *address = (const struct sockaddr_un *)&listener->address;
    return address->sun_family == AF_UNIX ? address->sun_path : NULL;
}

static bool read_own_address(Listener *listener)
{
    listener->address_size = sizeof listener->address;
    return getsockname(listener->socket, (struct sockaddr *)&listener->address,
                       &listener->address_size) == 0;
}

static bool look_up(Listener *listener, const char *address, GError **error)
{
    g_auto(GStrv) parts = split_address(address, error);
    if (!parts)
        return false;
    g_autoptr(Addresses) found = NULL;
    int status =
        getaddrinfo(parts[HOST], parts[PORT], &(Addresses){.ai_socktype = SOCK_STREAM}, &found);
    if (status != 0)
        return FAIL(error, "cannot listen on %s: %s", address, gai_strerror(status));
    /* A name such as localhost may have both kinds of address, and every client can use IPv4. */
    const Addresses *chosen = found;
    while (chosen->ai_family != AF_INET && chosen->ai_next)
        chosen = chosen->ai_next;
    listener->address_size = chosen->ai_addrlen;
    memcpy(&listener->address, chosen->ai_addr, chosen->ai_addrlen);
    return true;
}

bool listener_find(Listener *listener, const char *address, GError **error)
{
    *listener = (Listener){.socket = -1};
    int passed = sd_listen_fds(true);
    if (passed > 0) {
        *listener = (Listener){SD_LISTEN_FDS_START, .inherited = true};
        if (passed > 1 || sd_is_socket(listener->socket, AF_UNSPEC, SOCK_STREAM, true) <= 0)
            return FAIL(error, "the socket unit must have one ListenStream, and no Accept=yes");
        read_own_address(listener);
        return g_unix_set_fd_nonblocking(listener->socket, true, error);
    }
    if (!g_str_has_prefix(address, UNIX_PREFIX "/"))
        return look_up(listener, address, error);
    struct sockaddr_un *own = (struct sockaddr_un *)&listener->address;
    own->sun_family = AF_UNIX;
    g_strlcpy(own->sun_path, address + strlen(UNIX_PREFIX), sizeof own->sun_path);
    listener->address_size = sizeof *own;
    return true;
}

/* A daemon that was killed leaves its socket's file behind. */
static void remove_dead_socket(const Listener *listener)
{
    struct stat status;
    if (lstat(unix_path(listener), &status) != 0 || !S_ISSOCK(status.st_mode))
        return;
    int probe = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (probe < 0)
        return;
    if (connect(probe, (const struct sockaddr *)&listener->address, listener->address_size) != 0 &&
        errno == ECONNREFUSED)
        unlink(unix_path(listener));
    close(probe);
}

bool listener_open(Listener *listener, GError **error)
{
    if (listener->inherited)
        return true;
    const char *path = unix_path(listener);
    if (path)
        remove_dead_socket(listener);
    g_autofree char *name = listener_name(listener);
    int own = socket(listener->address.ss_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (own >= 0 && setsockopt(own, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)) == 0 &&
        bind(own, (struct sockaddr *)&listener->address, listener->address_size) == 0 &&
        (!path || chmod(path, 0660) == 0) && listen(own, SOMAXCONN) == 0) {
        listener->socket = own;
        return read_own_address(listener);
    }
    (void)FAIL(error, "cannot listen on %s: %s", name, g_strerror(errno));
    if (own >= 0)
        close(own);
    return false;
}

void listener_refuse(Listener *listener)
{
    if (listener->inherited)
        return;
    if (unix_path(listener)) /* now, since the next daemon may take the name before this one ends */
        unlink(unix_path(listener));
    shutdown(listener->socket, SHUT_RDWR);
}

void listener_clear(Listener *listener)
{
    if (listener->socket >= 0)
        close(listener->socket);
}

bool listener_is_public(const Listener *listener)
{
    g_autofree char *host = address_host((const struct sockaddr *)&listener->address);
    return !unix_path(listener) && !g_str_equal(host, "::1") && !g_str_has_prefix(host, "127.") &&
           !g_str_has_prefix(host, "::ffff:127.");
}

char *address_host(const struct sockaddr *address)
{
    char host[NI_MAXHOST] = "unix";
    if (address && address->sa_family != AF_UNIX)
        getnameinfo(address, sizeof(struct sockaddr_in6), host, sizeof host, NULL, 0,
                    NI_NUMERICHOST);
    return g_strdup(host);
}

char *listener_name(const Listener *listener)
{
    if (unix_path(listener))
        return g_strconcat(UNIX_PREFIX, unix_path(listener), NULL);
    g_autofree char *host = address_host((const struct sockaddr *)&listener->address);
    unsigned port = ntohs(((const struct sockaddr_in *)&listener->address)->sin_port); /* in both */
    return g_strdup_printf(strchr(host, ':') ? "[%s]:%u" : "%s:%u", host, port);
}
