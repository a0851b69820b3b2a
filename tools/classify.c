#include "defense/report.h"
#include "model/base/crew.h"
#include "model/base/memory.h"
#include "tools/commands.h"
#include "tools/image_folder.h"
#include "tools/image_output.h"
#include "tools/options.h"
#include "tools/output.h"

#include <omp.h>
#include <stdio.h>

#define MARK "A purified image, from purify classify"

/* Where each is in an answer. */
static const struct column {
    const char *title, *object, *key;
} columns[] = {
    {"file", NULL, "file"},
    {"index", "prediction", "index"},
    {"label", "prediction", "label"},
    {"probability", "prediction", "probability"},
    {"defense", "defense", "name"},
    {"agreement", "defense", "agreement"},
    {"p_value", "diagnostics", "p_value"},
    {"suspicious", "diagnostics", "suspicious"},
    {"purified", NULL, "purified"},
    {"code", NULL, "code"},
    {"error", NULL, "error"},
};

typedef struct run {
    char *config_path, *model_name, *defense, *format, *out;
    size_t top;
    bool as_csv;
    GPtrArray *paths, *names; /* of each image: where it is, and where in its operand */
    GPtrArray *outputs;       /* NULL without --out */
} Run;

static void run_clear(Run *run)
{
    g_free(run->config_path);
    g_free(run->model_name);
    g_free(run->defense);
    g_free(run->format);
    g_free(run->out);
    g_clear_pointer(&run->paths, g_ptr_array_unref);
    g_clear_pointer(&run->names, g_ptr_array_unref);
    g_clear_pointer(&run->outputs, g_ptr_array_unref);
}

G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Run, run_clear)

static bool list_images(Run *run, char **operands, GError **error)
{
    GPtrArray *paths = run->paths = g_ptr_array_new_with_free_func(g_free);
    run->names = g_ptr_array_new_with_free_func(g_free);
    size_t others = 0;
    for (char **operand = operands; *operand; operand++) {
        if (!g_file_test(*operand, G_FILE_TEST_IS_DIR)) {
            g_ptr_array_add(paths, g_strdup(*operand));
            g_ptr_array_add(run->names, g_path_get_basename(*operand));
            continue;
        }
        if (run->out && image_output_is_inside(run->out, *operand))
            return FAIL(error, "--out must be outside %s, and %s is not", *operand, run->out);
        if (!image_folder_list(*operand, paths, &others, error))
            return false;
        g_autofree char *prefix = g_build_filename(*operand, "_", NULL);
        for (size_t i = run->names->len; i < paths->len; i++)
            g_ptr_array_add(run->names, g_strdup((char *)paths->pdata[i] + strlen(prefix) - 1));
    }
    if (others)
        fprintf(stderr, "files skipped for not being images: %zu\n", others);
    return true;
}

static bool plan_outputs(Run *run, GError **error)
{
    if (!*run->out)
        return FAIL(error, "--out must name a folder");
    run->outputs = image_output_names(run->names);
    for (size_t i = 0; i < run->outputs->len; i++) {
        g_autofree char *name = run->outputs->pdata[i];
        const char *path = run->outputs->pdata[i] = g_build_filename(run->out, name, NULL);
        if (g_file_test(path, G_FILE_TEST_EXISTS) && !image_output_has_mark(path, MARK))
            return FAIL(error, "%s is there, and is not from an earlier run; give another --out",
                        path);
    }
    return output_prepare("out", run->outputs->pdata[0], error);
}

/* Adds the verdict, or the reason why there is none. */
static bool answer(cJSON *object, Workspace *workspace, const Run *run, size_t image)
{
    g_autoptr(GError) error = NULL;
    g_autoptr(GBytes) bytes = read_file(run->paths->pdata[image], &error);
    g_autoptr(Verdict) verdict =
        bytes ? verdict_reach(workspace, workspace->pipeline->defenses, bytes, NULL, &error) : NULL;
    json_add_text(object, "file", run->paths->pdata[image]);
    if (verdict)
        report_verdict(object, verdict, run->top);
    const char *output = verdict && run->outputs ? run->outputs->pdata[image] : NULL;
    if (output && image_output_write(output, verdict_image(verdict), MARK, &error))
        json_add_text(object, "purified", output);
    if (error)
        report_error(object, error_code_name(error), error->message);
    return !error;
}

