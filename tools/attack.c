#include "tools/commands.h"
#include "tools/dataset/label_file.h"
#include "tools/evaluation/trial.h"
#include "tools/image_folder.h"
#include "tools/image_output.h"
#include "tools/output.h"

#include <stdio.h>

#define MARK "An adversarial example, from purify attack"

struct run {
    const Study *study;
    Bench *bench;
    const char *out;
    GPtrArray *files, *lines; /* by sample: its path inside `out`, and its line of JSON */
};

static bool check_apart(const char *out, const char *data, GError **error)
{
    if (image_output_is_inside(out, data))
        return FAIL(error, "--out must be outside --data, and %s is not", out);
    return *out || FAIL(error, "--out must name a folder");
}

/* Only what an earlier attack wrote may be replaced. */
static bool claim_folder(const char *out, GError **error)
{
    g_autoptr(GPtrArray) images = g_ptr_array_new_with_free_func(g_free);
    size_t others = 0;
    g_autofree char *labels = g_build_filename(out, LABEL_FILE, NULL);
    bool has_images = image_folder_list(out, images, &others, NULL);
    const char *foreign = !has_images && g_file_test(labels, G_FILE_TEST_EXISTS) ? labels : NULL;
    for (size_t i = 0; i < images->len && !foreign; i++)
        foreign = image_output_has_mark(images->pdata[i], MARK) ? NULL : images->pdata[i];
    if (foreign)
        return FAIL(error, "%s is not from an earlier attack; give a new or empty folder for --out",
                    foreign);
    if (has_images)
        fprintf(stderr,
                "%s has %u images from an earlier attack; any that are not replaced stay, with no "
                "row in a new " LABEL_FILE "\n",
                out, images->len);
    return output_prepare("out", labels, error);
}

static bool attack_sample(void *context, size_t position, const Image *clean, GError **error)
{
    const struct run *run = context;
    const struct sample *sample = &run->study->dataset->samples[position];
    const struct trial *trial = &run->study->trials[run->study->trial_count - 1];
    struct forgery forgery = trial_forge(run->bench, trial, clean, sample->label);
    g_autoptr(Image) attacked = forgery.image;
    g_autofree char *path = g_build_filename(run->out, run->files->pdata[position], NULL);
    if (!image_output_write(path, attacked, MARK, error))
        return false;

    struct outcome outcome = trial_judge(run->bench, trial, clean, forgery);
    g_autoptr(cJSON) line = cJSON_CreateObject();
    json_add_text(line, "file", path);
    json_add_text(line, "input", sample->file);
    json_add_size(line, "label", sample->label);
    json_add_size(line, "prediction", outcome.predicted);
    cJSON_AddNumberToObject(line, "largest_change", outcome.change.linf);
    json_add_rounded(line, "distortion", outcome_distortion(&outcome), 4);
    run->lines->pdata[position] = cJSON_PrintUnformatted(line);
    return true;
}

static bool attack_all(const Study *study, const char *out, GError **error)
{
    Dataset *dataset = study->dataset;
    g_autoptr(Bench) bench = bench_new(study);
    g_autoptr(GPtrArray) inputs = g_ptr_array_new();
    for (size_t i = 0; i < dataset->count; i++)
        g_ptr_array_add(inputs, dataset->samples[i].file);
    g_autoptr(GPtrArray) files = image_output_names(inputs);
    g_autoptr(GPtrArray) lines = g_ptr_array_new_with_free_func(g_free);
    g_ptr_array_set_size(lines, (int)dataset->count);
    struct run run = {study, bench, out, files, lines};
    if (!dataset_walk(dataset, study_limit(study), "attacking", attack_sample, &run, error))
        return false;
    g_autoptr(ClassNames) names = class_names_new(study->pipeline->classifier);
    g_autoptr(GString) labels = g_string_new("file,label\n");
    for (size_t i = 0; i < dataset->count; i++) {
        if (lines->pdata[i]) {
            puts(lines->pdata[i]);
            label_file_append(labels, files->pdata[i], names, dataset->samples[i].label);
        }
    }
    g_autofree char *path = g_build_filename(out, LABEL_FILE, NULL);
    remove(path); /* an earlier attack's, which would hide the subfolders' classes */
    return !dataset->has_label_file || output_write_text(path, labels->str, error);
}

bool command_attack(int argc, char **argv, GError **error)
{
    g_auto(Study) study = {0};
    g_autofree char *out = NULL;
    const struct option options[] = {
        STUDY_OPTIONS(study),
        {"defense", "NAME", "any defense (default: the model's)", .text = &study.defense_list},
        {"attack", "NAME", "one of those above", .text = &study.attack_list, .required = true},
        {"epsilon", "N", "how far the attack may move a level of 0-255 (default 8)",
         .text = &study.epsilon_list},
        {"out", "DIR", "where to write the PNGs, under the inputs' own paths", .text = &out,
         .required = true},
        {0},
    };
    const struct usage usage = {
        .summary = "Writes the adversarial images that `purify eval` counts with the same options, "
                   "and prints a line\nof JSON for each.\n\n" ATTACKS_HELP,
        .example = "purify attack --config conf/demo.conf --data photos --attack pgd --limit 10 "
                   "--out attacked",
        .options = options};
    g_auto(GStrv) operands = options_parse(&usage, argc, argv, error);
    if (!operands)
        return false;
    const char *const lists[] = {study.defense_list, study.attack_list, study.epsilon_list};
    for (size_t i = 0; i < G_N_ELEMENTS(lists); i++)
        if (lists[i] && strchr(lists[i], ','))
            return FAIL(error, "it takes one defense, one attack and one epsilon, not '%s'",
                        lists[i]);
    return check_apart(out, study.data, error) && study_open(&study, false, error) &&
           claim_folder(out, error) && attack_all(&study, out, error);
}
