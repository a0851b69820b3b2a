#include "daemon/connections.h"

#include "model/base/clock.h"

#include <math.h>
#include <poll.h>
#include <pthread.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#define SLOW_UPLOAD_MS 5000
#define FIRST_HEAD_MS 1000 /* a client that has just connected is about to ask */

struct connection {
    GList link;
    Connections *owner;
    int socket;
    bool is_cut, had_hung_up;
    enum phase phase;
    double since_ms, deadline_ms;
};

struct connections {
    size_t most;
    Metrics *metrics;
    pthread_mutex_t lock;
    GQueue open; /* in the order in which they entered their phases, without those that are cut */
};

Connections *connections_new(size_t most, Metrics *metrics)
{
    Connections *connections = g_new(Connections, 1);
    *connections = (Connections){most, metrics, PTHREAD_MUTEX_INITIALIZER};
    return connections;
}

void connections_free(Connections *connections)
{
    g_free(connections);
}

/* These three need the lock. */
static void cut(Connection *connection, const char *reason)
{
    shutdown(connection->socket, SHUT_RDWR);
    connection->is_cut = true;
    g_queue_unlink(&connection->owner->open, &connection->link);
    if (reason)
        metrics_count_rejection(connection->owner->metrics, reason);
}

static void begin_phase(Connection *connection, enum phase phase, size_t seconds)
{
    connection->phase = phase;
    connection->had_hung_up = false;
    connection->since_ms = clock_ms();
    connection->deadline_ms =
        phase == PHASE_WORKING ? INFINITY : connection->since_ms + 1000 * (double)seconds;
    g_queue_push_tail_link(&connection->owner->open, &connection->link);
}

/* `phases` has a bit for each. */
static Connection *oldest_in(const Connections *connections, unsigned phases)
{
    for (GList *link = connections->open.head; link; link = link->next)
        if (phases & 1U << ((Connection *)link->data)->phase)
            return link->data;
    return NULL;
}

Connection *connections_add(Connections *connections, int socket, size_t seconds)
{
    Connection *connection = g_new(Connection, 1);
    *connection = (Connection){{connection}, connections, socket};
    pthread_mutex_lock(&connections->lock);
    Connection *oldest = connections->open.length < connections->most
                             ? NULL
                             : oldest_in(connections, ~(1U << PHASE_WORKING));
    if (oldest)
        cut(oldest, "too_many_connections");
    begin_phase(connection, PHASE_NEW, seconds);
    pthread_mutex_unlock(&connections->lock);
    return connection;
}

void connection_remove(Connection *connection)
{
    pthread_mutex_lock(&connection->owner->lock);
    if (!connection->is_cut)
        g_queue_unlink(&connection->owner->open, &connection->link);
    pthread_mutex_unlock(&connection->owner->lock);
    g_free(connection);
}

void connection_enter(Connection *connection, enum phase phase, size_t seconds)
{
    pthread_mutex_lock(&connection->owner->lock);
    if (!connection->is_cut) {
        g_queue_unlink(&connection->owner->open, &connection->link);
        begin_phase(connection, phase, seconds);
    }
    pthread_mutex_unlock(&connection->owner->lock);
}

/* libmicrohttpd 0.9 can miss a client that hangs up in the middle of a request. It takes two looks,
 * since at the first the request may be whole and about to be queued. */
static bool has_left_midway(Connection *connection)
{
    int unread = 0;
    bool seen_before = connection->had_hung_up;
    connection->had_hung_up = connection->phase <= PHASE_UPLOADING &&
                              poll(&(struct pollfd){connection->socket, POLLRDHUP}, 1, 0) > 0 &&
                              ioctl(connection->socket, FIONREAD, &unread) == 0 && unread == 0;
    return seen_before && connection->had_hung_up;
}

void connections_cut_overdue(Connections *connections)
{
    pthread_mutex_lock(&connections->lock);
    double now = clock_ms();
    for (GList *link = connections->open.head; link;) {
        Connection *connection = link->data;
        link = link->next;
        if (now > connection->deadline_ms) /* an idle connection's end is no rejection */
            cut(connection, connection->phase <= PHASE_BETWEEN ? NULL : "too_slow");
        else if (has_left_midway(connection))
            cut(connection, connection->phase <= PHASE_BETWEEN ? NULL : "client_gone");
    }
    pthread_mutex_unlock(&connections->lock);
}

void connections_cut_slowest_upload(Connections *connections)
{
    pthread_mutex_lock(&connections->lock);
    Connection *oldest = oldest_in(connections, 1U << PHASE_UPLOADING);
    if (oldest && clock_ms() - oldest->since_ms > SLOW_UPLOAD_MS)
        cut(oldest, "too_slow");
    pthread_mutex_unlock(&connections->lock);
}

size_t connections_count(Connections *connections)
{
    pthread_mutex_lock(&connections->lock);
    size_t count = connections->open.length;
    pthread_mutex_unlock(&connections->lock);
    return count;
}

bool connections_are_busy(Connections *connections, bool patient)
{
    pthread_mutex_lock(&connections->lock);
    bool busy = false;
    for (GList *link = connections->open.head; link && !busy; link = link->next) {
        const Connection *connection = link->data;
        bool recent = clock_ms() - connection->since_ms < FIRST_HEAD_MS;
        if (connection->phase == PHASE_NEW)
            busy = patient && recent;
        else if (connection->phase == PHASE_ANSWERING)
            busy = patient || recent;
        else
            busy = connection->phase == PHASE_WORKING ||
                   (patient && connection->phase == PHASE_UPLOADING);
    }
    pthread_mutex_unlock(&connections->lock);
    return busy;
}
