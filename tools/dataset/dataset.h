/* A folder of labelled images: one subfolder for each class, or a labels.csv. */
#pragma once

#include "defense/pipeline.h"

struct sample {
    char *file; /* inside the folder */
    size_t label;
    bool used; /* by dataset_walk */
};

typedef struct dataset {
    const Pipeline *pipeline;
    char *folder;
    bool has_label_file;
    size_t count;
    struct sample *samples; /* in the order of their names */
    /* The order in which a limit takes them: one from each class in turn. It depends only on the
     * seed, the names and the labels. */
    size_t *draws;
    size_t other_files, unlabelled;
    GPtrArray *unreadable; /* their names */
} Dataset;

/* Says on standard error what it leaves out. The pipeline must outlive the result. */
Dataset *dataset_open(const char *folder, const Pipeline *pipeline, uint64_t seed, GError **error);
void dataset_free(Dataset *dataset);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Dataset, dataset_free)

/* As the pipeline would see it. If it cannot be read, says why on standard error, and returns NULL.
 */
Image *dataset_load(const Dataset *dataset, size_t sample);

typedef bool sample_visitor(void *context, size_t sample, const Image *image, GError **error);

/* Visits `limit` readable samples, or all if there are fewer, on every core, and shows progress.
 * Fails if a visit does, or if no image can be read. */
bool dataset_walk(Dataset *dataset, size_t limit, const char *task, sample_visitor *visit,
                  void *context, GError **error);
