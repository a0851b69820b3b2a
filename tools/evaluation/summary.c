#include "tools/evaluation/summary.h"

#include "build_config.h"

#include <math.h>

enum {
    CURVE_POINTS = 100, /* at most */
    DECIMALS = 6,
};

/* null where there is nothing to average. */
static void add_mean(cJSON *object, const char *key, double sum, size_t count)
{
    json_add_rounded(object, key, count ? sum / (double)count : NAN, DECIMALS);
}

/* With Wilson's 95% interval, which stays honest near 0 and 1. */
static void add_accuracy(cJSON *object, size_t right, size_t images)
{
    const double z = 1.959964;
    double n = (double)images;
    double share = (double)right / n;
    double centre = (share + z * z / (2 * n)) / (1 + z * z / n);
    double reach = z * sqrt(share * (1 - share) / n + z * z / (4 * n * n)) / (1 + z * z / n);
    json_add_size(object, "images", images);
    json_add_size(object, "correct", right);
    cJSON_AddNumberToObject(object, "accuracy", share);
    json_add_rounded(object, "accuracy_low", MAX(centre - reach, 0), DECIMALS);
    json_add_rounded(object, "accuracy_high", centre + reach, DECIMALS);
}

static void add_trial(cJSON *row, const struct trial *trial)
{
    const struct attack *attack = trial->attack;
    cJSON_AddStringToObject(row, "defense", trial->defense->name);
    cJSON_AddStringToObject(row, "attack", attack->name);
    json_add_size(row, "epsilon", trial->budget.epsilon);
    cJSON_AddStringToObject(row, "norm", attack->pace == PACE_DDN ? "l2" : "linf");
    cJSON_AddStringToObject(row, "attacker_knows", knowledge_in_words(attack->knowledge));
    json_add_size(row, "steps", trial->budget.steps);
    json_add_size(row, "restarts", trial->budget.restarts);
}

static void add_result(cJSON *row, const struct results *results, size_t t)
{
    const struct trial *trial = &results->study->trials[t];
    size_t right = 0;
    size_t right_when_clean = 0;
    size_t successes = 0;
    double distortion = 0;
    double steps = 0;
    int largest_change = 0;
    cJSON *predictions = cJSON_CreateArray();
    for (size_t i = 0; i < results->count; i++) {
        const struct outcome *outcome = &results->outcomes[i][t];
        cJSON_AddItemToArray(predictions, cJSON_CreateNumber((double)outcome->predicted));
        right += results_right(results, i, t);
        largest_change = MAX(largest_change, outcome->change.linf);
        if (!results_right(results, i, study_clean_trial(results->study, t)))
            continue;
        right_when_clean++;
        steps += (double)outcome->steps_to_break;
        successes += !results_right(results, i, t);
        distortion += results_right(results, i, t) ? 0 : outcome_distortion(outcome);
    }
    /* Other attacks count their steps against a classifier that is not the one judged. */
    bool counts_steps = attack_meets_defense(trial->attack) ||
                        (trial->attack->knowledge == KNOWS_CLASSIFIER &&
                         trial->defense->method == METHOD_NONE && trial->budget.steps > 1);
    add_trial(row, trial);
    add_accuracy(row, right, results->count);
    add_mean(row, "clean_accuracy", (double)right_when_clean, results->count);
    add_mean(row, "success_rate", (double)successes,
             trial->attack == attacks ? 0 : right_when_clean);
    add_mean(row, "mean_distortion", distortion, successes);
    cJSON_AddNumberToObject(row, "largest_change", largest_change);
    add_mean(row, "steps_to_break", steps, counts_steps ? right_when_clean : 0);
    cJSON_AddItemToObject(row, "predictions", predictions);
}

/* An image survives if it is right under every attack whose change stayed within epsilon. */
static void add_worst_case(cJSON *row, const struct results *results, size_t defense,
                           size_t epsilon)
{
    const Study *study = results->study;
    size_t step = study->pipeline->defense_count;
    size_t survivors = 0;
    for (size_t i = 0; i < results->count; i++) {
        bool survives = true;
        for (size_t t = defense; t < study->trial_count; t += step)
            survives &=
                results_right(results, i, t) || results->outcomes[i][t].change.linf > (int)epsilon;
        survivors += survives;
    }
    cJSON_AddStringToObject(row, "defense", study->pipeline->defenses[defense].name);
    json_add_size(row, "epsilon", epsilon);
    add_accuracy(row, survivors, results->count);
    cJSON *names = cJSON_AddArrayToObject(row, "attacks");
    for (size_t t = defense + step; t < study->trial_count; t += step)
        if (study->trials[t].attack != study->trials[t - step].attack)
            cJSON_AddItemToArray(names, cJSON_CreateString(study->trials[t].attack->name));
}

