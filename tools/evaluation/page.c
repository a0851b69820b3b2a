#include "tools/evaluation/page.h"

#include "tools/evaluation/illustrations.h"
#include "tools/evaluation/plot.h"
#include "tools/evaluation/table.h"

static const char head[] =
    "<!doctype html>\n<html lang='en'><meta charset='utf-8'>\n"
    "<meta name='viewport' content='width=device-width, initial-scale=1'>\n"
    "<meta http-equiv='Content-Security-Policy' "
    "content=\"default-src 'none'; img-src data:; style-src 'unsafe-inline'\">\n"
    "<style>\n"
    "body { font: 15px/1.45 system-ui, sans-serif; color: #1c1c1c; background: #fff;\n"
    "  max-width: 1140px; margin: 0 auto; padding: 8px 16px 48px }\n"
    "h2 { margin: 1.8em 0 .3em } code, figcaption, .strip { overflow-wrap: anywhere }\n"
    ".warning { background: #fff4dd; border-left: 4px solid #e69f00; padding: 6px 12px }\n"
    ".scroll { overflow-x: auto } table { border-collapse: collapse; white-space: nowrap }\n"
    "th, td { padding: 3px 12px; text-align: left } th { border-bottom: 2px solid #555 }\n"
    ".figure { text-align: right; font-variant-numeric: tabular-nums }\n"
    ".worst { font-weight: 600; background: #eef1f5 }\n"
    ".tiles { display: grid; gap: 20px;\n"
    "  grid-template-columns: repeat(auto-fill, minmax(min(100%, 340px), 1fr)) }\n"
    ".wide { grid-template-columns: repeat(auto-fill, minmax(min(100%, 480px), 1fr)) }\n"
    "figure { margin: 0 } figcaption { font-weight: 600 } small { font-weight: 400; color: #666 }\n"
    "svg text { font-size: 12px; fill: #444 } .grid { stroke: #e2e2e2 }\n"
    ".line { fill: none; stroke-width: 2; stroke-linejoin: round }\n"
    ".legend { display: flex; flex-wrap: wrap; gap: 0 14px; list-style: none; margin: 0;\n"
    "  padding: 0; font-size: 13px } .legend svg { width: 24px; margin-right: 5px }\n"
    ".strip { display: grid; grid-template-columns: repeat(4, 1fr); gap: 6px; font-size: 13px }\n"
    ".strip img { display: block; width: 100%; image-rendering: pixelated }\n"
    ".strip b { display: block } .right { color: #00704f } .wrong { color: #b83a00 }\n"
    ".right::before { content: '✓ ' } .wrong::before { content: '✗ ' }\n"
    "</style>\n";

static void add_table(const cJSON *summary, GString *page)
{
    g_autoptr(GPtrArray) rows = table_rows(summary);
    g_string_append(page, "<div class='scroll'><table>\n");
    for (size_t r = 0; r < rows->len; r++) {
        char **cells = rows->pdata[r];
        g_string_append(page,
                        g_str_equal(cells[1], TABLE_WORST_CASE) ? "<tr class='worst'>" : "<tr>");
        for (size_t c = 0; c < TABLE_COLUMNS; c++)
            markup_append(page, "<%s class='%s'>%s", r ? "td" : "th",
                          c < TABLE_TEXT_COLUMNS ? "word" : "figure", cells[c]);
        g_string_append_c(page, '\n');
    }
    g_autofree char *caption = table_caption(summary);
    markup_append(page,
                  "</table></div>\n<p>%sThe worst case counts an image as right only if it is "
                  "right under every attack that stayed within epsilon.</p>\n",
                  caption);
}

/* `attack` is NULL for a row of the worst case, which has none. */
static bool is_of(const cJSON *row, const char *defense, const char *attack)
{
    return g_strcmp0(json_string(row, "defense"), defense) == 0 &&
           g_strcmp0(json_string(row, "attack"), attack) == 0;
}

static double clean_accuracy(const cJSON *summary, const char *defense)
{
    JSON_FOR_EACH (row, summary, "results")
        if (g_str_equal(json_string(row, "defense"), defense))
            return json_number(row, "clean_accuracy");
    return 0;
}

