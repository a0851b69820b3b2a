#include "defense/report.h"

#include <math.h>

/* `probabilities` may be NULL. */
static void add_class(cJSON *object, const Classifier *classifier, const float *probabilities,
                      size_t index)
{
    json_add_size(object, "index", index);
    cJSON_AddStringToObject(object, "label", classifier_label(classifier, index));
    if (probabilities)
        json_add_rounded(object, "probability", probabilities[index], 6);
}

/* The voted class leads, and the others follow by probability. */
static void add_classes(cJSON *object, const Verdict *verdict, size_t top)
{
    const Classifier *classifier = verdict->pipeline->classifier;
    size_t classes = classifier->classes;
    const float *probabilities = verdict->probabilities + verdict->vote.chosen * classes;
    size_t next = verdict_class(verdict);
    add_class(cJSON_AddObjectToObject(object, "prediction"), classifier, probabilities, next);

    cJSON *list = cJSON_AddArrayToObject(object, "top");
    g_autofree float *unlisted = g_memdup2(probabilities, classes * sizeof *probabilities);
    for (size_t rank = 0; rank < MIN(top, classes); rank++) {
        add_class(json_append_object(list), classifier, probabilities, next);
        unlisted[next] = -1;
        next = index_of_largest(unlisted, classes, 1);
    }
}

static void add_change(cJSON *object, const Image *before, const Image *after)
{
    struct distance change = image_distance(before, after);
    cJSON_AddNumberToObject(object, "linf", change.linf);
    json_add_rounded(object, "rms", change.l2 / sqrt((double)image_bytes(before)), 3);
}

static void add_defense(cJSON *object, const Verdict *verdict)
{
    const struct vote *vote = &verdict->vote;
    cJSON_AddStringToObject(object, "name", verdict->defense->name);
    cJSON *votes = cJSON_AddArrayToObject(object, "votes");
    for (size_t t = 0; t < vote->tally_count; t++) {
        cJSON *tally = json_append_object(votes);
        add_class(tally, verdict->pipeline->classifier, NULL, vote->tallies[t].index);
        json_add_size(tally, "count", vote->tallies[t].count);
    }
    json_add_rounded(object, "agreement", verdict_agreement(verdict), 4);
    add_change(cJSON_AddObjectToObject(object, "change"), verdict->input, verdict_image(verdict));
}

void report_verdict(cJSON *object, const Verdict *verdict, size_t top)
{
    cJSON_AddStringToObject(object, "model", verdict->pipeline->name);
    add_classes(object, verdict, top);
    add_defense(cJSON_AddObjectToObject(object, "defense"), verdict);

    cJSON *diagnostics = cJSON_AddObjectToObject(object, "diagnostics");
    if (verdict->pipeline->scorer)
        json_add_rounded(diagnostics, "bits_per_dim", verdict->bits_per_dim, 3);
    if (verdict->pipeline->calibration) {
        json_add_rounded(diagnostics, "p_value", verdict->p_value, 6);
        cJSON_AddBoolToObject(diagnostics, "suspicious", verdict_is_suspicious(verdict));
    }

    cJSON *image = cJSON_AddObjectToObject(object, "image");
    cJSON_AddStringToObject(image, "format", verdict->format);
    json_add_size(image, "width", verdict->width);
    json_add_size(image, "height", verdict->height);

    cJSON *timing = cJSON_AddObjectToObject(object, "timing_ms");
    double total = 0;
    for (size_t stage = 0; stage < STAGE_COUNT; stage++) {
        json_add_rounded(timing, stage_names[stage], verdict->stage_ms[stage], 3);
        total += verdict->stage_ms[stage];
    }
    json_add_rounded(timing, "total", total, 3);
}

void report_label(cJSON *object, const Verdict *verdict)
{
    cJSON_AddStringToObject(object, "model", verdict->pipeline->name);
    add_class(cJSON_AddObjectToObject(object, "prediction"), verdict->pipeline->classifier, NULL,
              verdict_class(verdict));
}

void report_undefended(cJSON *object, const Verdict *undefended)
{
    add_class(cJSON_AddObjectToObject(object, "undefended"), undefended->pipeline->classifier,
              undefended->probabilities, verdict_class(undefended));
}

void report_images(cJSON *object, const Verdict *verdict)
{
    cJSON *images = cJSON_AddObjectToObject(object, "images");
    g_autofree char *input = png_data_uri(verdict->input);
    g_autofree char *purified = png_data_uri(verdict_image(verdict));
    cJSON_AddStringToObject(images, "input", input);
    cJSON_AddStringToObject(images, "purified", purified);
}

void report_error(cJSON *object, const char *code, const char *message)
{
    json_add_text(object, "error", message);
    cJSON_AddStringToObject(object, "code", code);
}

void report_pipeline(cJSON *object, const Pipeline *pipeline)
{
    const Classifier *classifier = pipeline->classifier;
    cJSON_AddStringToObject(object, "name", pipeline->name);
    json_add_size(object, "classes", classifier->classes);
    cJSON *input = cJSON_AddObjectToObject(object, "input");
    json_add_size(input, "width", classifier->description->framing.width);
    json_add_size(input, "height", classifier->description->framing.height);
    cJSON_AddStringToObject(object, "runtime", classifier->onnx ? "onnxruntime" : "purifyd");
    cJSON_AddStringToObject(object, "precision", precision_names[classifier->precision]);
    cJSON_AddStringToObject(object, "defense", pipeline->defenses[0].name);
    cJSON *defenses = cJSON_AddArrayToObject(object, "defenses");
    for (size_t i = 0; i < pipeline->defense_count; i++) {
        cJSON *entry = json_append_object(defenses);
        cJSON_AddStringToObject(entry, "name", pipeline->defenses[i].name);
        cJSON_AddStringToObject(entry, "method", method_names[pipeline->defenses[i].method]);
        cJSON_AddBoolToObject(entry, "public_weights", pipeline->defenses[i].public_weights);
    }
}
