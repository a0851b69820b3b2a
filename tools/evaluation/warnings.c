/* Signs that a figure flatters a defense. Most are from Athalye, Carlini and Wagner's "Obfuscated
 * Gradients Give a False Sense of Security". */
#include "tools/evaluation/summary.h"

#include <math.h>

G_GNUC_PRINTF(3, 4) static void warn(cJSON *list, const char *code, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    g_autofree char *message = g_strdup_vprintf(format, arguments);
    va_end(arguments);
    cJSON *warning = json_append_object(list);
    cJSON_AddStringToObject(warning, "code", code);
    cJSON_AddStringToObject(warning, "message", message);
}

static double percent_right(const struct results *results, size_t trial)
{
    size_t right = 0;
    for (size_t i = 0; i < results->count; i++)
        right += results_right(results, i, trial);
    return 100 * (double)right / (double)results->count;
}

/* By McNemar's test, one-sided at 5%, on the images where only one of the two succeeded. */
static bool beats(const struct results *results, size_t trial, size_t other)
{
    double wins = 0;
    double losses = 0;
    for (size_t i = 0; i < results->count; i++) {
        wins += !results_right(results, i, trial) && results_right(results, i, other);
        losses += results_right(results, i, trial) && !results_right(results, i, other);
    }
    return wins - losses > 1.645 * sqrt(wins + losses);
}

/* Why `weak` should not beat `strong`, or NULL if it may. */
static const char *expectation(const struct trial *weak, const struct trial *strong)
{
    const struct attack *a = weak->attack;
    const struct attack *b = strong->attack;
    if (!attack_takes_epsilon(a) || !attack_takes_epsilon(b))
        return NULL;
    if (a == b && weak->budget.epsilon < strong->budget.epsilon && b->knowledge == KNOWS_EVERYTHING)
        return "a smaller budget beats a larger one";
    if (weak->budget.epsilon != strong->budget.epsilon)
        return NULL;
    bool informed = b->knowledge == KNOWS_EVERYTHING ||
                    (b->pace == PACE_PGD && b->knowledge == KNOWS_CLASSIFIER &&
                     strong->defense->method == METHOD_NONE);
    if (informed && a->knowledge != KNOWS_EVERYTHING && a->knowledge != b->knowledge)
        return "a blind attack beats an informed one";
    if (a->pace == PACE_ONE_STEP && b->pace == PACE_PGD && a->knowledge == b->knowledge)
        return "one step beats many";
    if (a->pace == PACE_ADAPTIVE && b->pace == PACE_BPDA)
        return "BPDA misses what the adaptive attack finds";
    return NULL;
}

/* Only against the one attack that beats it by most. */
static void warn_if_beaten(cJSON *list, const struct results *results, size_t strong)
{
    const Study *study = results->study;
    const struct trial *trials = study->trials;
    size_t best = strong;
    for (size_t weak = study_clean_trial(study, strong); weak < study->trial_count;
         weak += study->pipeline->defense_count)
        if (expectation(&trials[weak], &trials[strong]) && beats(results, weak, strong) &&
            percent_right(results, weak) < percent_right(results, best))
            best = weak;
    if (best != strong)
        warn(list, "masked_gradients",
             "Against %s, %s: %s %zu leaves %.1f%%, and %s %zu leaves %.1f%%. That is a sign of "
             "masked or "
             "misleading gradients, so trust the worst case.",
             trials[strong].defense->name, expectation(&trials[best], &trials[strong]),
             trials[best].attack->name, trials[best].budget.epsilon, percent_right(results, best),
             trials[strong].attack->name, trials[strong].budget.epsilon,
             percent_right(results, strong));
}

void add_warnings(cJSON *list, const struct results *results)
{
    const Study *study = results->study;
    size_t defenses = study->pipeline->defense_count;
    double best_clean = 0;
    bool defended = false;
    bool adaptive = false;
    for (size_t t = 0; t < study->trial_count; t++) {
        best_clean = t < defenses ? MAX(best_clean, percent_right(results, t)) : best_clean;
        defended |= t >= defenses && study->trials[t].defense->method != METHOD_NONE;
        adaptive |= study->trials[t].attack->pace == PACE_ADAPTIVE;
    }
    double chance = 100 / (double)study->pipeline->classifier->classes;
    if (best_clean < chance + 10)
        warn(list, "labels_suspect",
             "Clean accuracy is %.1f%%, near chance. Check that the labels are this classifier's, "
             "and that indices start at 0.",
             best_clean);
    for (size_t d = 0; d < defenses; d++)
        for (size_t t = d + defenses; t < study->trial_count; t += defenses)
            warn_if_beaten(list, results, t);
    if (defended && !adaptive)
        warn(list, "no_adaptive_attack",
             "The adaptive attack %s. An attacker who has the defense may do far better than "
             "these figures show.",
             study->pipeline->classifier->onnx ? "cannot run on an ONNX classifier"
                                               : "was not run");
}
