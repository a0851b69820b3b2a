#include "tools/evaluation/illustrations.h"

#include "defense/attack/iterate.h"
#include "model/base/memory.h"
#include "model/image/decode.h"
#include "tools/evaluation/plot.h"

#include <math.h>

enum {
    LAYER_IMAGES = 16,
    MAX_STRIPS = 24,
    LEAST_STRIPS = 6,
};

/* The first `most` samples that were used, which are of different classes. */
static GArray *first_draws(const Dataset *dataset, size_t most)
{
    GArray *draws = g_array_new(false, false, sizeof(size_t));
    for (size_t i = 0; i < dataset->count && draws->len < most; i++)
        if (dataset->samples[dataset->draws[i]].used)
            g_array_append_val(draws, dataset->draws[i]);
    return draws;
}

/* Of the trials with one attack and defense, the one whose epsilon is in the middle. */
static bool is_typical(const Study *study, const struct trial *trial)
{
    return !attack_takes_epsilon(trial->attack) ||
           trial->budget.epsilon ==
               g_array_index(study->epsilons, size_t, study->epsilons->len / 2);
}

static char *describe_attack(const struct trial *trial)
{
    return attack_takes_epsilon(trial->attack)
               ? g_strdup_printf("%s %zu", trial->attack->name, trial->budget.epsilon)
               : g_strdup(trial->attack->name);
}

/* The image as purified, then every named layer, for the image that the vote chooses. */
static GPtrArray *record_layers(Bench *bench, const struct defense *defense, const Image *image)
{
    Workspace *workspace = bench_judge_workspace(bench, image);
    g_autoptr(Verdict) verdict = verdict_judge(workspace, defense, image);
    g_autoptr(GArray) layers = network_layers(workspace->pipeline->classifier->network);
    g_autofree struct hook *hooks = g_new(struct hook, layers->len);
    GPtrArray *records = g_ptr_array_new_with_free_func(g_free);
    g_ptr_array_add(records, image_to_planes(verdict_image(verdict)));
    for (size_t i = 0; i < layers->len; i++) {
        const struct feature_layer *layer = &g_array_index(layers, struct feature_layer, i);
        hooks[i] = (struct hook){layer->node, hook_copy_features,
                                 floats_new(shape_elements(layer->shape))};
        g_ptr_array_add(records, hooks[i].context);
    }
    verdict_classify(workspace, verdict, verdict->vote.chosen, hooks, layers->len);
    return records;
}

static double relative_distance(const float *values, const float *clean, size_t count)
{
    double change = 0;
    double size = 1e-30;
    for (size_t i = 0; i < count; i++) {
        change += (values[i] - clean[i]) * (values[i] - clean[i]);
        size += clean[i] * clean[i];
    }
    return sqrt(change / size);
}

/* The attack's own changes, shuffled and with random signs: as large, and meaningless. */
static Image *noise_like(const Image *clean, const Image *attacked, GRand *random)
{
    g_autoptr(Iterate) iterate = iterate_new(clean, 255);
    for (size_t i = 0; i < iterate->size; i++) {
        size_t from = g_rand_int(random) % iterate->size;
        int change = attacked->pixels[from] - clean->pixels[from];
        iterate->change[i] = (float)(g_rand_boolean(random) ? change : -change);
    }
    iterate_settle(iterate);
    return g_steal_pointer(&iterate->image);
}

/* Lines are the attack with no defense, noise, and then the attack under each defense. Writes
 * distances[line][layer]. */
