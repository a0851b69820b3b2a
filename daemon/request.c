/* For an image, the connection is suspended and the request queued. A worker leaves the reply in it
 * and resumes the connection, and must not touch it after that. */
#include "daemon/request.h"

#include "daemon/assets.h"
#include "daemon/job.h"
#include "daemon/linger.h"
#include "daemon/routes.h"
#include "model/base/clock.h"

#include <poll.h>

enum {
    /* A refused body up to this size is read and dropped, which keeps the connection open. */
    SMALL_BODY_BYTES = 1 << 20,
    MAX_ID_LENGTH = 64,
    HALF_CLOSED_PATIENCE_MS = 50,
};

struct request {
    Runtime *runtime;
    struct MHD_Connection *http;
    Connection *connection;
    int socket;
    char id[MAX_ID_LENGTH + 1];
    struct request_head head;
    struct request_facts facts;
    double started_ms, queued_ms;
    size_t max_body_bytes;
    Borrowed *service; /* while it is queued or with a worker */
    Job job;
    GByteArray *body;
    size_t received_bytes;
    bool body_unread, answered;
    struct reply reply;
};

static const char *header(const Request *request, const char *name)
{
    return MHD_lookup_connection_value(request->http, MHD_HEADER_KIND, name);
}

static enum MHD_Result on_query_key(void *context, G_GNUC_UNUSED enum MHD_ValueKind kind,
                                    const char *key, const char *value)
{
    query_add(context, key, value);
    return MHD_YES;
}

static char *find_api_key(const Request *request)
{
    const char *own = header(request, "X-API-Key");
    const char *given = header(request, MHD_HTTP_HEADER_AUTHORIZATION);
    bool is_bearer = given && g_ascii_strncasecmp(given, "Bearer ", strlen("Bearer ")) == 0;
    const char *key = own && *own ? own : is_bearer ? given + strlen("Bearer ") : NULL;
    return key ? g_strstrip(g_strdup(key)) : NULL;
}

/* The client's or its proxy's, if that is safe to log and to send back. */
static void choose_id(Request *request)
{
    const char *given = header(request, "X-Request-Id");
    size_t length = given ? strspn(given, G_CSET_a_2_z G_CSET_A_2_Z G_CSET_DIGITS "-_.:") : 0;
    if (length > 0 && length <= MAX_ID_LENGTH && !given[length])
        g_strlcpy(request->id, given, sizeof request->id);
    else
        g_snprintf(request->id, sizeof request->id, "%08x%08x", g_random_int(), g_random_int());
}

