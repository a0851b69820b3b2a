#include "defense/verdict.h"

#include "model/base/clock.h"
#include "model/base/memory.h"
#include "model/pixelcnn/batch.h"

const char *const stage_names[STAGE_COUNT] = {"queue", "decode", "purify", "classify", "diagnose"};

Verdict *verdict_begin(Workspace *workspace, const struct defense *defense, const Image *image)
{
    double started = clock_ms();
    const Pipeline *pipeline = workspace->pipeline;
    Verdict *verdict = g_new(Verdict, 1);
    *verdict = (Verdict){.pipeline = pipeline, .defense = defense, .input = image_copy(image)};
    verdict->purified = purify_image(workspace, defense, image);
    verdict->probabilities = floats_new(verdict->purified.count * pipeline->classifier->classes);
    verdict->stage_ms[STAGE_PURIFY] = clock_ms() - started;
    return verdict;
}

struct feature_replacement {
    const struct replaced_layer *layer;
    Verdict *verdict;
};

/* This runs inside the classifier, but its time counts as purification. */
static void replace_features(void *context, float *features, struct shape shape)
{
    const struct feature_replacement *replacement = context;
    double started = clock_ms();
    replace_patches(replacement->layer->codebook, &replacement->layer->settings, features, shape);
    double elapsed = clock_ms() - started;
    replacement->verdict->stage_ms[STAGE_PURIFY] += elapsed;
    replacement->verdict->stage_ms[STAGE_CLASSIFY] -= elapsed;
}

const float *verdict_classify(Workspace *workspace, Verdict *verdict, size_t voter,
                              const struct hook *hooks, size_t hook_count)
{
    double started = clock_ms();
    const struct defense *defense = verdict->defense;
    struct feature_replacement replacements[MAX_REPLACED_LAYERS];
    g_autofree struct hook *all = g_new(struct hook, defense->layer_count + hook_count);
    size_t count = 0;
    for (size_t i = 0; i < defense->layer_count; i++) {
        replacements[i] = (struct feature_replacement){&defense->layers[i], verdict};
        if (defense->layers[i].node != 0)
            all[count++] =
                (struct hook){defense->layers[i].node, replace_features, &replacements[i]};
    }
    for (size_t i = 0; i < hook_count; i++)
        all[count++] = hooks[i];

    const Classifier *classifier = verdict->pipeline->classifier;
    const float *logits =
        classifier_run(classifier, workspace->session, verdict->purified.images[voter], all, count);
    softmax(logits, classifier->classes, verdict->probabilities + voter * classifier->classes);
    verdict->stage_ms[STAGE_CLASSIFY] += clock_ms() - started;
    return logits;
}

void verdict_count(Verdict *verdict)
{
    verdict->vote = vote_count(verdict->probabilities, verdict->purified.count,
                               verdict->pipeline->classifier->classes);
}

Verdict *verdict_judge(Workspace *workspace, const struct defense *defense, const Image *image)
{
    Verdict *verdict = verdict_begin(workspace, defense, image);
    for (size_t voter = 0; voter < verdict->purified.count; voter++)
        verdict_classify(workspace, verdict, voter, NULL, 0);
    verdict_count(verdict);
    return verdict;
}

static void diagnose(Verdict *verdict)
{
    /* Enough pixels for about a tenth of a bit, at a small share of the classifier's time. */
    const Image *input = verdict->input;
    size_t samples = CLAMP(input->width * input->height / 8, 1, 512);
    if (verdict->pipeline->scorer)
        verdict->bits_per_dim = pixelcnn_bits_per_dim(verdict->pipeline->scorer, input, samples);
    if (verdict->pipeline->calibration)
        verdict->p_value = calibration_p_value(verdict->pipeline->calibration, input);
}

Verdict *verdict_reach(Workspace *workspace, const struct defense *defense, GBytes *bytes,
                       const struct raw_form *raw, GError **error)
{
    double started = clock_ms();
    const Pipeline *pipeline = workspace->pipeline;
    struct pixel_limit limit = {pipeline->max_pixels, workspace->pixel_pool,
                                workspace->refused_formats};
    size_t size = 0;
    const uint8_t *data = g_bytes_get_data(bytes, &size);
    g_autoptr(Picture) picture = raw ? picture_from_levels(data, *raw, limit, error)
                                     : picture_decode(data, size, limit, error);
    if (!picture)
        return NULL;
    struct view upright = picture_upright(picture);
    const char *format = picture->format;
    g_autoptr(Image) input = image_frame(upright, &pipeline->classifier->description->framing);
    g_clear_pointer(&picture, picture_free); /* it may be large */
    double decode_ms = clock_ms() - started;

    Verdict *verdict = verdict_judge(workspace, defense, input);
    if (!floats_are_finite(verdict->probabilities,
                           verdict->vote.voters * pipeline->classifier->classes)) {
        verdict_free(verdict);
        (void)FAIL_AS(error, ERROR_CLASSIFIER_FAILED, "the classifier failed on this image");
        return NULL;
    }
    verdict->format = format;
    verdict->width = upright.width;
    verdict->height = upright.height;
    verdict->stage_ms[STAGE_DECODE] = decode_ms;
    started = clock_ms();
    diagnose(verdict);
    verdict->stage_ms[STAGE_DIAGNOSE] = clock_ms() - started;
    return verdict;
}

void verdict_free(Verdict *verdict)
{
    if (!verdict)
        return;
    purification_clear(&verdict->purified);
    g_free(verdict->input);
    g_free(verdict->probabilities);
    g_free(verdict);
}