/* With no answer, the heading. */
static char *csv_row(const cJSON *object)
{
    GString *row = g_string_new(NULL);
    for (const struct column *column = columns; column < columns + G_N_ELEMENTS(columns);
         column++) {
        const cJSON *cell =
            json_member(column->object ? json_member(object, column->object) : object, column->key);
        bool is_path = g_str_equal(column->key, "file") || g_str_equal(column->key, "purified");
        g_autofree char *plain = cell && !cJSON_IsString(cell) ? cJSON_Print(cell) : NULL;
        if (cell && cJSON_IsString(cell))
            (is_path ? csv_append_path : csv_append_text)(row, cell->valuestring, ',');
        else
            g_string_append_printf(row, "%s,", !object ? column->title : plain ? plain : "");
    }
    return g_string_free(g_string_truncate(row, row->len - 1), false);
}

/* Prints a line for each image, in order, and returns how many failed. */
static size_t answer_all(const Pipeline *pipeline, const Run *run)
{
    g_autofree char *heading = csv_row(NULL);
    if (run->as_csv)
        puts(heading);
    size_t failures = 0;
#pragma omp parallel if (run->paths->len > 1) reduction(+ : failures)
    {
        g_autoptr(Workspace) workspace = workspace_new(pipeline, false);
#pragma omp for ordered schedule(dynamic)
        for (size_t i = 0; i < run->paths->len; i++) {
            g_autoptr(cJSON) object = cJSON_CreateObject();
            crew_enter();
            failures += !answer(object, workspace, run, i);
            crew_leave();
            g_autofree char *line = run->as_csv ? csv_row(object) : cJSON_PrintUnformatted(object);
#pragma omp ordered
            puts(line);
        }
    }
    return failures;
}

bool command_classify(int argc, char **argv, GError **error)
{
    g_auto(Run) run = {.top = DEFAULT_TOP};
    const struct option options[] = {
        {"config", "FILE", "the daemon's config (default: the installed one)",
         .text = &run.config_path},
        {"model", "NAME", "one of its models (default: the first)", .text = &run.model_name},
        {"defense", "NAME", "any defense, allowed to clients or not (default: the model's)",
         .text = &run.defense},
        {"top", "N", "classes to list in JSON", .size = &run.top, .least = 1, .most = MAX_TOP},
        {"format", "KIND", "jsonl (the default), or csv", .text = &run.format},
        {"out", "DIR", "write the purified images here, as PNGs under the inputs' own paths",
         .text = &run.out},
        {0},
    };
    const struct usage usage = {
        .operands = "IMAGE|FOLDER...",
        .summary =
            "Purifies and classifies images as the daemon would, and prints a line for each.",
        .example = "purify classify --config conf/demo.conf --defense ehpd photo.jpg\n"
                   "  purify classify --config conf/demo.conf --format csv --out purified photos",
        .options = options};
    g_auto(GStrv) operands = options_parse(&usage, argc, argv, error);
    if (!operands)
        return false;
    run.as_csv = run.format && g_ascii_strcasecmp(run.format, "csv") == 0;
    if (run.format && !run.as_csv && g_ascii_strcasecmp(run.format, "jsonl") != 0)
        return FAIL(error, "--format must be jsonl or csv, not '%s'", run.format);
    g_autoptr(Config) config =
        list_images(&run, operands, error) ? config_read(run.config_path, error) : NULL;
    const struct model_config *model =
        config ? config_find_model(config, run.model_name, error) : NULL;
    if (!model)
        return false;
    char *const defenses[] = {run.defense ? run.defense : (char *)model->defense, NULL};
    crew_start((size_t)omp_get_max_threads());
    crew_enter();
    g_autoptr(Pipeline) pipeline =
        pipeline_open(config, model, (struct pipeline_options){defenses}, error);
    crew_leave();
    if (!pipeline || (run.out && !plan_outputs(&run, error)))
        return false;
    memory_settle();
    size_t failures = answer_all(pipeline, &run);
    return failures == 0 || FAIL(error, "%zu of %u images failed", failures, run.paths->len);
}
