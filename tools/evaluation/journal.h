/* The outcomes of an unfinished evaluation, kept in the cache so that the same command resumes. The
 * file is named by a hash of all that outcomes depend on, the program included, and a line is found
 * by its image's pixels and label. So nothing stale can be recalled. */
#pragma once

#include "tools/evaluation/trial.h"

typedef struct journal Journal;

/* If the cache cannot be written, it says so on standard error, and the journal keeps nothing. */
Journal *journal_open(const Study *study);
void journal_free(Journal *journal);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Journal, journal_free)

/* Both are for any thread, and take an outcome for each trial. */
bool journal_recall(const Journal *journal, const Image *image, size_t label,
                    struct outcome *outcomes);
void journal_record(Journal *journal, const Image *image, size_t label,
                    const struct outcome *outcomes);

/* Once the results are safe. */
void journal_delete(Journal *journal);
