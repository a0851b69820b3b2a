/* Builds the index that the search kernel uses. kernels.h describes its arrays. */
#pragma once

#include "model/kernels/kernels.h"

/* An index with only its sizes filled in. */
struct search_index index_outline(size_t words, size_t dimension);

/* An index over words[count][dimension], which owns its arrays. It holds the words in its own
 * order, and fills the last leaf with copies of the last word; a copy never wins a search.
 * `whole_levels` promises that words and patches are whole numbers from 0 to 255. */
struct search_index index_build(const float *words, size_t count, size_t dimension,
                                bool whole_levels);
void index_clear(struct search_index *index);
