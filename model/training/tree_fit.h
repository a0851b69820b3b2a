/* Hierarchical k-means. */
#pragma once

#include "model/kernels/kernels.h"
#include "model/training/kmeans.h"

/* A tree of at most `job->centres` codewords, which owns its arrays. Samples must not be negative.
 */
struct word_tree tree_fit(const struct kmeans_job *job, double *mean_squared_error);
void tree_clear(struct word_tree *tree);
