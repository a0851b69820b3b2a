/* Scores every setting on one layer, then pairs of the best, and prints the ranking. */
#include "tools/commands.h"
#include "tools/learning.h"
#include "tools/progress.h"
#include "tools/sweep/grid.h"
#include "tools/sweep/panel.h"

#include <errno.h>
#include <stdio.h>

struct candidate {
    struct defense defense;
    const char *files[2];
    struct score score;
    double merit;
};

typedef struct sweep {
    Learning learning;
    Grid grid;
    char *attack;
    size_t limit, epsilon, finalists;
    double keep;
    GPtrArray *images, *held_out, *codebooks;
    Panel *panel;
    GArray *candidates;
} Sweep;

static void sweep_clear(Sweep *sweep)
{
    panel_free(sweep->panel);
    g_clear_pointer(&sweep->candidates, g_array_unref);
    g_clear_pointer(&sweep->codebooks, g_ptr_array_unref);
    g_clear_pointer(&sweep->held_out, g_ptr_array_unref);
    g_clear_pointer(&sweep->images, g_ptr_array_unref);
    grid_clear(&sweep->grid);
    learning_clear(&sweep->learning);
    g_free(sweep->attack);
}

G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Sweep, sweep_clear)

static char *describe(const struct defense *defense)
{
    GString *text = g_string_new(NULL);
    for (size_t i = 0; i < defense->layer_count; i++) {
        const struct codebook_shape *shape = &defense->layers[i].codebook->shape;
        const struct replacement_settings *settings = &defense->layers[i].settings;
        g_string_append_printf(text, "%s%s %zux%zux%zu K %zu, stride %zu, %s", i ? " + " : "",
                               shape->layer, shape->patch, shape->patch, shape->depth,
                               shape->codewords, settings->stride,
                               strategy_names[settings->strategy]);
        if (settings->strategy != STRATEGY_PLAIN)
            g_string_append_printf(text, " %g", settings->strength);
    }
    return g_string_free(text, false);
}

static bool try(Sweep *sweep, struct candidate candidate, GError **error)
{
    /* A point of clean agreement below --keep costs this many points under attack. */
    const double penalty = 5;
    g_autofree char *setting = describe(&candidate.defense);
    g_autoptr(GString) key = g_string_new(setting);
    for (size_t i = 0; i < candidate.defense.layer_count; i++)
        g_string_append_printf(
            key, " %s",
            json_string(candidate.defense.layers[i].codebook->file->metadata, "checksum"));
    struct score *score = &candidate.score;
    if (!panel_score(sweep->panel, &candidate.defense, key->str, score, error))
        return false;
    candidate.merit =
        score->attacked - penalty * MAX(sweep->keep - score->clean, 0) + score->confidence / 100;
    g_array_append_val(sweep->candidates, candidate);
    return true;
}

/* One that an earlier run left in the folder is kept. */
static const Codebook *find_codebook(Sweep *sweep, struct codebook_plan plan, const char *path,
                                     GError **error)
{
    plan.sampling.images = sweep->images;
    plan.sampling.seed = sweep->learning.seed;
    if (!g_file_test(path, G_FILE_TEST_EXISTS) &&
        !codebook_fit(&plan, sweep->learning.origin, path, error))
        return NULL;
    Codebook *codebook = codebook_open(path, error);
    g_ptr_array_add(sweep->codebooks, codebook);
    if (!codebook || classifier_accepts(sweep->learning.classifier, &codebook->origin, error))
        return codebook;
    g_prefix_error(error, "%s: ", path);
    return NULL;
}

/* After the images, the seed and the classifier, so that a run on others does not take these for
 * its own. */
static char *name_codebook_folder(const Sweep *sweep)
{
    uint64_t hash = images_hash(sweep->images, sweep->learning.seed) ^
                    g_str_hash(sweep->learning.classifier->fingerprint);
    g_autofree char *out = g_canonicalize_filename(sweep->learning.out, NULL);
    return g_strdup_printf("%s/%08x", out, (unsigned)hash);
}

