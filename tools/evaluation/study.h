/* What `purify eval` and `purify attack` share: a model, labelled images, and a list of trials. */
#pragma once

#include "defense/attack/attack.h"
#include "tools/dataset/dataset.h"
#include "tools/options.h"

/* One attack at one budget against one defense: a row of the results. */
struct trial {
    const struct defense *defense;
    const struct attack *attack;
    struct budget budget;
};

typedef struct study {
    char *config_path, *model_name, *data, *source_name;
    char *defense_list, *attack_list, *epsilon_list;
    size_t limit, seed;
    struct effort effort;
    /* Set by study_open. */
    Config *config;
    Pipeline *pipeline;
    Pipeline source; /* just a classifier, for transfer attacks */
    Dataset *dataset;
    GArray *epsilons; /* rising */
    bool wants_clean;
    /* By attack, then epsilon, then defense. They start with `clean`, wanted or not. */
    size_t trial_count;
    struct trial *trials;
} Study;

#define ATTACKS_HELP                                                                               \
    "Attacks, by what the attacker has:\n"                                                         \
    "  nothing                 clean\n"                                                            \
    "  another classifier      transfer, transfer-fgsm\n"                                          \
    "  the classifier          fgsm, bim, pgd, ddn, cw\n"                                          \
    "  scores only             square\n"                                                           \
    "  classifier and defense  bpda, adaptive"

/* Rows for the command's table of options. */
// clang-format off
#define STUDY_OPTIONS(study)                                                                       \
    {"config", "FILE", "the daemon's config (default: the installed one)",                         \
     .text = &(study).config_path},                                                                \
    {"model", "NAME", "one of its models (default: the first)", .text = &(study).model_name},      \
    {"data", "DIR", "images, with a subfolder for each class or a labels.csv",                     \
     .text = &(study).data, .required = true},                                                     \
    {"limit", "N", "images to take, evenly across classes (default: all)",                         \
     .size = &(study).limit, .least = 1, .most = 1e9},                                             \
    {"seed", "N", "the random seed", .size = &(study).seed, .most = UINT32_MAX},                   \
    {"source", "NAME", "for transfer attacks: a classifier's folder or pulled name, or a model",   \
     .text = &(study).source_name},                                                                \
    {"steps", "N", "steps of an iterated attack (default: its own)",                               \
     .size = &(study).effort.steps, .least = 1, .most = 1e6},                                      \
    {"restarts", "N", "restarts of the adaptive attack (default 5)",                               \
     .size = &(study).effort.restarts, .least = 1, .most = 1000},                                  \
    {"queries", "N", "queries of the square attack (default 1000)",                                \
     .size = &(study).effort.queries, .least = 1, .most = 1e7}
// clang-format on

/* Once the options are parsed. With no defense_list, the study is of the model's own defense, and
 * also of none if `beside_none`. */
bool study_open(Study *study, bool beside_none, GError **error);
void study_clear(Study *study);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Study, study_clear)

/* The trial of the same defense with no attack. */
static inline size_t study_clean_trial(const Study *study, size_t trial)
{
    return trial % study->pipeline->defense_count;
}

static inline size_t study_limit(const Study *study)
{
    return study->limit ? study->limit : SIZE_MAX;
}
