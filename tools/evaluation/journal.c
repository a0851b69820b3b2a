/* Each line is {"image": HASH, "outcomes": [class, linf, l2 squared, steps, ...]}. One that a crash
 * cut short does not parse, and its image is done again. */
#include "tools/evaluation/journal.h"

#include "model/base/paths.h"

#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <xxhash.h>

enum {
    FIELDS = 4
};

struct journal {
    const Study *study;
    char *path;
    FILE *file;
    GHashTable *earlier; /* outcomes by image key */
};

static uint64_t hash_text(const char *text, uint64_t hash)
{
    return text ? XXH3_64bits_withSeed(text, strlen(text), hash) : hash;
}

static uint64_t hash_file(const char *path, uint64_t hash)
{
    g_autoptr(GMappedFile) file = g_mapped_file_new(path, false, NULL);
    return file ? XXH3_64bits_withSeed(g_mapped_file_get_contents(file),
                                       g_mapped_file_get_length(file), hash)
                : hash;
}

static uint64_t hash_classifier(const Classifier *classifier, uint64_t hash)
{
    const Description *description = classifier->description;
    hash = XXH3_64bits_withSeed(description->mean, sizeof description->mean, hash);
    hash = XXH3_64bits_withSeed(description->std, sizeof description->std, hash);
    g_autofree char *form =
        g_strdup_printf("%d %d %s", description->layout, description->blue_first,
                        description->output ? description->output : "");
    hash = hash_text(form, hash);
    hash = hash_text(precision_names[classifier->precision], hash);
    return hash_text(classifier->fingerprint, hash);
}

static uint64_t hash_trial(const struct trial *trial, uint64_t hash)
{
    const struct defense *defense = trial->defense;
    g_autofree char *text =
        g_strdup_printf("%s %s %zu %zu %zu", defense->name, trial->attack->name,
                        trial->budget.epsilon, trial->budget.steps, trial->budget.restarts);
    for (size_t i = 0; i < defense->layer_count; i++)
        hash =
            hash_text(json_string(defense->layers[i].codebook->file->metadata, "checksum"), hash);
    if (defense->pixelcnn)
        hash = hash_text(json_string(defense->pixelcnn->file->metadata, "checksum"), hash);
    return hash_text(text, hash);
}

static uint64_t hash_study(const Study *study)
{
    uint64_t hash = hash_text(study->pipeline->name, hash_file("/proc/self/exe", study->seed));
    g_autofree char *folder = g_canonicalize_filename(study->data, NULL);
    hash = hash_text(folder, hash + study->limit); /* so that one run never deletes another's */
    const GPtrArray *sections = study->config->file->sections;
    for (size_t s = 0; s < sections->len; s++) {
        const IniSection *section = sections->pdata[s];
        hash = hash_text(section->name, hash);
        for (size_t i = 0; i < section->settings->len; i++) {
            const struct ini_setting *setting = section->settings->pdata[i];
            hash = hash_text(setting->value, hash_text(setting->key, hash));
        }
    }
    hash = hash_classifier(study->pipeline->classifier, hash);
    if (study->source.classifier)
        hash = hash_classifier(study->source.classifier, hash);
    for (size_t t = 0; t < study->trial_count; t++)
        hash = hash_trial(&study->trials[t], hash);
    return hash;
}

static char *image_key(const Image *image, size_t label)
{
    return g_strdup_printf("%016" PRIx64, image_hash(image, label));
}

static void read_line(Journal *journal, const char *line)
{
    size_t count = journal->study->trial_count;
    g_autoptr(cJSON) object = json_parse_object(line, strlen(line));
    const cJSON *list = json_member(object, "outcomes");
    const cJSON *item = list ? list->child : NULL;
    g_autofree struct outcome *outcomes = g_new(struct outcome, count);
    for (size_t t = 0; t < count; t++) {
        size_t fields[FIELDS];
        for (size_t f = 0; f < FIELDS; f++, item = item->next)
            if (!item || !json_to_size(item, (size_t)1 << 50, &fields[f]))
                return;
        outcomes[t] =
            (struct outcome){fields[0], {(int)fields[1], sqrt((double)fields[2])}, fields[3]};
    }
    if (json_string(object, "image"))
        g_hash_table_insert(journal->earlier, g_strdup(json_string(object, "image")),
                            g_steal_pointer(&outcomes));
}

Journal *journal_open(const Study *study)
{
    g_autofree char *name = g_strdup_printf("%016" PRIx64 ".jsonl", hash_study(study));
    Journal *journal = g_new(Journal, 1);
    *journal = (Journal){study, paths_in_cache("evaluations", name), NULL,
                         g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free)};
    g_autofree char *folder = g_path_get_dirname(journal->path);
    if (g_mkdir_with_parents(folder, 0777) == 0)
        journal->file = fopen(journal->path, "a+e");
    if (!journal->file) {
        fprintf(stderr, "this run cannot be resumed: %s: %s\n", folder, g_strerror(errno));
        return journal;
    }
    g_autofree char *line = NULL;
    size_t capacity = 0;
    while (getline(&line, &capacity, journal->file) > 0)
        read_line(journal, line);
    if (g_hash_table_size(journal->earlier))
        fprintf(stderr, "resuming: %u images are done\n", g_hash_table_size(journal->earlier));
    return journal;
}

void journal_free(Journal *journal)
{
    if (!journal)
        return;
    if (journal->file)
        fclose(journal->file);
    g_hash_table_unref(journal->earlier);
    g_free(journal->path);
    g_free(journal);
}

bool journal_recall(const Journal *journal, const Image *image, size_t label,
                    struct outcome *outcomes)
{
    g_autofree char *key = image_key(image, label);
    const struct outcome *earlier = g_hash_table_lookup(journal->earlier, key);
    if (earlier)
        memcpy(outcomes, earlier, journal->study->trial_count * sizeof *outcomes);
    return earlier;
}

void journal_record(Journal *journal, const Image *image, size_t label,
                    const struct outcome *outcomes)
{
    if (!journal->file)
        return;
    g_autofree char *key = image_key(image, label);
    g_autoptr(cJSON) object = cJSON_CreateObject();
    cJSON_AddStringToObject(object, "image", key);
    cJSON *list = cJSON_AddArrayToObject(object, "outcomes");
    for (const struct outcome *o = outcomes; o < outcomes + journal->study->trial_count; o++) {
        const double fields[FIELDS] = {(double)o->predicted, o->change.linf,
                                       round(o->change.l2 * o->change.l2),
                                       (double)o->steps_to_break};
        for (size_t f = 0; f < FIELDS; f++)
            cJSON_AddItemToArray(list, cJSON_CreateNumber(fields[f]));
    }
    g_autofree char *line = cJSON_PrintUnformatted(object);
    fprintf(journal->file, "\n%s", line); /* the break first, to end a line that was cut short */
    fflush(journal->file);
}

void journal_delete(Journal *journal)
{
    remove(journal->path);
}