static bool try_single_layers(Sweep *sweep, GError **error)
{
    const Grid *grid = &sweep->grid;
    g_autofree char *folder = name_codebook_folder(sweep);
    if (g_mkdir_with_parents(folder, 0777) != 0)
        return FAIL(error, "cannot make %s: %s", folder, g_strerror(errno));
    struct progress progress = progress_start("one layer", 0, grid->plans->len);
    for (size_t p = 0; p < grid->plans->len; p++) {
        const struct codebook_plan *plan = &g_array_index(grid->plans, struct codebook_plan, p);
        const struct codebook_shape *shape = &plan->shape;
        g_autofree char *path =
            g_strdup_printf("%s/%s-%zux%zux%zu-%zu.codebook.safetensors", folder, shape->layer,
                            shape->patch, shape->patch, shape->depth, shape->codewords);
        struct candidate candidate = {{.method = METHOD_PR, .layer_count = 1},
                                      {g_intern_string(path)}};
        struct replaced_layer *layer = candidate.defense.layers;
        layer->node = plan->sampling.layer.node;
        layer->codebook = find_codebook(sweep, *plan, path, error);
        if (!layer->codebook)
            return false;
        for (size_t s = 0; s < grid->settings->len; s++) {
            layer->settings = g_array_index(grid->settings, struct replacement_settings, s);
            if (layer->settings.stride <= shape->patch && !try(sweep, candidate, error))
                return false;
        }
        progress_show(&progress, (double)p + 1, "codebook %zu of %u", p + 1, grid->plans->len);
    }
    return sweep->candidates->len > 0 || FAIL(error, "every stride is larger than every patch");
}

static int by_falling_merit(const void *first, const void *second)
{
    double gap =
        ((const struct candidate *)second)->merit - ((const struct candidate *)first)->merit;
    return (gap > 0) - (gap < 0);
}

static bool try_pairs(Sweep *sweep, GError **error)
{
    g_array_sort(sweep->candidates, by_falling_merit);
    g_autoptr(GArray) on_image = g_array_new(false, false, sizeof(struct candidate));
    g_autoptr(GArray) on_features = g_array_new(false, false, sizeof(struct candidate));
    for (size_t i = 0; i < sweep->candidates->len; i++) {
        const struct candidate *single = &g_array_index(sweep->candidates, struct candidate, i);
        GArray *finalists = single->defense.layers[0].node == 0 ? on_image : on_features;
        if (finalists->len < sweep->finalists)
            g_array_append_vals(finalists, single, 1);
    }
    size_t count = (size_t)on_image->len * on_features->len;
    struct progress progress = progress_start("two layers", 0, (double)count);
    for (size_t i = 0; i < count; i++) {
        struct candidate pair = g_array_index(on_image, struct candidate, i / on_features->len);
        const struct candidate *second =
            &g_array_index(on_features, struct candidate, i % on_features->len);
        pair.defense.layers[pair.defense.layer_count++] = second->defense.layers[0];
        pair.files[1] = second->files[0];
        if (!try(sweep, pair, error))
            return false;
        progress_show(&progress, (double)i + 1, "pair %zu of %zu", i + 1, count);
    }
    g_array_sort(sweep->candidates, by_falling_merit);
    return true;
}

static void print_section(const struct candidate *best)
{
    const char *keys[] = {"codebooks", "stride", "strategy", "strength"};
    g_auto(GStrv) values = g_new0(char *, G_N_ELEMENTS(keys) + 1);
    bool all_plain = true;
    for (size_t i = 0; i < best->defense.layer_count; i++) {
        const struct replacement_settings *settings = &best->defense.layers[i].settings;
        g_autofree char *stride = g_strdup_printf("%zu", settings->stride);
        g_autofree char *strength = g_strdup_printf("%g", settings->strength);
        const char *own[] = {best->files[i], stride, strategy_names[settings->strategy], strength};
        for (size_t k = 0; k < G_N_ELEMENTS(keys); k++) {
            g_autofree char *so_far = values[k];
            values[k] = so_far ? g_strconcat(so_far, ", ", own[k], NULL) : g_strdup(own[k]);
        }
        all_plain &= settings->strategy == STRATEGY_PLAIN;
    }
    puts("\n[defense pr]\nmethod = pr");
    for (size_t k = 0; k < G_N_ELEMENTS(keys) - all_plain; k++)
        printf("%s = %s\n", keys[k], values[k]);
}

static void print_ranking(const Sweep *sweep)
{
    puts("clean  attacked     ms  setting");
    for (size_t i = 0; i < sweep->candidates->len; i++) {
        const struct candidate *candidate = &g_array_index(sweep->candidates, struct candidate, i);
        g_autofree char *setting = describe(&candidate->defense);
        printf("%5.3f  %8.3f  %5.1f  %s\n", candidate->score.clean, candidate->score.attacked,
               candidate->score.purify_ms, setting);
    }
    printf(
        "\nShares of %zu images that get the classifier's answer to the clean image. The attacker "
        "has the\nclassifier alone (%s, epsilon %zu). The best of many flatters itself, so "
        "check it with `purify eval`.\n",
        sweep->limit, sweep->attack, sweep->epsilon);
    print_section(&g_array_index(sweep->candidates, struct candidate, 0));
}

