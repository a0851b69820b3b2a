#include "daemon/routes.h"

#include "daemon/assets.h"
#include "daemon/inference_reply.h"
#include "defense/report.h"

#include <microhttpd.h>

struct call {
    Runtime *runtime;
    const Service *service;
    const struct request_head *head;
    const struct served_model *model; /* the one in the path, or the default */
    const char *key_name;
};

/* With no status if all is well. */
static struct reply check_health(Runtime *runtime, bool ready_too)
{
    if (ready_too && runtime->stopping)
        return reply_stopping();
    return runtime_is_stuck(runtime)
               ? reply_unavailable("worker_stuck",
                                   "a worker has passed stuck_timeout on one request")
               : (struct reply){0};
}

static struct reply report_health(const struct call *call, bool ready_too, const char *status)
{
    struct reply trouble = check_health(call->runtime, ready_too);
    if (trouble.status)
        return trouble;
    g_autoptr(cJSON) json = cJSON_CreateObject();
    cJSON_AddStringToObject(json, "status", status);
    if (g_str_has_prefix(call->head->path,
                         "/v2/")) { /* some clients read one, and some the other */
        cJSON_AddTrueToObject(json, "live");
        cJSON_AddBoolToObject(json, "ready", !call->runtime->stopping);
    }
    if (g_str_has_prefix(call->head->path, "/v2/models/"))
        cJSON_AddStringToObject(json, "name", call->model->pipeline->name);
    return reply_json(MHD_HTTP_OK, json);
}

static struct reply get_health(const struct call *call)
{
    return report_health(call, false, "ok");
}

static struct reply get_readiness(const struct call *call)
{
    return report_health(call, true, "ready");
}

static struct reply get_ping(const struct call *call)
{
    return report_health(call, true, "Healthy");
}

static struct reply get_metrics(const struct call *call)
{
    /* The counts show what became of each image, which is more than a client may know. */
    if (call->key_name && !g_str_equal(call->key_name, METRICS_KEY_NAME))
        return reply_error(MHD_HTTP_FORBIDDEN, "metrics_not_allowed",
                           "only a key with the name '" METRICS_KEY_NAME "' may read the metrics");
    return (struct reply){.status = MHD_HTTP_OK,
                          .content_type = METRICS_CONTENT_TYPE,
                          .body = runtime_render_metrics(call->runtime)};
}

static struct reply get_models(const struct call *call)
{
    g_autoptr(cJSON) json = cJSON_CreateObject();
    cJSON_AddStringToObject(json, "default", call->model->pipeline->name);
    cJSON_AddBoolToObject(json, "purify_routes", call->service->settings.purify_routes);
    cJSON_AddBoolToObject(json, "attack_routes", call->service->settings.attack_routes);
    cJSON *models = cJSON_AddArrayToObject(json, "models");
    for (size_t m = 0; m < call->service->model_count; m++)
        report_pipeline(json_append_object(models), call->service->models[m].pipeline);
    return reply_json(MHD_HTTP_OK, json);
}

static struct reply get_model(const struct call *call)
{
    g_autoptr(cJSON) json = cJSON_CreateObject();
    report_pipeline(json, call->model->pipeline);
    return reply_json(MHD_HTTP_OK, json);
}

static struct reply get_inference_server(G_GNUC_UNUSED const struct call *call)
{
    return inference_describe_server();
}

static struct reply get_inference_model(const struct call *call)
{
    return inference_describe_model(call->model->pipeline->name,
                                    call->service->settings.label_only);
}

static struct reply get_asset(const struct call *call)
{
    return asset_reply(call->head->path);
}

enum route_kind {
    FOR_IMAGES,
    FOR_QUERIES,
    FOR_ASSETS, /* which need no key */
    FOR_SCRAPES,
    FOR_PROBES, /* which need none either */
};

