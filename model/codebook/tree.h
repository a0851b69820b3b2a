/* Between a word tree's bytes (kernels.h) and floats. */
#pragma once

#include "model/codebook/patches.h"

/* The fewest that hold so many codewords. */
size_t tree_levels(size_t codewords);

void tree_encode(const struct word_tree *tree, const float *values, size_t count, uint8_t *bytes);

/* Writes the word that `winner` names. Up to PATCH_OVERREAD more values are written. */
void tree_decode(const struct word_tree *tree, uint32_t winner, float *values);

/* For the slice that is loaded in the grid, writes each patch's word to words[patches][dimension],
 * with the dimension rounded up to a multiple of four. */
void tree_quantise(const struct word_tree *tree, const PatchGrid *grid, float *words);