static bool open_panel(Sweep *sweep, GError **error)
{
    Learning *learning = &sweep->learning;
    const struct attack *attack = attack_find(sweep->attack, error);
    if (attack && attack->knowledge != KNOWS_CLASSIFIER)
        return FAIL(error,
                    "--attack must be one on the classifier alone: fgsm, bim, pgd, ddn or cw");
    GPtrArray *images = sweep->images = attack ? learning_load_images(learning, error) : NULL;
    if (!images)
        return false;
    size_t total = images->len;
    if (2 * sweep->limit > total)
        return FAIL(error, "--limit %zu would set aside more than half of the %zu images",
                    sweep->limit, total);
    sweep->held_out = g_ptr_array_new_with_free_func(g_free);
    for (size_t i = sweep->limit; i-- > 0;)
        g_ptr_array_add(sweep->held_out, g_ptr_array_steal_index(images, i * total / sweep->limit));
    classifier_add_gradients(learning->classifier);
    sweep->panel = panel_open(&(struct panel_plan){learning->classifier, attack, sweep->epsilon,
                                                   learning->seed, learning->out},
                              sweep->held_out, error);
    return sweep->panel;
}

bool command_sweep(int argc, char **argv, GError **error)
{
    g_auto(Sweep) sweep = {.learning.out_is_folder = true,
                           .learning.is_as_served = true,
                           .limit = 50,
                           .epsilon = 8,
                           .finalists = 3,
                           .keep = 0.95};
    Grid *grid = &sweep.grid;
    const struct option options[] = {
        LEARNING_OPTIONS(sweep.learning),
        {"layers", "A,B", "layers to try (default image,stem)", .text = &grid->layers},
        {"patches", "N,M", "patch sides (default 3 on the image, else 1)", .text = &grid->patches},
        {"depths", "N,M", "slice depths, where they divide (default 3 on the image, else 4,8)",
         .text = &grid->depths},
        {"codewords", "N,M", "codebook sizes (default 4096, and on the image 65536)",
         .text = &grid->codewords},
        {"strides", "N,M", "strides (default 1)", .text = &grid->strides},
        {"strategies", "A,B", "with their strengths (default plain,linear:1.5,linear:2)",
         .text = &grid->strategies},
        {"finalists", "N", "how many of the image's best, and of the features', to pair",
         .size = &sweep.finalists, .most = 1000},
        {"limit", "N", "images to set aside and score on", .size = &sweep.limit, .least = 1,
         .most = 10000},
        {"attack", "NAME", "the attack on them (default bim)", .text = &sweep.attack},
        {"epsilon", "N", "how far it may move a level", .size = &sweep.epsilon, .least = 1,
         .most = 255},
        {"keep", "SHARE", "of clean answers that the best setting should keep", .real = &sweep.keep,
         .most = 1},
        {0},
    };
    const struct usage usage = {
        .summary =
            "Tries Patch Replacement's settings, and prints their ranking and the best one's "
            "config section.\nIts folder keeps the codebooks and scores, so a later run "
            "tries only what is new.\nA patch, depth or size can be for one layer, as in --patches "
            "image=5,stem=3.",
        .example = "purify sweep --classifier microsoft/resnet-50 --data photos --out sweep",
        .options = options};
    if (!learning_begin(&sweep.learning, &usage, argc, argv, error) ||
        !classifier_check_insides(sweep.learning.classifier, "a sweep", error))
        return false;
    if (g_regex_match_simple(",|\\s[#;]", sweep.learning.out, G_REGEX_RAW, 0))
        return FAIL(error, "a config could not name files in '%s'; choose a plainer --out",
                    sweep.learning.out);
    if (!sweep.attack)
        sweep.attack = g_strdup("bim");
    sweep.codebooks = g_ptr_array_new_with_free_func((GDestroyNotify)codebook_free);
    sweep.candidates = g_array_new(false, false, sizeof(struct candidate));
    if (!grid_open(grid, sweep.learning.classifier, error) || !open_panel(&sweep, error) ||
        !try_single_layers(&sweep, error) || !try_pairs(&sweep, error))
        return false;
    print_ranking(&sweep);
    return true;
}
