/* Where the patches of one slice lie. A patch is centred on every `stride`th position, and also on
 * the last one if that would otherwise be left uncovered. Past the border, the edge repeats. */
#pragma once

#include "model/codebook/codebook.h"
#include "model/network/graph.h"

typedef struct patch_grid {
    struct shape slice;
    size_t reach;                       /* patch side / 2 */
    size_t padded_width, padded_height; /* the slice with `reach` more on each side */
    size_t columns, rows;               /* of patches */
    size_t side, dimension;             /* of a patch */
    float *padded;
    uint32_t *origins; /* [rows][columns] */
    uint32_t *runs;    /* [depth * side]: where each of a patch's rows starts, from its origin */
} PatchGrid;

PatchGrid *patch_grid_new(const struct codebook_shape *shape, size_t height, size_t width,
                          size_t stride);
void patch_grid_free(PatchGrid *grid);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(PatchGrid, patch_grid_free)

/* With room for reading or writing whole vectors at the end. */
static inline size_t patch_grid_padded_size(const PatchGrid *grid)
{
    return grid->slice.channels * grid->padded_height * grid->padded_width + PATCH_OVERREAD;
}

/* Copies in slice[depth][height][width]. The result is good until the next call. */
struct patch_set patch_grid_load(PatchGrid *grid, const float *slice);

/* Writes the values of one patch of the loaded slice. */
void patch_grid_copy(const PatchGrid *grid, size_t patch, float *values);
