#include "daemon/task.h"

#include "defense/report.h"

#include <microhttpd.h>

enum {
    DEMO_EPSILON = 4,
    MAX_DEMO_EPSILON = 16,
};

static const char *const query_keys[QUERY_KEYS] = {"defense", "top",   "compare",
                                                   "images",  "batch", "epsilon"};

void query_add(struct query *query, const char *key, const char *value)
{
    for (size_t i = 0; i < QUERY_KEYS; i++) {
        if (g_str_equal(key, query_keys[i]) && !query->values[i]) {
            query->values[i] = value ? value : i >= QUERY_COMPARE && i <= QUERY_BATCH ? "1" : "";
            return;
        }
    }
    query->unknown_key = *key ? key : query->unknown_key;
}

static bool read_number(const struct query *query, enum query_key key, size_t most, size_t *value,
                        GError **error)
{
    guint64 number = *value;
    const char *text = query->values[key];
    if (text && !g_ascii_string_to_unsigned(text, 10, 1, most, &number, NULL))
        return FAIL(error, "%s must be a whole number from 1 to %zu", query_keys[key], most);
    *value = number;
    return true;
}

static bool read_flag(const struct query *query, enum query_key key, bool *value, GError **error)
{
    const char *text = query->values[key] ? query->values[key] : "0";
    *value = g_str_equal(text, "1") || g_ascii_strcasecmp(text, "true") == 0;
    return *value || g_str_equal(text, "0") || g_ascii_strcasecmp(text, "false") == 0 ||
           FAIL(error, "%s must be 1 or 0", query_keys[key]);
}

/* A misspelt "defense" must not pass for the defense that was meant. */
static bool read_query(struct task *task, const struct query *query, GError **error)
{
    bool attacks = task->kind == TASK_ATTACK;
    const char *stray = query->unknown_key;
    for (size_t key = 0; key < QUERY_KEYS; key++)
        stray = query->values[key] && attacks != (key == QUERY_EPSILON) ? query_keys[key] : stray;
    if (stray)
        return FAIL(error, "the query takes %s, once each, and has '%.64s'",
                    attacks ? "epsilon" : "defense, top, compare, images and batch", stray);
    task->top = DEFAULT_TOP;
    task->epsilon = DEMO_EPSILON;
    return read_number(query, QUERY_TOP, MAX_TOP, &task->top, error) &&
           read_number(query, QUERY_EPSILON, MAX_DEMO_EPSILON, &task->epsilon, error) &&
           read_flag(query, QUERY_COMPARE, &task->compares, error) &&
           read_flag(query, QUERY_IMAGES, &task->shows_images, error) &&
           read_flag(query, QUERY_BATCH, &task->as_batch, error);
}

static struct reply check_attack(const struct task *task)
{
    g_autoptr(GError) error = NULL;
    if (!task->settings->attack_routes)
        return reply_error(MHD_HTTP_FORBIDDEN, "attack_disabled",
                           "the attack routes are off; they are only for the demo");
    return classifier_check_insides(task->model->pipeline->classifier, "an attack", &error)
               ? (struct reply){0}
               : reply_failure(error);
}

struct reply task_plan(struct task *task, const struct query *query)
{
    g_autoptr(GError) error = NULL;
    if (!read_query(task, query, &error))
        return reply_failure(error);
    if (task->kind == TASK_ATTACK) {
        task->defense = &no_defense;
        return check_attack(task);
    }
    if ((task->kind == TASK_PURIFY || task->shows_images) && !task->settings->purify_routes)
        return reply_error(MHD_HTTP_FORBIDDEN, "purify_disabled",
                           "the purify routes are off; purify_routes in [server] turns them on");
    const Pipeline *pipeline = task->model->pipeline;
    const char *name = query->values[QUERY_DEFENSE];
    task->defense = name ? pipeline_find_defense(pipeline, name) : &pipeline->defenses[0];
    if (!task->defense)
        return reply_error(
            MHD_HTTP_FORBIDDEN, "defense_not_allowed",
            "model '%s' does not allow the defense '%.64s'; /v1/models lists those that it does",
            pipeline->name, name);
    if (task->compares && !pipeline_find_defense(pipeline, no_defense.name))
        return reply_error(MHD_HTTP_FORBIDDEN, "defense_not_allowed",
                           "compare shows the undefended answer, and model '%s' does not allow the "
                           "defense 'none'",
                           pipeline->name);
    if (task->settings->label_only &&
        (task->compares || (query->values[QUERY_TOP] && task->top > 1)))
        return reply_error(MHD_HTTP_FORBIDDEN, "label_only",
                           "this server answers with one label, so leave out top and compare");
    return (struct reply){0};
}