Request *request_new(Runtime *runtime, struct MHD_Connection *http, Connection *connection,
                     const char *method, const char *path)
{
    Request *request = g_new(Request, 1);
    *request =
        (Request){runtime,
                  http,
                  connection,
                  MHD_get_connection_info(http, MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd,
                  .head = {method, path},
                  .started_ms = clock_ms()};
    MHD_get_connection_values(http, MHD_GET_ARGUMENT_KIND, on_query_key, &request->head.query);
    request->head.api_key = find_api_key(request);
    choose_id(request);
    return request;
}

static void drop_body(Request *request)
{
    job_clear(&request->job);
    if (!request->body)
        return;
    request->runtime->buffered_bytes -= request->body->len;
    g_byte_array_unref(g_steal_pointer(&request->body));
}

/* The path, the query and error messages stay out, since a client may put anything in them. */
static void log_request(const Request *request, enum logged_requests logged)
{
    const struct reply *reply = &request->reply;
    const struct request_facts *facts = &request->facts;
    bool failed = !request->answered || reply->code;
    if (logged == LOG_NO_REQUESTS || (!failed && (logged == LOG_FAILED_REQUESTS || facts->is_poll)))
        return;
    g_autofree char *client = address_host(
        MHD_get_connection_info(request->http, MHD_CONNECTION_INFO_CLIENT_ADDRESS)->client_addr);
    const char *texts[][2] = {
        {"id", request->id},
        {"client", client},
        {"key_name", facts->key_name},
        {"route", facts->route},
        {"model", facts->model},
        {"defense", facts->defense},
        {"code", request->answered        ? reply->code
                 : request->queued_ms > 0 ? "client_gone"
                                          : "upload_unfinished"},
    };
    g_autoptr(cJSON) fields = cJSON_CreateObject();
    for (size_t i = 0; i < G_N_ELEMENTS(texts); i++)
        if (texts[i][1])
            cJSON_AddStringToObject(fields, texts[i][0], texts[i][1]);
    if (request->answered)
        json_add_size(fields, "status", reply->status);
    json_add_size(fields, "bytes", request->received_bytes);
    json_add_rounded(fields, "ms", clock_ms() - request->started_ms, 1);
    if (reply->images > 1)
        json_add_size(fields, "images", reply->images);
    if (reply->suspicious)
        cJSON_AddTrueToObject(fields, "suspicious");
    log_event(reply->status >= MHD_HTTP_INTERNAL_SERVER_ERROR ? LEVEL_WARNING : LEVEL_INFO,
              "request", fields);
}

static void add_headers(const Request *request, struct MHD_Response *response)
{
    const struct reply *reply = &request->reply;
    g_autofree char *wait = reply->retry_after ? g_strdup_printf("%u", reply->retry_after) : NULL;
    g_autofree char *json_length =
        reply->json_length ? g_strdup_printf("%zu", reply->json_length) : NULL;
    const char *headers[][2] = {
        {MHD_HTTP_HEADER_CONTENT_TYPE, reply->content_type},
        {"X-Content-Type-Options", "nosniff"},
        {"Content-Security-Policy",
         g_str_has_prefix(reply->content_type, "text/html") ? CONTENT_SECURITY_POLICY : NULL},
        {JSON_LENGTH_HEADER, json_length},
        {"X-Request-Id", request->id},
        {MHD_HTTP_HEADER_ALLOW, reply->allow},
        {MHD_HTTP_HEADER_RETRY_AFTER, wait},
        {MHD_HTTP_HEADER_WWW_AUTHENTICATE,
         reply->status == MHD_HTTP_UNAUTHORIZED ? "Bearer" : NULL},
        {MHD_HTTP_HEADER_CONNECTION, request->runtime->stopping ? "close" : NULL},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(headers); i++)
        if (headers[i][1])
            MHD_add_response_header(response, headers[i][0], headers[i][1]);
}

static enum MHD_Result send_reply(Request *request)
{
    const struct reply *reply = &request->reply;
    Metrics *metrics = request->runtime->metrics;
    g_autoptr(Borrowed) service = runtime_borrow(request->runtime);
    drop_body(request);
    request->answered = true;
    connection_enter(request->connection, PHASE_ANSWERING, service->settings.idle_timeout);
    metrics_count_request(metrics, request->facts.route, reply->status,
                          (clock_ms() - request->started_ms) / 1000);
    if (reply->code && !request->facts.is_poll)
        metrics_count_rejection(metrics, reply->code);
    log_request(request, service->settings.logged_requests);

    size_t size = 0;
    const void *body = g_bytes_get_data(reply->body, &size);
    struct MHD_Response *response =
        MHD_create_response_from_buffer(size, (void *)body, MHD_RESPMEM_MUST_COPY);
    if (!response)
        return MHD_NO;
    add_headers(request, response);
    enum MHD_Result result = MHD_queue_response(request->http, reply->status, response);
    MHD_destroy_response(response);
    return result;
}

static struct reply body_too_large(const Request *request)
{
    return reply_error(MHD_HTTP_CONTENT_TOO_LARGE, "body_too_large",
                       "the body is too large: the limit is %zu bytes", request->max_body_bytes);
}

static struct reply queue_full(void)
{
    return reply_unavailable("overloaded", "the queue is full; try again");
}

/* For an image that has a route. A reply with no status lets its body in. */
static struct reply admit(const Request *request, const struct settings *settings, size_t length)
{
    const char *encoding = header(request, MHD_HTTP_HEADER_CONTENT_ENCODING);
    if (encoding && g_regex_match_simple("gzip|deflate|br|zstd", encoding, G_REGEX_RAW, 0))
        return reply_error(MHD_HTTP_UNSUPPORTED_MEDIA_TYPE, "image_unsupported",
                           "the body is compressed (%.16s); send it as it is", encoding);
    if (length > settings->max_body_bytes)
        return body_too_large(request);
    if (!workers_have_room(request->runtime->workers, settings->queue))
        return queue_full();
    size_t rate = request->facts.per_minute;
    double wait = rate_limits_take(request->runtime->rate_limits, request->facts.key_name, rate,
                                   request->started_ms);
    return wait > 0 ? reply_rate_limited(rate, wait) : (struct reply){0};
}

/* A reply can be queued only now, which closes the connection, or after the whole body. */
enum MHD_Result request_on_head(Request *request)
{
    g_autoptr(Borrowed) service = runtime_borrow(request->runtime);
    connection_enter(request->connection, PHASE_UPLOADING, service->settings.upload_timeout);
    request->max_body_bytes = service->settings.max_body_bytes;
    struct reply *reply = &request->reply;
    *reply = routes_dispatch(request->runtime, service, &request->head, &request->facts,
                             &request->job.task);

    const char *length_text = header(request, MHD_HTTP_HEADER_CONTENT_LENGTH);
    const char *encoding = header(request, MHD_HTTP_HEADER_TRANSFER_ENCODING);
    size_t length = length_text ? g_ascii_strtoull(length_text, NULL, 10) : 0;
    if (encoding && (length_text || g_ascii_strcasecmp(encoding, "chunked") != 0)) {
        g_bytes_unref(reply->body); /* libmicrohttpd 0.9 would read such a body without end */
        *reply = reply_error(MHD_HTTP_BAD_REQUEST, "invalid_input",
                             "Transfer-Encoding must be chunked, with no Content-Length");
    } else if (!reply->status) {
        *reply = admit(request, &service->settings, length);
    }
    if (!reply->status)
        request->body = g_byte_array_new();
    bool waits_for_leave = header(request, MHD_HTTP_HEADER_EXPECT);
    request->body_unread =
        reply->status && (encoding || length > SMALL_BODY_BYTES || waits_for_leave);
    return request->body_unread ? send_reply(request) : MHD_YES;
}

enum MHD_Result request_on_body(Request *request, const char *data, size_t size)
{
    Runtime *runtime = request->runtime;
    request->received_bytes += size;
    if (request->reply.status) /* it waits for the body's end, but not for ever */
        return request->received_bytes <= 4 * request->max_body_bytes ? MHD_YES : MHD_NO;

    g_autoptr(Borrowed) service = runtime_borrow(runtime);
    if (request->received_bytes > request->max_body_bytes) {
        request->reply = body_too_large(request);
        drop_body(request);
    } else if (runtime->buffered_bytes + size > service->settings.max_buffered_bytes) {
        request->reply =
            reply_unavailable("overloaded", "too many bytes are being uploaded at once; try again");
        drop_body(request);
        connections_cut_slowest_upload(runtime->connections);
    } else {
        g_byte_array_append(request->body, (const uint8_t *)data, size);
        runtime->buffered_bytes += size;
    }
    return MHD_YES;
}

/* The route is found again, so that a slow upload neither holds up a reload nor outlives its key.
 * Returns whether the request is now the workers'. */
static bool submit(Request *request)
{
    Runtime *runtime = request->runtime;
    request->service = runtime_borrow(runtime);
    request->reply = routes_dispatch(runtime, request->service, &request->head, &request->facts,
                                     &request->job.task);
    if (!request->reply.status) {
        request->job = (Job){runtime,
                             request->job.task,
                             request->head.query,
                             g_bytes_new_static(request->body->data, request->body->len),
                             header(request, MHD_HTTP_HEADER_CONTENT_TYPE),
                             header(request, JSON_LENGTH_HEADER),
                             request->facts.key_name,
                             request->facts.per_minute};
        request->queued_ms = clock_ms();
        enum admission admission =
            workers_submit(runtime->workers, request, request->service->settings.queue);
        if (admission == ADMITTED)
            return true;
        request->reply = admission == QUEUE_CLOSED ? reply_stopping() : queue_full();
    }
    runtime_give_back(g_steal_pointer(&request->service));
    return false;
}

enum MHD_Result request_on_end(Request *request)
{
    return !request->reply.status && submit(request) ? MHD_YES : send_reply(request);
}

void request_finish(Request *request, bool fell_silent)
{
    if (fell_silent || (!request->answered && request->queued_ms > 0))
        metrics_count_rejection(request->runtime->metrics,
                                fell_silent ? "too_slow" : "client_gone");
    g_autoptr(Borrowed) service = runtime_borrow(request->runtime);
    if (!request->answered)
        log_request(request, service->settings.logged_requests);
    if (request->body_unread)
        linger_on(request->socket);
    connection_enter(request->connection, PHASE_BETWEEN, service->settings.idle_timeout);
    drop_body(request);
    g_bytes_unref(request->reply.body);
    g_free(request->head.api_key);
    g_free(request);
}

static void on_queued(void *job)
{
    Request *request = job;
    connection_enter(request->connection, PHASE_WORKING, 0);
    MHD_suspend_connection(request->http);
}

/* A client that closed only its sending half, and still listens, looks the same as one that has
 * gone. It is served if that keeps nobody waiting, and is otherwise told to try again. */
static bool client_has_gone(const Request *request, double waited_ms)
{
    bool patient = waited_ms <= HALF_CLOSED_PATIENCE_MS && request->job.done == 0;
    struct pollfd socket = {request->socket, patient ? 0 : POLLRDHUP};
    return poll(&socket, 1, 0) > 0;
}

static void hand_back(Request *request, struct reply reply)
{
    request->reply = reply;
    runtime_give_back(g_steal_pointer(&request->service));
    MHD_resume_connection(request->http);
}

static bool give_up(void *job)
{
    Request *request = job;
    double waited_ms = clock_ms() - request->queued_ms;
    if (client_has_gone(request, waited_ms))
        hand_back(request,
                  reply_unavailable("client_gone", "the connection was closed in the queue"));
    else if (waited_ms > 1000.0 * (double)request->service->settings.queue_timeout)
        hand_back(request,
                  reply_unavailable("queue_timeout", "the request waited too long; try again"));
    else
        return false;
    return true;
}

static bool on_worker(void *job, size_t worker)
{
    Request *request = job;
    double waited_ms = clock_ms() - request->queued_ms;
    if (give_up(request))
        return true;
    struct reply reply = job_take_turn(&request->job, worker, waited_ms);
    request->queued_ms = clock_ms();
    if (!reply.status)
        return false;
    const struct defense *defense = request->job.task.defense; /* the body may have chosen it */
    request->facts.defense = defense ? g_intern_string(defense->name) : NULL;
    hand_back(request, reply);
    return true;
}

const struct job_handler request_jobs = {on_queued, on_worker, give_up};
