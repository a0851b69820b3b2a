#include "defense/attack/target.h"

#include "model/base/memory.h"

#include <float.h>
#include <math.h>
#include <string.h>

/* The voters' own weights, where the gradients of an ensemble are added up. */
#define WEIGHT_OF_A_FOOLED_VOTER 0.25F

static float *without_label(const float *scores, size_t classes, size_t label)
{
    float *others = g_memdup2(scores, classes * sizeof *scores);
    others[label] = -INFINITY;
    return others;
}

static const float *probabilities_of(const Verdict *verdict, size_t voter)
{
    return verdict->probabilities + voter * verdict->pipeline->classifier->classes;
}

static float margin_of(const Verdict *verdict, size_t voter, size_t label)
{
    const float *probabilities = probabilities_of(verdict, voter);
    float best_other = FLT_TRUE_MIN;
    for (size_t i = 0; i < verdict->pipeline->classifier->classes; i++)
        best_other = i == label ? best_other : MAX(best_other, probabilities[i]);
    return logf(best_other) - logf(MAX(probabilities[label], FLT_TRUE_MIN));
}

static struct reading read_chosen(const struct target *target, const Verdict *verdict)
{
    bool fooled = verdict_class(verdict) != target->label;
    return (struct reading){fooled, fooled && !target->defense->scan.one_at_random,
                            margin_of(verdict, verdict->vote.chosen, target->label)};
}

/* A defense that draws one voter is broken only when all of them are fooled. */
static struct reading read_all(const struct target *target, const Verdict *verdict)
{
    struct reading reading = {.fooled = verdict_class(verdict) != target->label};
    bool all_fooled = true;
    for (size_t voter = 0; voter < verdict->vote.voters; voter++) {
        float margin = margin_of(verdict, voter, target->label);
        reading.margin += margin / (float)verdict->vote.voters;
        all_fooled &= margin > 0;
    }
    reading.broken = target->defense->scan.one_at_random ? all_fooled : reading.fooled;
    return reading;
}

struct reading target_query(const struct target *target, const Image *image)
{
    g_autoptr(Verdict) verdict = verdict_judge(target->workspace, target->defense, image);
    return read_chosen(target, verdict);
}

/* For the classifier's last run. The cross entropy's derivative is divided by 1 - p(label), which
 * keeps its direction, and keeps it from vanishing where the classifier is sure. */
static const float *voter_gradient(const struct target *target, const float *logits,
                                   struct objective objective, float weight)
{
    const Classifier *classifier = target->workspace->pipeline->classifier;
    size_t classes = classifier->classes;
    g_autofree float *others = without_label(logits, classes, target->label);
    g_autofree float *d_logits = g_new0(float, classes);
    if (objective.loss == LOSS_CROSS_ENTROPY)
        softmax(others, classes, d_logits);
    else if (objective.loss == LOSS_MARGIN)
        d_logits[index_of_largest(others, classes, 1)] = 1;
    else
        d_logits[objective.rival] = 1;
    d_logits[target->label] = -1;
    for (size_t i = 0; i < classes; i++) /* denormals would slow the backward pass */
        d_logits[i] = fabsf(d_logits[i]) < 1e-9F ? 0 : weight * d_logits[i];
    return classifier_backward(classifier, target->workspace->session, d_logits, NULL);
}

static struct reading chosen_gradient(const struct target *target, const Image *image,
                                      struct objective objective, float *gradient)
{
    Workspace *workspace = target->workspace;
    g_autoptr(Verdict) verdict = verdict_begin(workspace, target->defense, image);
    const float *logits = NULL;
    for (size_t voter = 0; voter < verdict->purified.count; voter++)
        logits = verdict_classify(workspace, verdict, voter, NULL, 0);
    verdict_count(verdict);
    if (verdict->vote.chosen + 1 != verdict->vote.voters) /* the tape holds only the last run */
        logits = verdict_classify(workspace, verdict, verdict->vote.chosen, NULL, 0);
    memcpy(gradient, voter_gradient(target, logits, objective, 1),
           image_bytes(image) * sizeof *gradient);
    return read_chosen(target, verdict);
}

struct reading target_gradient(const struct target *target, const Image *image,
                               struct objective objective, float *gradient)
{
    if (objective.route == ROUTE_CHOSEN)
        return chosen_gradient(target, image, objective, gradient);
    struct defense every_curve = *target->defense;
    every_curve.scan.one_at_random = false;
    g_autoptr(Verdict) verdict = verdict_begin(target->workspace, &every_curve, image);
    size_t size = image_bytes(image);
    size_t voters = verdict->purified.count;
    g_autofree float *kept = floats_new(voters * size);
    const float *d_purified[TURN_COUNT] = {0};
    for (size_t voter = 0; voter < voters; voter++) {
        const float *logits = verdict_classify(target->workspace, verdict, voter, NULL, 0);
        float weight = margin_of(verdict, voter, target->label) > 0 ? WEIGHT_OF_A_FOOLED_VOTER : 1;
        d_purified[voter] =
            memcpy(kept + voter * size, voter_gradient(target, logits, objective, weight),
                   size * sizeof *kept);
    }
    verdict_count(verdict);

    memset(gradient, 0, size * sizeof *gradient);
    if (objective.route == ROUTE_THROUGH)
        purification_backward(target->workspace, &verdict->purified, &every_curve, image,
                              d_purified, gradient);
    for (size_t voter = 0; objective.route == ROUTE_AROUND && voter < voters; voter++)
        for (size_t i = 0; i < size; i++)
            gradient[i] += d_purified[voter][i];
    return read_all(target, verdict);
}

void target_rivals(const struct target *target, const Image *image, size_t *rivals, size_t count)
{
    g_autoptr(Verdict) verdict = verdict_judge(target->workspace, target->defense, image);
    size_t classes = verdict->pipeline->classifier->classes;
    g_autofree float *others =
        without_label(probabilities_of(verdict, verdict->vote.chosen), classes, target->label);
    for (size_t rank = 0; rank < count; rank++) {
        rivals[rank] = index_of_largest(others, classes, 1);
        others[rivals[rank]] = -INFINITY;
    }
}
