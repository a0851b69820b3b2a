#include "daemon/http.h"

#include "daemon/linger.h"
#include "daemon/request.h"

#include <sys/resource.h>

enum {
    CONNECTION_BUFFER_BYTES = 1 << 17,
    CLOSING_CONNECTIONS = 64, /* that are cut, and that libmicrohttpd still counts */
    OTHER_DESCRIPTORS = 64,
};

struct http_server {
    Runtime *runtime;
    struct MHD_Daemon *daemon;
};

struct client {
    Connection *connection;
    Certificate *certificate;
};

static struct client *greet(Runtime *runtime, struct MHD_Connection *http)
{
    g_autoptr(Borrowed) service = runtime_borrow(runtime);
    int socket = MHD_get_connection_info(http, MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd;
    struct client client = {
        connections_add(runtime->connections, socket, service->settings.idle_timeout),
        certificate_hold(service->settings.certificate)};
    /* libmicrohttpd knows only the certificate that it started with. */
    if (client.certificate)
        gnutls_credentials_set(
            MHD_get_connection_info(http, MHD_CONNECTION_INFO_GNUTLS_SESSION)->tls_session,
            GNUTLS_CRD_CERTIFICATE, client.certificate->credentials);
    return g_memdup2(&client, sizeof client);
}

static void on_connection(void *context, struct MHD_Connection *http, void **state,
                          enum MHD_ConnectionNotificationCode event)
{
    const HttpServer *server = context;
    if (event == MHD_CONNECTION_NOTIFY_STARTED) {
        *state = greet(server->runtime, http);
        return;
    }
    g_autofree struct client *client = *state;
    connection_remove(client->connection);
    certificate_release(client->certificate);
}

static enum MHD_Result on_request(void *context, struct MHD_Connection *http, const char *path,
                                  const char *method, G_GNUC_UNUSED const char *version,
                                  const char *data, size_t *size, void **state)
{
    const HttpServer *server = context;
    if (!*state) {
        const struct client *client =
            MHD_get_connection_info(http, MHD_CONNECTION_INFO_SOCKET_CONTEXT)->socket_context;
        *state = request_new(server->runtime, http, client->connection, method, path);
        return request_on_head(*state);
    }
    size_t piece = *size;
    *size = 0;
    return piece > 0 ? request_on_body(*state, data, piece) : request_on_end(*state);
}

static void on_completed(G_GNUC_UNUSED void *context, G_GNUC_UNUSED struct MHD_Connection *http,
                         void **state, enum MHD_RequestTerminationCode reason)
{
    if (*state)
        request_finish(g_steal_pointer(state), reason == MHD_REQUEST_TERMINATED_TIMEOUT_REACHED);
}

static void claim_descriptors(size_t connections)
{
    rlim_t needed = connections + MAX_LINGERING + OTHER_DESCRIPTORS;
    struct rlimit limit = {0};
    getrlimit(RLIMIT_NOFILE, &limit);
    limit.rlim_cur = MAX(limit.rlim_cur, MIN(needed, limit.rlim_max));
    setrlimit(RLIMIT_NOFILE, &limit);
    getrlimit(RLIMIT_NOFILE, &limit);
    if (limit.rlim_cur < needed)
        log_line(LEVEL_WARNING,
                 "warning: max_connections needs %zu open files, and the limit is %zu; a flood of "
                 "connections could delay health checks",
                 (size_t)needed, (size_t)limit.rlim_cur);
}

static void server_free(HttpServer *server)
{
    g_clear_pointer(&server->runtime->workers, workers_free);
    g_free(server);
}

HttpServer *http_start(Runtime *runtime, GError **error)
{
    g_autoptr(Borrowed) service = runtime_borrow(runtime);
    const struct settings *settings = &service->settings;
    const Certificate *certificate = settings->certificate;
    unsigned connections = settings->max_connections + CLOSING_CONNECTIONS;
    claim_descriptors(connections);
    HttpServer *server = g_new(HttpServer, 1);
    *server = (HttpServer){runtime};
    runtime->workers = workers_start(settings->workers, request_jobs);
    const struct MHD_OptionItem tls[] = {
        {certificate ? MHD_OPTION_HTTPS_PRIORITIES : MHD_OPTION_END, 0, TLS_PRIORITIES},
        {MHD_OPTION_HTTPS_MEM_CERT, 0, certificate ? certificate->chain : NULL},
        {MHD_OPTION_HTTPS_MEM_KEY, 0, certificate ? certificate->key : NULL},
        {MHD_OPTION_END},
    };
    /* With poll, libmicrohttpd would not answer a client that has closed its sending half. */
    // clang-format off
    server->daemon = MHD_start_daemon(
        MHD_USE_EPOLL_INTERNAL_THREAD | MHD_ALLOW_SUSPEND_RESUME | (certificate ? MHD_USE_TLS : 0),
        0, NULL, NULL, on_request, server,
        MHD_OPTION_LISTEN_SOCKET, runtime->listener.socket,
        MHD_OPTION_NOTIFY_CONNECTION, on_connection, server,
        MHD_OPTION_NOTIFY_COMPLETED, on_completed, server,
        MHD_OPTION_CONNECTION_LIMIT, connections,
        MHD_OPTION_CONNECTION_TIMEOUT, (unsigned)settings->idle_timeout,
        MHD_OPTION_CONNECTION_MEMORY_LIMIT, (size_t)CONNECTION_BUFFER_BYTES,
        MHD_OPTION_ARRAY, tls,
        MHD_OPTION_END);
    // clang-format on
    if (server->daemon)
        return server;
    workers_drain(runtime->workers);
    server_free(server);
    return FAIL_NULL(error, "cannot start the HTTP server");
}

void http_stop_accepting(HttpServer *server)
{
    Listener *listener = &server->runtime->listener;
    MHD_quiesce_daemon(server->daemon);
    /* Clients in the backlog believe that they are connected, and have sent their requests. */
    for (int taken = 0; !listener->inherited && taken < SOMAXCONN; taken++) {
        struct sockaddr_storage address;
        socklen_t size = sizeof address;
        int socket = accept4(listener->socket, (struct sockaddr *)&address, &size,
                             SOCK_CLOEXEC | SOCK_NONBLOCK);
        if (socket < 0)
            break;
        MHD_add_connection(server->daemon, socket, (struct sockaddr *)&address, size);
    }
    listener_refuse(listener);
}

void http_stop(HttpServer *server)
{
    /* Stopping libmicrohttpd aborts if a connection is still suspended, and drops answers that are
     * not yet written. */
    workers_drain(server->runtime->workers);
    while (connections_are_busy(server->runtime->connections, false))
        g_usleep(1000);
    MHD_stop_daemon(server->daemon);
    server_free(server);
}