static void measure_layers(const Study *study, Bench *bench, const struct trial *trial,
                           size_t sample, const GArray *layers, double *distances)
{
    const Pipeline *pipeline = study->pipeline;
    g_autoptr(Image) clean = dataset_load(study->dataset, sample);
    if (!clean)
        return;
    g_autoptr(Image) attacked =
        trial_forge(bench, trial, clean, study->dataset->samples[sample].label).image;
    g_autoptr(Image) noisy =
        noise_like(clean, attacked, bench_judge_workspace(bench, clean)->random);
    g_autoptr(GPtrArray) reference = record_layers(bench, &no_defense, clean);
    for (size_t line = 0; line < 2 + pipeline->defense_count; line++) {
        g_autoptr(GPtrArray) records =
            record_layers(bench, line < 2 ? &no_defense : &pipeline->defenses[line - 2],
                          line == 1 ? noisy : attacked);
        for (size_t i = 0; i < records->len; i++) {
            size_t size =
                i ? shape_elements(g_array_index(layers, struct feature_layer, i - 1).shape)
                  : image_bytes(clean);
            *distances++ = relative_distance(records->pdata[i], reference->pdata[i], size);
        }
    }
}

/* DDN, as in the paper, if the study has it; then its first attack in several steps on the bare
 * classifier; and PGD if it has none. */
static struct trial trial_for_layers(const Study *study)
{
    const struct attack *pgd = attack_find("pgd", NULL);
    size_t epsilon = g_array_index(study->epsilons, size_t, study->epsilons->len / 2);
    struct trial chosen = {&no_defense, pgd,
                           attack_budget(pgd, epsilon,
                                         classifier_input_side(study->pipeline->classifier),
                                         &study->effort)};
    for (size_t t = study->trial_count; t-- > 0 && chosen.attack->pace != PACE_DDN;)
        if (study->trials[t].attack->knowledge == KNOWS_CLASSIFIER &&
            study->trials[t].budget.steps > 1 && is_typical(study, &study->trials[t]))
            chosen = study->trials[t];
    return chosen;
}

void illustrate_layers(const Study *study, Bench *bench, GString *page)
{
    const Pipeline *pipeline = study->pipeline;
    struct trial trial = trial_for_layers(study);
    g_autoptr(GArray) layers = network_layers(pipeline->classifier->network);
    g_autoptr(GArray) draws = first_draws(study->dataset, LAYER_IMAGES);
    size_t places = layers->len + 1;
    size_t lines = 2 + pipeline->defense_count;
    g_autofree double *distances = g_new0(double, lines * places * draws->len);
#pragma omp parallel for schedule(dynamic)
    for (size_t i = 0; i < draws->len; i++)
        measure_layers(study, bench, &trial, g_array_index(draws, size_t, i), layers,
                       distances + i * lines * places);

    g_autofree const char **names = g_new0(const char *, places + 1);
    for (size_t i = 0; i < places; i++)
        names[i] = i ? g_array_index(layers, struct feature_layer, i - 1).name : "image";
    g_autofree char *attack = describe_attack(&trial);
    g_autofree char *title = g_strdup_printf("%s, mean of %u images", attack, draws->len);
    g_autoptr(Plot) plot = plot_new((struct plot_axes){title, "Layer", "Relative distortion",
                                                       .marked = true, .x_names = names});
    bool has_none = false;
    for (size_t line = lines; line-- > 0;) {
        const struct defense *defense = line < 2 ? NULL : &pipeline->defenses[line - 2];
        if (line == 0 && has_none)
            break;
        has_none |= defense && defense->method == METHOD_NONE;
        plot_add_line(plot,
                      defense ? defense->name
                      : line  ? "noise of the same size"
                              : "none",
                      (line + lines - 2) % lines);
        for (size_t place = 0; place < places; place++) {
            double sum = 0;
            for (size_t i = 0; i < draws->len; i++)
                sum += distances[(i * lines + line) * places + place];
            plot_add_point(plot, (double)place, sum / draws->len);
        }
    }
    plot_write(plot, page);
}

static void add_picture(GString *strip, const Image *image, const char *stage, const char *answer,
                        const char *style)
{
    g_autofree char *uri = png_data_uri(image);
    g_autofree char *short_answer = g_strndup(answer, strcspn(answer, ","));
    g_autofree char *valid = g_utf8_make_valid(short_answer, -1);
    markup_append(strip, "<div><img alt='%s' src='%s'>%s<b class='%s'>%s</b></div>", stage, uri,
                  stage, style, valid);
}

