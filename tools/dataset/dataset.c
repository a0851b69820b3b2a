#include "tools/dataset/dataset.h"

#include "tools/dataset/label_file.h"
#include "tools/image_folder.h"
#include "tools/progress.h"

#include <stdatomic.h>
#include <stdio.h>
#include <xxhash.h>

enum {
    MISSING_FILES_NAMED = 10
};

/* Under any case, since not every system tells them apart. */
static char *find_label_file(const char *folder)
{
    g_autoptr(GDir) directory = g_dir_open(folder, 0, NULL);
    const char *name = NULL;
    while (directory && (name = g_dir_read_name(directory)))
        if (g_ascii_strcasecmp(name, LABEL_FILE) == 0)
            return g_build_filename(folder, name, NULL);
    return NULL;
}

static bool label_by_file(Dataset *dataset, const char *path, const GPtrArray *files,
                          const ClassNames *names, size_t *labels, GError **error)
{
    GPtrArray *missing = dataset->unreadable;
    dataset->has_label_file = true;
    dataset->other_files -= MIN(dataset->other_files, 1);
    if (!label_file_read(path, files, names, labels, missing, error)) {
        g_prefix_error(error, "%s: ", path);
        return false;
    }
    for (size_t i = 0; i < MIN(missing->len, MISSING_FILES_NAMED); i++)
        fprintf(stderr, "skipping %s: %s names it, and no one image matches\n",
                (char *)missing->pdata[i], LABEL_FILE);
    if (missing->len > MISSING_FILES_NAMED)
        fprintf(stderr, "skipping %u more such rows\n", missing->len - MISSING_FILES_NAMED);
    return true;
}

static bool label_by_folder(const Dataset *dataset, const GPtrArray *files, const ClassNames *names,
                            size_t *labels, GError **error)
{
    g_autoptr(GPtrArray) folders = g_ptr_array_new_with_free_func(g_free);
    for (size_t f = 0; f < files->len; f++) { /* sorted, so a folder's files are together */
        const char *file = files->pdata[f];
        labels[f] = UNLABELLED;
        if (!strchr(file, '/'))
            continue;
        g_autofree char *folder = g_strndup(file, strcspn(file, "/"));
        if (folders->len == 0 || !g_str_equal(folder, folders->pdata[folders->len - 1]))
            g_ptr_array_add(folders, g_steal_pointer(&folder));
        labels[f] = folders->len - 1;
    }
    g_autofree size_t *classes = g_new(size_t, folders->len);
    if (!class_names_resolve(names, (const char *const *)folders->pdata, folders->len, classes,
                             error)) {
        g_prefix_error(error, "%s has no %s, so its subfolders must be classes: ", dataset->folder,
                       LABEL_FILE);
        return false;
    }
    for (size_t f = 0; f < files->len; f++)
        labels[f] = labels[f] == UNLABELLED ? UNLABELLED : classes[labels[f]];
    return true;
}

struct draw {
    uint64_t round, luck;
    size_t sample;
};

static int compare_draws(const void *first, const void *second)
{
    const struct draw *a = first;
    const struct draw *b = second;
    if (a->round != b->round)
        return a->round < b->round ? -1 : 1;
    if (a->luck != b->luck)
        return a->luck < b->luck ? -1 : 1;
    return a->sample < b->sample ? -1 : 1;
}

/* Shuffles by a hash of the name. A sample's round is then how many of its class come before it. */
static size_t *order_draws(const Dataset *dataset, uint64_t seed)
{
    g_autofree struct draw *draws = g_new(struct draw, dataset->count);
    for (size_t i = 0; i < dataset->count; i++) {
        g_autofree char *stem = without_extension(dataset->samples[i].file);
        draws[i] = (struct draw){0, XXH3_64bits_withSeed(stem, strlen(stem), seed), i};
    }
    qsort(draws, dataset->count, sizeof *draws, compare_draws);
    g_autofree size_t *drawn = g_new0(size_t, dataset->pipeline->classifier->classes);
    for (size_t i = 0; i < dataset->count; i++)
        draws[i].round = drawn[dataset->samples[draws[i].sample].label]++;
    qsort(draws, dataset->count, sizeof *draws, compare_draws);
    size_t *order = g_new(size_t, dataset->count);
    for (size_t i = 0; i < dataset->count; i++)
        order[i] = draws[i].sample;
    return order;
}

