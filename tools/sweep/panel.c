#include "tools/sweep/panel.h"

#include "model/base/random.h"
#include "tools/progress.h"

#include <inttypes.h>
#include <string.h>

struct panel {
    struct panel_plan plan;
    Pipeline bare;
    const GPtrArray *clean;
    GPtrArray *attacked;
    size_t *labels;
    char *name; /* a hash of all that its scores depend on */
    GKeyFile *scores;
    char *scores_path;
};

static char *name_panel(const struct panel_plan *plan, const GPtrArray *images)
{
    uint64_t hash = images_hash(images, plan->seed);
    g_autofree char *text = g_strdup_printf("%s %s %zu %" PRIx64, plan->classifier->fingerprint,
                                            plan->attack->name, plan->epsilon, hash);
    return g_compute_checksum_for_string(G_CHECKSUM_MD5, text, -1);
}

/* Fills in the labels, and the attacked images that `pixels` does not have. */
static void attack_all(Panel *panel, const uint8_t *pixels)
{
    const struct panel_plan *plan = &panel->plan;
    struct budget budget = attack_budget(
        plan->attack, plan->epsilon, classifier_input_side(plan->classifier), &(struct effort){0});
    struct progress progress = progress_start("attacking", 0, panel->clean->len);
    size_t done = 0;
#pragma omp parallel
    {
        g_autoptr(Workspace) workspace = workspace_new(&panel->bare, true);
#pragma omp for schedule(dynamic)
        for (size_t i = 0; i < panel->clean->len; i++) {
            const Image *clean = panel->clean->pdata[i];
            g_autoptr(Verdict) verdict = verdict_judge(workspace, &no_defense, clean);
            g_autoptr(GRand) random = random_new(image_hash(clean, plan->seed));
            workspace->random = random;
            panel->labels[i] = verdict_class(verdict);
            const struct target target = {workspace, &no_defense, panel->labels[i]};
            Image *attacked =
                pixels ? image_copy(clean) : plan->attack->forge(&target, clean, &budget).image;
            if (pixels)
                memcpy(attacked->pixels, pixels + i * image_bytes(clean), image_bytes(clean));
            panel->attacked->pdata[i] = attacked;
#pragma omp critical
            progress_show(&progress, (double)++done, "%s %zu", plan->attack->name, plan->epsilon);
        }
    }
}

static bool find_attacked(Panel *panel, GError **error)
{
    g_autofree char *path = g_strdup_printf("%s/%s.attacked", panel->plan.folder, panel->name);
    size_t bytes = image_bytes(panel->clean->pdata[0]);
    g_autofree char *kept = NULL;
    size_t size = 0;
    bool whole = g_file_get_contents(path, &kept, &size, NULL) && size == bytes * panel->clean->len;
    attack_all(panel, whole ? (uint8_t *)kept : NULL);
    g_autoptr(GByteArray) pixels = g_byte_array_new();
    for (size_t i = 0; i < panel->attacked->len; i++)
        g_byte_array_append(pixels, ((Image *)panel->attacked->pdata[i])->pixels, bytes);
    return whole || g_file_set_contents(path, (char *)pixels->data, pixels->len, error);
}

Panel *panel_open(const struct panel_plan *plan, const GPtrArray *images, GError **error)
{
    g_autoptr(Panel) panel = g_new(Panel, 1);
    *panel = (Panel){*plan,
                     {.classifier = plan->classifier},
                     images,
                     g_ptr_array_new_with_free_func(g_free),
                     g_new(size_t, images->len),
                     name_panel(plan, images),
                     g_key_file_new(),
                     g_build_filename(plan->folder, "scores", NULL)};
    g_ptr_array_set_size(panel->attacked, (int)images->len);
    g_key_file_load_from_file(panel->scores, panel->scores_path, G_KEY_FILE_NONE, NULL);
    return find_attacked(panel, error) ? g_steal_pointer(&panel) : NULL;
}

void panel_free(Panel *panel)
{
    if (!panel)
        return;
    g_ptr_array_unref(panel->attacked);
    g_key_file_unref(panel->scores);
    g_free(panel->labels);
    g_free(panel->name);
    g_free(panel->scores_path);
    g_free(panel);
}

enum {
    FIGURES = 4 /* of a score, in its order */
};

static void measure(const Panel *panel, const struct defense *defense, double figures[FIGURES])
{
    size_t count = panel->clean->len;
    g_autofree double (*each)[FIGURES] = g_malloc0_n(2 * count, sizeof *each);
#pragma omp parallel
    {
        g_autoptr(Workspace) workspace = workspace_new(&panel->bare, false);
#pragma omp for schedule(dynamic)
        for (size_t i = 0; i < 2 * count; i++) {
            const GPtrArray *images = i % 2 ? panel->attacked : panel->clean;
            size_t label = panel->labels[i / 2];
            g_autoptr(Verdict) verdict = verdict_judge(workspace, defense, images->pdata[i / 2]);
            each[i][i % 2] = verdict_class(verdict) == label;
            each[i][2] = verdict->probabilities[label] / 2;
            each[i][3] = verdict->stage_ms[STAGE_PURIFY] / 2;
        }
    }
    for (size_t f = 0; f < FIGURES; f++) {
        for (size_t i = 0; i < 2 * count; i++)
            figures[f] += each[i][f];
        figures[f] /= (double)count;
    }
}

bool panel_score(Panel *panel, const struct defense *defense, const char *key, struct score *score,
                 GError **error)
{
    size_t count = 0;
    g_autofree double *figures =
        g_key_file_get_double_list(panel->scores, panel->name, key, &count, NULL);
    bool known = count == FIGURES;
    if (!known) {
        g_free(figures);
        figures = g_new0(double, FIGURES);
        measure(panel, defense, figures);
        g_key_file_set_double_list(panel->scores, panel->name, key, figures, FIGURES);
    }
    *score = (struct score){figures[0], figures[1], figures[2], figures[3]};
    return known || g_key_file_save_to_file(panel->scores, panel->scores_path, error);
}
