#include "daemon/linger.h"

#include <errno.h>
#include <fcntl.h>
#include <glib-unix.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <sys/socket.h>
#include <unistd.h>

enum {
    LINGER_SECONDS = 10,
    DISCARD_BYTES = 1 << 20,
};

static atomic_int lingering;

/* Called when data arrives, or with no condition when the time is up. */
static gboolean discard(int socket, GIOCondition condition, G_GNUC_UNUSED void *context)
{
    static char bin[DISCARD_BYTES]; /* MSG_TRUNC leaves it untouched */
    ssize_t size = recv(socket, bin, sizeof bin, MSG_DONTWAIT | MSG_TRUNC);
    bool expired = g_get_monotonic_time() >= g_source_get_ready_time(g_main_current_source());
    if (condition && !expired && (size > 0 || (size < 0 && errno == EAGAIN)))
        return G_SOURCE_CONTINUE;
    close(socket);
    lingering--;
    return G_SOURCE_REMOVE;
}

void linger_on(int socket)
{
    int copy = lingering < MAX_LINGERING ? fcntl(socket, F_DUPFD_CLOEXEC, 0) : -1;
    if (copy < 0)
        return;
    lingering++;
    g_autoptr(GSource) source = g_unix_fd_source_new(copy, G_IO_IN);
    g_source_set_callback(source, G_SOURCE_FUNC(discard), NULL, NULL);
    g_source_set_ready_time(source,
                            g_get_monotonic_time() + (gint64)LINGER_SECONDS * G_USEC_PER_SEC);
    g_source_attach(source, NULL);
}