Dataset *dataset_open(const char *folder, const Pipeline *pipeline, uint64_t seed, GError **error)
{
    g_autoptr(Dataset) dataset = g_new(Dataset, 1);
    *dataset = (Dataset){.pipeline = pipeline,
                         .folder = g_strdup(folder),
                         .unreadable = g_ptr_array_new_with_free_func(g_free)};
    g_autoptr(GPtrArray) files = g_ptr_array_new_with_free_func(g_free);
    g_autofree char *prefix = g_build_filename(folder, "/", NULL);
    if (!image_folder_list(folder, files, &dataset->other_files, error))
        return NULL;
    for (size_t f = 0; f < files->len; f++) {
        char *path = files->pdata[f];
        memmove(path, path + strlen(prefix), strlen(path) - strlen(prefix) + 1);
    }

    g_autoptr(ClassNames) names = class_names_new(pipeline->classifier);
    g_autofree size_t *labels = g_new(size_t, files->len);
    g_autofree char *label_file = find_label_file(folder);
    if (!(label_file ? label_by_file(dataset, label_file, files, names, labels, error)
                     : label_by_folder(dataset, files, names, labels, error)))
        return NULL;
    dataset->samples = g_new0(struct sample, files->len);
    for (size_t f = 0; f < files->len; f++)
        if (labels[f] != UNLABELLED)
            dataset->samples[dataset->count++] =
                (struct sample){g_steal_pointer(&files->pdata[f]), labels[f]};
    if (dataset->count == 0)
        return FAIL_NULL(error, "%s has no labels: it needs a subfolder for each class, or a %s",
                         folder, LABEL_FILE);
    dataset->unlabelled = files->len - dataset->count;
    dataset->draws = order_draws(dataset, seed);
    if (dataset->other_files)
        fprintf(stderr, "files skipped for not being images: %zu\n", dataset->other_files);
    if (dataset->unlabelled)
        fprintf(stderr, "images skipped for having no label: %zu\n", dataset->unlabelled);
    return g_steal_pointer(&dataset);
}

void dataset_free(Dataset *dataset)
{
    if (!dataset)
        return;
    for (size_t i = 0; i < dataset->count; i++)
        g_free(dataset->samples[i].file);
    g_free(dataset->samples);
    g_free(dataset->draws);
    g_ptr_array_unref(dataset->unreadable);
    g_free(dataset->folder);
    g_free(dataset);
}

Image *dataset_load(const Dataset *dataset, size_t sample)
{
    const Pipeline *pipeline = dataset->pipeline;
    g_autofree char *path = g_build_filename(dataset->folder, dataset->samples[sample].file, NULL);
    return image_load(path, &pipeline->classifier->description->framing, pipeline->max_pixels);
}

/* Each pass takes as many draws as are still wanted, so the sample does not depend on timing. */
bool dataset_walk(Dataset *dataset, size_t limit, const char *task, sample_visitor *visit,
                  void *context, GError **error)
{
    size_t wanted = MIN(limit, dataset->count);
    struct progress progress = progress_start(task, 0, (double)wanted);
    size_t done = 0;
    atomic_bool failed = false;
    for (size_t first = 0, end = 0; done < wanted && !failed; first = end) {
        end = first + wanted - done;
#pragma omp parallel for schedule(dynamic)
        for (size_t draw = first; draw < end; draw++) {
            if (failed)
                continue;
            struct sample *sample = &dataset->samples[dataset->draws[draw]];
            g_autoptr(Image) image = dataset_load(dataset, dataset->draws[draw]);
            g_autoptr(GError) failure = NULL;
            sample->used = image && visit(context, dataset->draws[draw], image, &failure);
#pragma omp critical
            {
                if (failure && !atomic_exchange(&failed, true))
                    g_propagate_error(error, g_steal_pointer(&failure));
                done += sample->used;
                if (sample->used)
                    progress_show(&progress, (double)done, "%zu of %zu images", done, wanted);
            }
        }
        for (size_t draw = first; draw < end; draw++) {
            const struct sample *sample = &dataset->samples[dataset->draws[draw]];
            if (!sample->used)
                g_ptr_array_add(dataset->unreadable, g_strdup(sample->file));
        }
        wanted = MIN(wanted, done + dataset->count - end);
    }
    progress_erase();
    return !failed && (done > 0 || FAIL(error, "no image in %s could be read", dataset->folder));
}
