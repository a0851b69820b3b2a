#include "tools/evaluation/study.h"

#include "model/base/memory.h"

static bool read_epsilons(Study *study, GError **error)
{
    g_auto(GStrv) items =
        options_split("epsilon", study->epsilon_list ? study->epsilon_list : "8", error);
    bool wanted[256] = {0};
    for (char **item = items; items && *item; item++) {
        char *end = NULL;
        double value = g_ascii_strtod(*item, &end);
        if ((*end && !g_str_equal(end, "/255")) || !(value >= 0 && value <= 255) ||
            value != (int)value)
            return FAIL(error, "--epsilon is in whole levels from 0 to 255, such as 8, not '%s'",
                        *item);
        wanted[(int)value] = true;
    }
    study->epsilons = g_array_new(false, false, sizeof(size_t));
    for (size_t epsilon = 0; epsilon < G_N_ELEMENTS(wanted); epsilon++)
        if (wanted[epsilon])
            g_array_append_val(study->epsilons, epsilon);
    return items;
}

/* `clean` comes first. */
static GPtrArray *read_attacks(Study *study, GError **error)
{
    const Classifier *classifier = study->pipeline->classifier;
    const char *usual = !classifier->onnx    ? "clean,fgsm,pgd,square,adaptive"
                        : study->source_name ? "clean,transfer,square"
                                             : "clean,square";
    g_auto(GStrv) names =
        options_split("attack", study->attack_list ? study->attack_list : usual, error);
    if (!names)
        return NULL;
    g_autoptr(GPtrArray) chosen = g_ptr_array_new();
    g_ptr_array_add(chosen, (void *)attacks);
    bool transfers = false;
    for (char **name = names; *name; name++) {
        const struct attack *attack = attack_find(*name, error);
        if (!attack)
            return NULL;
        if (attack->knowledge == KNOWS_SOURCE && !study->source_name)
            return FAIL_NULL(error, "%s needs --source, the classifier that the attacker has",
                             attack->name);
        if (attack_needs_gradients(attack) &&
            !classifier_check_insides(classifier, attack->name, error)) {
            g_prefix_error(error, "use square, or transfer with --source: ");
            return NULL;
        }
        transfers |= attack->knowledge == KNOWS_SOURCE;
        study->wants_clean |= attack == attacks;
        if (!g_ptr_array_find(chosen, attack, NULL))
            g_ptr_array_add(chosen, (void *)attack);
    }
    if (study->source_name && !transfers)
        return FAIL_NULL(error, "--source is only for the transfer attacks");
    return g_steal_pointer(&chosen);
}

static bool same_label(const Classifier *a, size_t in_a, const Classifier *b, size_t in_b)
{
    return g_str_equal(classifier_label(a, in_a), classifier_label(b, in_b));
}

/* Labels may be worded differently, but a name that both have must not have moved. */
static bool check_class_order(const Classifier *source, const Classifier *target, GError **error)
{
    for (size_t i = 0; i < source->classes; i++) {
        if (same_label(source, i, target, i) || g_ascii_isdigit(*classifier_label(source, i)))
            continue;
        for (size_t j = 0; j < target->classes; j++)
            if (same_label(source, i, target, j) && !same_label(source, j, target, j))
                return FAIL(error, "--source has '%s' as class %zu, and the model as class %zu",
                            classifier_label(source, i), i, j);
    }
    return true;
}

static bool open_source(Study *study, GError **error)
{
    const struct model_config *model = config_find_model(study->config, study->source_name, NULL);
    Classifier *source = study->source.classifier = classifier_open(
        model ? &model->classifier : &(struct classifier_source){study->source_name}, error);
    if (!source || !classifier_check_insides(source, "--source", error))
        return false;
    const Classifier *target = study->pipeline->classifier;
    const struct framing *theirs = &source->description->framing;
    const struct framing *ours = &target->description->framing;
    if (source->classes != target->classes || theirs->width != ours->width ||
        theirs->height != ours->height)
        return FAIL(error,
                    "--source has %zu classes and inputs of %zux%zu, where the model has %zu and "
                    "%zux%zu",
                    source->classes, theirs->width, theirs->height, target->classes, ours->width,
                    ours->height);
    if (!check_class_order(source, target, error))
        return false;
    classifier_add_gradients(source);
    classifier_drop_graph(source);
    return true;
}

static bool open_pipeline(Study *study, bool beside_none, GError **error)
{
    study->config = config_read(study->config_path, error);
    const struct model_config *model =
        study->config ? config_find_model(study->config, study->model_name, error) : NULL;
    if (!model)
        return false;
    g_autofree char *usual = g_strconcat(beside_none ? "none," : "", model->defense, NULL);
    g_auto(GStrv) defenses =
        options_split("defense", study->defense_list ? study->defense_list : usual, error);
    if (defenses)
        study->pipeline =
            pipeline_open(study->config, model, (struct pipeline_options){defenses, true}, error);
    return study->pipeline;
}

static void list_trials(Study *study, const GPtrArray *chosen)
{
    const Pipeline *pipeline = study->pipeline;
    study->trials =
        g_new(struct trial, pipeline->defense_count * chosen->len * study->epsilons->len);
    for (size_t a = 0; a < chosen->len; a++) {
        const struct attack *attack = chosen->pdata[a];
        for (size_t e = 0; e < (attack_takes_epsilon(attack) ? study->epsilons->len : 1); e++) {
            struct budget budget =
                attack_budget(attack, g_array_index(study->epsilons, size_t, e),
                              classifier_input_side(pipeline->classifier), &study->effort);
            for (size_t d = 0; d < pipeline->defense_count; d++)
                study->trials[study->trial_count++] =
                    (struct trial){&pipeline->defenses[d], attack, budget};
        }
    }
}

bool study_open(Study *study, bool beside_none, GError **error)
{
    if (!read_epsilons(study, error) || !open_pipeline(study, beside_none, error))
        return false;
    g_autoptr(GPtrArray) chosen = read_attacks(study, error);
    if (!chosen || (study->source_name && !open_source(study, error)))
        return false;
    list_trials(study, chosen);
    study->dataset = dataset_open(study->data, study->pipeline, study->seed, error);
    memory_settle();
    return study->dataset;
}

void study_clear(Study *study)
{
    dataset_free(study->dataset);
    classifier_free(study->source.classifier);
    pipeline_free(study->pipeline);
    config_free(study->config);
    g_clear_pointer(&study->epsilons, g_array_unref);
    g_free(study->trials);
    g_free(study->config_path);
    g_free(study->model_name);
    g_free(study->data);
    g_free(study->source_name);
    g_free(study->defense_list);
    g_free(study->attack_list);
    g_free(study->epsilon_list);
}