static int compare_doubles(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

/* For the attack and defense of trial `first`, each image counts at the least distortion that broke
 * it, over all epsilons. */
static void add_characteristic(cJSON *row, const struct results *results, size_t first)
{
    const Study *study = results->study;
    const struct trial *trial = &study->trials[first];
    g_autofree double *distortions = g_new(double, results->count);
    size_t right_when_clean = 0;
    size_t successes = 0;
    double sum = 0;
    for (size_t i = 0; i < results->count; i++) {
        if (!results_right(results, i, study_clean_trial(study, first)))
            continue;
        right_when_clean++;
        double least = INFINITY;
        for (size_t t = first; t < study->trial_count && study->trials[t].attack == trial->attack;
             t += study->pipeline->defense_count)
            if (!results_right(results, i, t))
                least = MIN(least, outcome_distortion(&results->outcomes[i][t]));
        if (isfinite(least)) {
            distortions[successes++] = least;
            sum += least;
        }
    }
    qsort(distortions, successes, sizeof *distortions, compare_doubles);
    cJSON_AddStringToObject(row, "defense", trial->defense->name);
    cJSON_AddStringToObject(row, "attack", trial->attack->name);
    add_mean(row, "success_rate", (double)successes, right_when_clean);
    add_mean(row, "mean_distortion", sum, successes);
    cJSON *points = cJSON_AddArrayToObject(row, "points");
    size_t count = MIN(successes, CURVE_POINTS);
    for (size_t p = 1; p <= count; p++) {
        size_t broken = p * successes / count;
        cJSON *point = json_append_object(points);
        json_add_rounded(point, "distortion", distortions[broken - 1], 4);
        add_mean(point, "success_rate", (double)broken, right_when_clean);
    }
}

static void add_setting(cJSON *summary, const struct results *results, const char *command)
{
    const Study *study = results->study;
    const Dataset *dataset = study->dataset;
    const Classifier *classifier = study->pipeline->classifier;
    cJSON_AddStringToObject(summary, "version", PURIFYD_VERSION);
    json_add_text(summary, "command", command);
    cJSON_AddStringToObject(summary, "model", study->pipeline->name);
    cJSON_AddStringToObject(summary, "precision", precision_names[classifier->precision]);
    json_add_size(summary, "seed", study->seed);
    json_add_size(summary, "images", results->count);
    cJSON *skipped = cJSON_AddObjectToObject(summary, "skipped");
    json_add_size(skipped, "not_images", dataset->other_files);
    json_add_size(skipped, "unlabelled", dataset->unlabelled);
    cJSON *unreadable = cJSON_AddArrayToObject(skipped, "unreadable");
    for (size_t i = 0; i < dataset->unreadable->len; i++) {
        g_autofree char *name = g_utf8_make_valid(dataset->unreadable->pdata[i], -1);
        cJSON_AddItemToArray(unreadable, cJSON_CreateString(name));
    }
}

cJSON *summarise(const struct results *results, const char *command)
{
    const Study *study = results->study;
    size_t defenses = study->pipeline->defense_count;
    bool bounded = false;
    for (size_t t = 0; t < study->trial_count; t++)
        bounded |= attack_takes_epsilon(study->trials[t].attack);
    cJSON *summary = cJSON_CreateObject();
    add_setting(summary, results, command);
    add_warnings(cJSON_AddArrayToObject(summary, "warnings"), results);
    cJSON *rows = cJSON_AddArrayToObject(summary, "results");
    cJSON *worst = cJSON_AddArrayToObject(summary, "worst_case");
    cJSON *curves = cJSON_AddArrayToObject(summary, "operating_characteristics");
    for (size_t d = 0; d < defenses; d++) {
        for (size_t t = study->wants_clean ? d : d + defenses; t < study->trial_count;
             t += defenses)
            add_result(json_append_object(rows), results, t);
        for (size_t e = 0; bounded && e < study->epsilons->len; e++)
            add_worst_case(json_append_object(worst), results, d,
                           g_array_index(study->epsilons, size_t, e));
        for (size_t t = d + defenses; t < study->trial_count; t += defenses)
            if (study->trials[t].attack != study->trials[t - defenses].attack)
                add_characteristic(json_append_object(curves), results, t);
    }
    cJSON *samples = cJSON_AddArrayToObject(summary, "samples");
    for (size_t i = 0; i < results->count; i++) {
        cJSON *sample = json_append_object(samples);
        json_add_text(sample, "file", results->samples[i]->file);
        json_add_size(sample, "label", results->samples[i]->label);
    }
    return summary;
}
