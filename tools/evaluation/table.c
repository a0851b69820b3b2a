#include "tools/evaluation/table.h"

#include <math.h>
#include <string.h>

static char *figure(const cJSON *row, const char *key, double scale, int decimals, const char *unit)
{
    double value = json_number(row, key);
    return isnan(value) ? g_strdup("-") : g_strdup_printf("%.*f%s", decimals, scale * value, unit);
}

static char *describe_steps(const cJSON *row)
{
    if (json_number(row, "restarts") > 1)
        return g_strdup_printf("%.0fx%.0f", json_number(row, "restarts"),
                               json_number(row, "steps"));
    return json_number(row, "steps") > 0 ? figure(row, "steps", 1, 0, "") : g_strdup("-");
}

static void add_row(GPtrArray *rows, const cJSON *row)
{
    const char *attack = json_string(row, "attack");
    const char *knows = json_string(row, "attacker_knows");
    bool bounded = g_strcmp0(json_string(row, "norm"), "l2") != 0;
    char *const cells[TABLE_COLUMNS + 1] = {
        g_strdup(json_string(row, "defense")),
        g_strdup(attack ? attack : TABLE_WORST_CASE),
        g_strdup(knows ? knows : "any of these"),
        bounded ? figure(row, "epsilon", 1, 0, "") : g_strdup("-"),
        describe_steps(row),
        figure(row, "accuracy", 100, 1, "%"),
        g_strdup_printf("%.1f-%.1f", 100 * json_number(row, "accuracy_low"),
                        100 * json_number(row, "accuracy_high")),
        figure(row, "success_rate", 100, 1, "%"),
        figure(row, "mean_distortion", 1, 2, ""),
        figure(row, "steps_to_break", 1, 1, ""),
    };
    g_ptr_array_add(rows, g_memdup2(cells, sizeof cells));
}

GPtrArray *table_rows(const cJSON *summary)
{
    static const char *const headings[TABLE_COLUMNS + 1] = {
        "Defense",  "Attack", "Attacker has", "Epsilon",    "Steps",
        "Accuracy", "95% CI", "Success",      "Distortion", "To break"};
    GPtrArray *rows = g_ptr_array_new_with_free_func((GDestroyNotify)g_strfreev);
    g_ptr_array_add(rows, g_strdupv((char **)headings));
    const cJSON *worst = json_member(summary, "worst_case")->child;
    JSON_FOR_EACH (row, summary, "results") {
        add_row(rows, row);
        const char *defense = json_string(row, "defense");
        if (g_strcmp0(defense, json_string(row->next, "defense")) == 0)
            continue;
        for (; g_strcmp0(defense, json_string(worst, "defense")) == 0; worst = worst->next)
            add_row(rows, worst);
    }
    return rows;
}

char *table_caption(const cJSON *summary)
{
    const cJSON *skipped = json_member(summary, "skipped");
    return g_strdup_printf(
        "Model %s, %.0f images, seed %.0f. Skipped: %.0f other files, %.0f unlabelled, %d "
        "unreadable.\n"
        "Success and steps to break are over the images that are right when clean.\n"
        "Distortion is the mean L2 change of the successes, with levels scaled to 0..1.\n",
        json_string(summary, "model"), json_number(summary, "images"), json_number(summary, "seed"),
        json_number(skipped, "not_images"), json_number(skipped, "unlabelled"),
        cJSON_GetArraySize(json_member(skipped, "unreadable")));
}

char *table_text(const cJSON *summary)
{
    g_autoptr(GPtrArray) rows = table_rows(summary);
    int widths[TABLE_COLUMNS] = {0};
    for (size_t r = 0; r < rows->len; r++)
        for (size_t c = 0; c < TABLE_COLUMNS; c++)
            widths[c] = MAX(widths[c], (int)strlen(((char **)rows->pdata[r])[c]));
    GString *text = g_string_new(NULL);
    for (size_t r = 0; r < rows->len; r++)
        for (size_t c = 0; c < TABLE_COLUMNS; c++)
            g_string_append_printf(text, "%*s%s", c < TABLE_TEXT_COLUMNS ? -widths[c] : widths[c],
                                   ((char **)rows->pdata[r])[c],
                                   c + 1 < TABLE_COLUMNS ? "  " : "\n");
    g_autofree char *caption = table_caption(summary);
    g_string_append_printf(text, "\n%s", caption);
    JSON_FOR_EACH (item, summary, "warnings")
        g_string_append_printf(text, "Warning: %s\n", json_string(item, "message"));
    return g_string_free(text, false);
}