static void add_judged(GString *strip, Bench *bench, const struct defense *defense,
                       const Image *image, size_t label, const char *stage)
{
    g_autoptr(Verdict) verdict = verdict_judge(bench_judge_workspace(bench, image), defense, image);
    size_t answer = verdict_class(verdict);
    add_picture(strip, verdict_image(verdict), stage,
                classifier_label(verdict->pipeline->classifier, answer),
                answer == label ? "right" : "wrong");
}

static void add_change(GString *strip, const Image *clean, const Image *attacked)
{
    int largest = image_distance(clean, attacked).linf;
    int gain = MAX(127 / MAX(largest, 1), 1);
    g_autoptr(Image) change = image_new(clean->width, clean->height);
    for (size_t i = 0; i < image_bytes(clean); i++)
        change->pixels[i] = CLAMP(128 + gain * (attacked->pixels[i] - clean->pixels[i]), 0, 255);
    g_autofree char *stage = g_strdup_printf("Change ×%d", gain);
    g_autofree char *size = g_strdup_printf("up to %d", largest);
    add_picture(strip, change, stage, size, "");
}

static GString *make_strip(const Study *study, Bench *bench, const struct trial *trial,
                           size_t position)
{
    const struct sample *sample = &study->dataset->samples[position];
    GString *strip = g_string_new(NULL);
    g_autoptr(Image) clean = dataset_load(study->dataset, position);
    if (!clean)
        return strip;
    g_autoptr(Image) attacked = trial_forge(bench, trial, clean, sample->label).image;
    g_autofree char *attack = describe_attack(trial);
    g_autofree char *file = g_utf8_make_valid(sample->file, -1);
    markup_append(strip,
                  "<figure><figcaption>%s against %s <small>%s</small></figcaption>"
                  "<div class='strip'>",
                  attack, trial->defense->name, file);
    add_judged(strip, bench, &no_defense, clean, sample->label, "Clean");
    add_change(strip, clean, attacked);
    add_judged(strip, bench, &no_defense, attacked, sample->label, "Attacked");
    add_judged(strip, bench, trial->defense, attacked, sample->label, "Purified");
    g_string_append(strip, "</div></figure>\n");
    return strip;
}

/* Trials with an attack and a defense, unless the study has none of either. */
static GPtrArray *trials_to_show(const Study *study)
{
    const Pipeline *pipeline = study->pipeline;
    GPtrArray *shown = g_ptr_array_new();
    for (size_t t = study->trial_count > pipeline->defense_count ? pipeline->defense_count : 0;
         t < study->trial_count; t++) {
        const struct trial *trial = &study->trials[t];
        if (is_typical(study, trial) &&
            (trial->defense->method != METHOD_NONE || pipeline->defense_count == 1))
            g_ptr_array_add(shown, (void *)trial);
    }
    return shown;
}

void illustrate_samples(const Study *study, Bench *bench, GString *page)
{
    g_autoptr(GPtrArray) trials = trials_to_show(study);
    g_autoptr(GArray) draws = first_draws(study->dataset, MAX_STRIPS);
    size_t count =
        MIN(CLAMP(trials->len, LEAST_STRIPS, MAX_STRIPS), (size_t)trials->len * draws->len);
    GString *strips[MAX_STRIPS];
#pragma omp parallel for schedule(dynamic)
    for (size_t i = 0; i < count; i++)
        strips[i] = make_strip(study, bench, trials->pdata[i * trials->len / count],
                               g_array_index(draws, size_t, i % draws->len));
    for (size_t i = 0; i < count; i++) {
        g_string_append(page, strips[i]->str);
        g_string_free(strips[i], true);
    }
}
