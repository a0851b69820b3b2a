/* The vector kernels of one instruction set. The build defines VARIANT as its name. */
#pragma once

#include "model/kernels/kernels.h"
#include "model/kernels/simd.h"

#include <glib.h>

#define OF_VARIANT(name) G_PASTE(name##_, VARIANT)

void OF_VARIANT(dense)(const struct dense_job *job);
void OF_VARIANT(list_nonzeros)(const float *source, const uint32_t *origins, const float *gains,
                               size_t channels, const struct nonzeros *list);
void OF_VARIANT(scatter)(const struct scatter_job *job);
void OF_VARIANT(predict)(const struct short_job *job);
void OF_VARIANT(convolve)(const struct window_job *job);
void OF_VARIANT(greedy)(const struct greedy_job *job);
void OF_VARIANT(nearest)(const struct search_index *index, const struct patch_set *patches,
                         uint32_t *winners);
void OF_VARIANT(descend)(const struct word_tree *tree, const uint8_t *patches, size_t count,
                         uint32_t *winners);
void OF_VARIANT(blend_rows)(uint8_t *out, const uint8_t *rows, const int32_t *weights, size_t taps);
