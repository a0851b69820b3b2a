#include "daemon/job.h"

#include "daemon/demonstration.h"
#include "daemon/inference_reply.h"
#include "defense/report.h"
#include "model/base/clock.h"

#include <microhttpd.h>

enum {
    TURN_MS = 50
};

static struct reply open_body(Job *job)
{
    struct task *task = &job->task;
    g_autoptr(GError) error = NULL;
    Upload *upload = job->upload =
        upload_new(task->kind == TASK_ATTACK ? 1 : task->settings->max_batch);
    upload->is_batch = task->as_batch;
    if (task->kind != TASK_INFER
            ? !upload_read(upload, job->body, job->content_type, &error)
            : !inference_read(&job->inference, upload, job->body, job->json_length,
                              task->settings->label_only, &job->query, &error))
        return reply_failure(error);
    struct reply refusal = task_plan(task, &job->query); /* which the body may have added to */
    if (refusal.status)
        return refusal;
    if (task->kind == TASK_PURIFY) { /* a batch is answered in JSON, and one image as a bare PNG */
        task->shows_images = upload->is_batch;
        task->compares &= upload->is_batch;
    }
    double wait = rate_limits_borrow(job->runtime->rate_limits, job->key_name, job->per_minute,
                                     upload->items->len - 1, clock_ms());
    return wait > 0 ? reply_rate_limited(job->per_minute, wait) : (struct reply){0};
}

/* Gives the item its answer, or its error. */
static Verdict *judge(Job *job, struct item *item, size_t worker, double queued_ms)
{
    const struct task *task = &job->task;
    Workspace *workspace = task->model->workspaces[worker];
    Verdict *verdict = item->error
                           ? NULL
                           : verdict_reach(workspace, task->defense, item->bytes,
                                           item->raw.width ? &item->raw : NULL, &item->error);
    item->answer = cJSON_CreateObject();
    if (job->upload->is_batch && item->name)
        json_add_text(item->answer, "name", item->name);
    if (!verdict) {
        g_autofree char *message = item->error->message;
        item->error->message = g_strconcat(message, job->upload->hint, NULL);
        report_error(item->answer, error_code_name(item->error), item->error->message);
        json_add_size(item->answer, "status", failure_status(item->error));
        if (job->upload->is_batch)
            metrics_count_rejection(job->runtime->metrics, error_code_name(item->error));
        return NULL;
    }
    verdict->stage_ms[STAGE_QUEUE] = queued_ms;
    verdict->stage_ms[STAGE_DECODE] += job->unwrapping_ms / job->upload->items->len;
    g_autoptr(Verdict) undefended =
        task->compares ? verdict_judge(workspace, &no_defense, verdict->input) : NULL;
    if (undefended)
        verdict->stage_ms[STAGE_CLASSIFY] += undefended->stage_ms[STAGE_CLASSIFY];
    if (task->kind != TASK_ATTACK)
        metrics_count_verdict(job->runtime->metrics, verdict);
    job->suspicious |= verdict_is_suspicious(verdict);

    if (task->settings->label_only)
        report_label(item->answer, verdict);
    else
        report_verdict(item->answer, verdict, task->top);
    if (undefended)
        report_undefended(item->answer, undefended);
    if (task->shows_images)
        report_images(item->answer, verdict);
    return verdict;
}

/* TorchServe's image classifier maps labels to probabilities, the likeliest first. */
static cJSON *as_torchserve(const cJSON *answer)
{
    cJSON *scores = cJSON_CreateObject();
    if (!json_member(answer, "top")) {
        cJSON_AddNumberToObject(scores, json_string(json_member(answer, "prediction"), "label"), 1);
        return scores;
    }
    JSON_FOR_EACH (class, answer, "top")
        if (!json_member(scores, json_string(class, "label")))
            cJSON_AddNumberToObject(scores, json_string(class, "label"),
                                    json_number(class, "probability"));
    return scores;
}

static cJSON *take_answer(const Job *job, struct item *item)
{
    return job->task.kind == TASK_PREDICT && !item->error ? as_torchserve(item->answer)
                                                          : g_steal_pointer(&item->answer);
}

static struct reply reply_png(const Image *image)
{
    return (struct reply){MHD_HTTP_OK, "image/png", .body = png_encode(image, NULL)};
}

/* `last` is the last item's verdict, if it has one. */
static struct reply conclude(const Job *job, const Verdict *last)
{
    const Upload *upload = job->upload;
    enum task_kind kind = job->task.kind;
    if (!last && (!upload->is_batch || kind == TASK_ATTACK))
        return reply_failure(upload_item(upload, 0)->error);
    if (kind == TASK_INFER)
        return inference_reply(&job->inference, upload, job->task.model->pipeline->name);
    if (kind == TASK_ATTACK) {
        g_autoptr(Image) attacked = demonstrate_attack(job->task.model, last, job->task.epsilon);
        return attacked
                   ? reply_png(attacked)
                   : reply_unavailable("classifier_changed",
                                       "the classifier's files have changed; reload the daemon");
    }
    if (kind == TASK_PURIFY && !upload->is_batch)
        return reply_png(verdict_image(last));
    g_autoptr(cJSON) json =
        upload->is_batch ? cJSON_CreateObject() : take_answer(job, upload_item(upload, 0));
    cJSON *results = upload->is_batch ? cJSON_AddArrayToObject(json, "results") : NULL;
    for (size_t i = 0; results && i < upload->items->len; i++)
        cJSON_AddItemToArray(results, take_answer(job, upload_item(upload, i)));
    return reply_json(MHD_HTTP_OK, json);
}

struct reply job_take_turn(Job *job, size_t worker, double queued_ms)
{
    double started = clock_ms();
    if (!job->upload) {
        struct reply refusal = open_body(job);
        if (refusal.status)
            return refusal;
        job->unwrapping_ms = clock_ms() - started;
    }
    do {
        g_autoptr(Verdict) verdict =
            judge(job, upload_item(job->upload, job->done++), worker, queued_ms);
        if (job->done == job->upload->items->len) {
            struct reply reply = conclude(job, verdict);
            reply.suspicious = job->suspicious;
            reply.images = job->done;
            return reply;
        }
    } while (clock_ms() - started < TURN_MS);
    return (struct reply){0};
}

void job_clear(Job *job)
{
    g_clear_pointer(&job->upload, upload_free);
    g_clear_pointer(&job->body, g_bytes_unref);
    inference_clear(&job->inference);
}