static const struct route {
    const char *name;
    const char *path; /* '*' stands for a model's name, and '#' for its version */
    struct reply (*handle)(const struct call *call);
    enum route_kind kind;
    enum task_kind task; /* in place of a handler, for images */
} routes[] = {
    {"classify", "/v1/classify", .task = TASK_CLASSIFY},
    {"classify", "/v1/models/*/classify", .task = TASK_CLASSIFY},
    {"purify", "/v1/purify", .task = TASK_PURIFY},
    {"purify", "/v1/models/*/purify", .task = TASK_PURIFY},
    {"attack", "/v1/attack", .task = TASK_ATTACK},
    {"attack", "/v1/models/*/attack", .task = TASK_ATTACK},
    {"infer", "/v2/models/*/infer", .task = TASK_INFER},
    {"infer", "/v2/models/*/versions/#/infer", .task = TASK_INFER},
    {"predictions", "/predictions/*", .task = TASK_PREDICT},
    {"predictions", "/predictions/*/#", .task = TASK_PREDICT},
    {"models", "/v1/models", get_models, FOR_QUERIES},
    {"models", "/v1/models/*", get_model, FOR_QUERIES},
    {"models", "/v2", get_inference_server, FOR_QUERIES},
    {"models", "/v2/models/*", get_inference_model, FOR_QUERIES},
    {"models", "/v2/models/*/versions/#", get_inference_model, FOR_QUERIES},
    {"readyz", "/v2/models/*/ready", get_readiness, FOR_SCRAPES},
    {"readyz", "/v2/models/*/versions/#/ready", get_readiness, FOR_SCRAPES},
    {"healthz", "/healthz", get_health, FOR_PROBES},
    {"healthz", "/v2/health/live", get_health, FOR_PROBES},
    {"readyz", "/readyz", get_readiness, FOR_PROBES},
    {"readyz", "/v2/health/ready", get_readiness, FOR_PROBES},
    {"readyz", "/ping", get_ping, FOR_PROBES},
    {"metrics", "/metrics", get_metrics, FOR_SCRAPES},
    {"page", "/", get_asset, FOR_ASSETS},
    {"page", "/page.js", get_asset, FOR_ASSETS},
    {"page", "/page.css", get_asset, FOR_ASSETS},
    {"openapi", "/openapi.json", get_asset, FOR_ASSETS},
};

/* A final slash makes no difference. On a match, *model is the name in the path, if any. */
static bool path_matches(const char *pattern, const char *path, char **model)
{
    g_autofree char *name = NULL;
    for (; *pattern; pattern++) {
        size_t length = *pattern == '*' ? strcspn(path, "/") : *pattern == *path;
        if (*pattern == '#') /* TorchServe calls it 1.0 */
            length = g_str_has_prefix(path, MODEL_VERSION ".0") ? 3 : *path == *MODEL_VERSION;
        if (length == 0)
            return false;
        if (*pattern == '*')
            name = g_strndup(path, length);
        path += length;
    }
    if (*path && !g_str_equal(path, "/"))
        return false;
    *model = g_steal_pointer(&name);
    return true;
}

static struct reply check_key(const struct settings *settings, const char *given,
                              struct request_facts *facts)
{
    facts->per_minute = settings->rate_limit;
    if (!settings->keys)
        return (struct reply){0};
    const struct api_key *key = given ? keys_find(settings->keys, given) : NULL;
    if (!key)
        return reply_error(
            MHD_HTTP_UNAUTHORIZED, "unauthorized", "%s",
            given ? "the API key is not known"
                  : "send an API key, as 'Authorization: Bearer KEY' or 'X-API-Key: KEY'");
    facts->key_name = key->name;
    facts->per_minute = key->per_minute;
    return (struct reply){0};
}

struct reply routes_dispatch(Runtime *runtime, const Service *service,
                             const struct request_head *head, struct request_facts *facts,
                             struct task *task)
{
    g_autofree char *model_name = NULL;
    const struct route *route = NULL;
    for (size_t i = 0; !route && i < G_N_ELEMENTS(routes); i++)
        route = path_matches(routes[i].path, head->path, &model_name) ? &routes[i] : NULL;
    *facts = (struct request_facts){route ? route->name : "unknown",
                                    route && route->kind >= FOR_SCRAPES};
    struct reply reply = {0};
    if (!route || (route->kind != FOR_PROBES && route->kind != FOR_ASSETS))
        reply = check_key(&service->settings, head->api_key, facts);
    if (reply.status)
        return reply;
    if (!route)
        return reply_error(MHD_HTTP_NOT_FOUND, "route_not_found",
                           "there is no such route; POST an image to /v1/classify");

    bool takes_body = route->kind == FOR_IMAGES;
    if (!g_str_equal(head->method, takes_body ? "POST" : "GET") &&
        !g_str_equal(head->method, takes_body ? "PUT" : "HEAD")) {
        const char *allow = takes_body ? "POST, PUT" : "GET, HEAD";
        reply = reply_error(MHD_HTTP_METHOD_NOT_ALLOWED, "method_not_allowed",
                            "this route takes only %s", allow);
        reply.allow = allow;
        return reply;
    }
    const struct served_model *model =
        model_name ? service_find_model(service, model_name) : &service->models[0];
    if (!model)
        return reply_error(MHD_HTTP_NOT_FOUND, "model_not_found",
                           "there is no model '%.64s'; /v1/models lists them", model_name);
    if (route->handle)
        return route->handle(&(struct call){runtime, service, head, model, facts->key_name});
    *task = (struct task){route->task, model, &service->settings};
    reply = task_plan(task, &head->query);
    if (!reply.status) {
        facts->model = g_intern_string(model->pipeline->name);
        facts->defense = g_intern_string(task->defense->name);
    }
    return reply;
}
