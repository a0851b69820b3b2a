#include "tools/commands.h"
#include "tools/evaluation/journal.h"
#include "tools/evaluation/page.h"
#include "tools/evaluation/summary.h"
#include "tools/evaluation/table.h"
#include "tools/output.h"

#include <stdio.h>

struct run {
    const Study *study;
    Bench *bench;
    Journal *journal;
    GPtrArray *outcomes; /* by sample; NULL for one that was not used */
};

static bool evaluate_sample(void *context, size_t sample, const Image *image,
                            G_GNUC_UNUSED GError **error)
{
    const struct run *run = context;
    size_t label = run->study->dataset->samples[sample].label;
    struct outcome *outcomes = g_new(struct outcome, run->study->trial_count);
    if (!journal_recall(run->journal, image, label, outcomes)) {
        trials_run(run->bench, image, label, outcomes);
        journal_record(run->journal, image, label, outcomes);
    }
    run->outcomes->pdata[sample] = outcomes;
    return true;
}

static cJSON *evaluate(const Study *study, Bench *bench, Journal *journal, const char *command_line,
                       GError **error)
{
    Dataset *dataset = study->dataset;
    g_autoptr(GPtrArray) by_sample = g_ptr_array_new_with_free_func(g_free);
    g_ptr_array_set_size(by_sample, (int)dataset->count);
    struct run run = {study, bench, journal, by_sample};
    if (!dataset_walk(dataset, study_limit(study), "evaluating", evaluate_sample, &run, error))
        return NULL;
    g_autofree const struct sample **samples = g_new(const struct sample *, dataset->count);
    g_autofree const struct outcome **outcomes = g_new(const struct outcome *, dataset->count);
    struct results results = {study, 0, samples, outcomes};
    for (size_t i = 0; i < dataset->count; i++) {
        if (by_sample->pdata[i]) {
            samples[results.count] = &dataset->samples[i];
            outcomes[results.count++] = by_sample->pdata[i];
        }
    }
    return summarise(&results, command_line);
}

static bool write_reports(const Study *study, Bench *bench, const cJSON *summary,
                          const char *json_path, const char *html_path, GError **error)
{
    g_autofree char *table = table_text(summary);
    bool output_taken = g_strcmp0(json_path, "-") == 0 || g_strcmp0(html_path, "-") == 0;
    fputs(table, output_taken ? stderr : stdout);
    fflush(stdout);
    g_autofree char *json = cJSON_Print(summary);
    g_autofree char *json_line = g_strconcat(json, "\n", NULL);
    if (json_path && !output_write_text(json_path, json_line, error))
        return false;
    if (!html_path)
        return true;
    fprintf(stderr, "drawing %s\n", html_path);
    g_autofree char *page = page_make(study, bench, summary);
    return output_write_text(html_path, page, error);
}

bool command_eval(int argc, char **argv, GError **error)
{
    g_auto(Study) study = {0};
    g_autofree char *json_path = NULL;
    g_autofree char *html_path = NULL;
    const struct option options[] = {
        STUDY_OPTIONS(study),
        {"defenses", "A,B", "any defenses (default: none, and the model's)",
         .text = &study.defense_list},
        {"attacks", "X,Y",
         "any of those above (default: clean,fgsm,pgd,square,adaptive; for ONNX, clean,square)",
         .text = &study.attack_list},
        {"epsilon", "N,M", "how far an attack may move a level of 0-255 (default 8)",
         .text = &study.epsilon_list},
        {"json", "FILE", "write every figure and answer here; - is standard output",
         .text = &json_path},
        {"html", "FILE", "write a report with plots and sample images here", .text = &html_path},
        {0},
    };
    const struct usage usage = {
        .summary = "Attacks the pipeline that the daemon serves, and reports what each defense is "
                   "worth.\nIf it is stopped, the same command resumes.\n\n" ATTACKS_HELP,
        .example = "purify eval --config conf/demo.conf --data photos --defenses none,pr "
                   "--limit 100 --html report.html",
        .options = options};
    g_auto(GStrv) operands = options_parse(&usage, argc, argv, error);
    if (json_path && g_strcmp0(json_path, html_path) == 0)
        return FAIL(error, "--json and --html name the same file");
    if (!operands || !study_open(&study, true, error) ||
        (json_path && !output_prepare("json", json_path, error)) ||
        (html_path && !output_prepare("html", html_path, error)))
        return false;

    g_autoptr(Bench) bench = bench_new(&study);
    g_autoptr(Journal) journal = journal_open(&study);
    g_autofree char *command_line = options_command_line(argc, argv);
    g_autoptr(cJSON) summary = evaluate(&study, bench, journal, command_line, error);
    if (!summary || !write_reports(&study, bench, summary, json_path, html_path, error))
        return false;
    journal_delete(journal);
    return true;
}
