#include "model/codebook/patches.h"

#include "model/base/memory.h"

#include <string.h>

static size_t centre_count(size_t length, size_t stride, size_t reach)
{
    size_t regular = divide_up(length, stride);
    return (regular - 1) * stride + reach < length - 1 ? regular + 1 : regular;
}

PatchGrid *patch_grid_new(const struct codebook_shape *shape, size_t height, size_t width,
                          size_t stride)
{
    size_t reach = shape->patch / 2;
    PatchGrid *grid = g_new(PatchGrid, 1);
    *grid = (PatchGrid){.slice = {shape->depth, height, width},
                        .reach = reach,
                        .padded_width = width + 2 * reach,
                        .padded_height = height + 2 * reach,
                        .columns = centre_count(width, stride, reach),
                        .rows = centre_count(height, stride, reach),
                        .side = shape->patch,
                        .dimension = codeword_values(shape)};
    grid->padded = floats_new(patch_grid_padded_size(grid));

    uint32_t *origins = grid->origins = g_new(uint32_t, grid->rows * grid->columns);
    for (size_t column = 0; column < grid->columns; column++)
        origins[column] = MIN(column * stride, width - 1);
    for (size_t row = 1; row < grid->rows; row++) {
        uint32_t start = MIN(row * stride, height - 1) * grid->padded_width;
        for (size_t column = 0; column < grid->columns; column++)
            origins[row * grid->columns + column] = start + origins[column];
    }

    uint32_t *run = grid->runs = g_new(uint32_t, shape->depth * shape->patch);
    for (size_t channel = 0; channel < shape->depth; channel++)
        for (size_t y = 0; y < shape->patch; y++)
            *run++ = (channel * grid->padded_height + y) * grid->padded_width;
    return grid;
}

void patch_grid_free(PatchGrid *grid)
{
    if (!grid)
        return;
    g_free(grid->padded);
    g_free(grid->origins);
    g_free(grid->runs);
    g_free(grid);
}

struct patch_set patch_grid_load(PatchGrid *grid, const float *slice)
{
    size_t width = grid->slice.width;
    size_t height = grid->slice.height;
    size_t reach = grid->reach;
    float *out = grid->padded;
    for (size_t channel = 0; channel < grid->slice.channels; channel++) {
        for (size_t y = 0; y < grid->padded_height; y++, out += grid->padded_width) {
            const float *row =
                slice + (channel * height + MIN(MAX(y, reach) - reach, height - 1)) * width;
            memcpy(out + reach, row, width * sizeof *row);
            for (size_t x = 0; x < reach; x++) {
                out[x] = row[0];
                out[reach + width + x] = row[width - 1];
            }
        }
    }
    return (struct patch_set){grid->padded, grid->origins, grid->runs, grid->rows * grid->columns,
                              grid->side};
}

void patch_grid_copy(const PatchGrid *grid, size_t patch, float *values)
{
    const float *corner = grid->padded + grid->origins[patch];
    for (size_t run = 0; run * grid->side < grid->dimension; run++)
        for (size_t x = 0; x < grid->side; x++)
            *values++ = corner[grid->runs[run] + x];
}