static void plot_accuracy(const Pipeline *pipeline, const cJSON *summary, const char *attack,
                          GString *page)
{
    g_autoptr(Plot) plot =
        plot_new((struct plot_axes){attack ? attack : TABLE_WORST_CASE, "Epsilon, in levels",
                                    "Accuracy", .percent = true, .marked = true});
    for (size_t d = 0; d < pipeline->defense_count; d++) {
        const char *defense = pipeline->defenses[d].name;
        plot_add_line(plot, defense, d);
        plot_add_point(plot, 0, clean_accuracy(summary, defense));
        JSON_FOR_EACH (row, summary, attack ? "results" : "worst_case")
            if (is_of(row, defense, attack))
                plot_add_point(plot, json_number(row, "epsilon"), json_number(row, "accuracy"));
    }
    plot_write(plot, page);
}

static void plot_characteristic(const Pipeline *pipeline, const cJSON *summary, const char *attack,
                                GString *page)
{
    g_autoptr(Plot) plot = plot_new((struct plot_axes){attack, "Distortion", "Success rate",
                                                       .percent = true, .level_to_end = true});
    for (size_t d = 0; d < pipeline->defense_count; d++) {
        plot_add_line(plot, pipeline->defenses[d].name, d);
        plot_add_point(plot, 0, 0);
        double so_far = 0;
        JSON_FOR_EACH (row, summary, "operating_characteristics") {
            if (!is_of(row, pipeline->defenses[d].name, attack))
                continue;
            JSON_FOR_EACH (point, row, "points") {
                plot_add_point(plot, json_number(point, "distortion"), so_far);
                so_far = json_number(point, "success_rate");
                plot_add_point(plot, json_number(point, "distortion"), so_far);
            }
        }
    }
    plot_write(plot, page);
}

static void add_plots(const Study *study, const cJSON *summary, GString *page)
{
    g_autoptr(GString) accuracies = g_string_new(NULL);
    g_autoptr(GString) characteristics = g_string_new(NULL);
    if (json_member(summary, "worst_case")->child)
        plot_accuracy(study->pipeline, summary, NULL, accuracies);
    for (size_t t = 1; t < study->trial_count; t++) {
        const struct attack *attack = study->trials[t].attack;
        if (attack == study->trials[t - 1].attack)
            continue;
        if (attack_takes_epsilon(attack))
            plot_accuracy(study->pipeline, summary, attack->name, accuracies);
        plot_characteristic(study->pipeline, summary, attack->name, characteristics);
    }
    if (accuracies->len)
        g_string_append_printf(
            page,
            "<h2>Accuracy against epsilon</h2>\n<p>Higher is better for the defense.%s</p>\n"
            "<div class='tiles'>%s</div>\n",
            study->epsilons->len > 1
                ? ""
                : " For fuller curves, give several: <code>--epsilon 1,2,4,8,16</code>.",
            accuracies->str);
    if (characteristics->len)
        g_string_append_printf(
            page,
            "<h2>Operating characteristics</h2>\n<p>The share of images broken within each "
            "distortion, at the least that broke them. Lower is better for the defense.</p>\n"
            "<div class='tiles'>%s</div>\n",
            characteristics->str);
}

char *page_make(const Study *study, Bench *bench, const cJSON *summary)
{
    const char *model = study->pipeline->name;
    GString *page = g_string_new(head);
    markup_append(page,
                  "<title>purifyd evaluation: %s</title>\n<h1>Evaluation of %s</h1>\n"
                  "<p><code>%s</code></p>\n",
                  model, model, json_string(summary, "command"));
    JSON_FOR_EACH (warning, summary, "warnings")
        markup_append(page, "<p class='warning'>%s</p>\n", json_string(warning, "message"));
    add_table(summary, page);
    JSON_FOR_EACH (name, json_member(summary, "skipped"), "unreadable")
        markup_append(page, "<p>Could not be read: <code>%s</code></p>\n", name->valuestring);
    add_plots(study, summary, page);
    if (!study->pipeline->classifier->onnx) {
        g_string_append(page,
                        "<h2>Relative distortion by layer</h2>\n<p>How far each layer moves "
                        "from the clean image's, over its size. An attack grows through the "
                        "network more than noise does, and a defense tries to stop that.</p>\n"
                        "<div class='tiles wide'>");
        illustrate_layers(study, bench, page);
        g_string_append(page, "</div>\n");
    }
    g_string_append(page, "<h2>Samples</h2>\n<p>The first images drawn, whatever became of "
                          "them. Only the last of each strip is judged with the defense.</p>\n"
                          "<div class='tiles wide'>");
    illustrate_samples(study, bench, page);
    g_string_append(page, "</div>\n</html>\n");
    return g_string_free(page, false);
}
