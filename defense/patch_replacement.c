#include "defense/patch_replacement.h"

#include "model/base/crew.h"
#include "model/base/memory.h"
#include "model/codebook/tree.h"

#include <math.h>
#include <string.h>

enum {
    LEAST_SHARED_PATCHES = 4096
};

const char *const strategy_names[] = {"plain", "l2", "linf", "linear", NULL};

/* Moves `patch` towards `word`, under the l2 or the linf strategy. */
static void move_towards(const float *word, size_t dimension,
                         const struct replacement_settings *settings, float *patch)
{
    float share = 1;
    float limit = settings->strategy == STRATEGY_LINF ? settings->strength : FLT_MAX;
    if (settings->strategy == STRATEGY_L2) {
        float squared_distance = FLT_MIN;
        for (size_t d = 0; d < dimension; d++)
            squared_distance += (word[d] - patch[d]) * (word[d] - patch[d]);
        share = MIN(settings->strength / sqrtf(squared_distance), 1.0F);
    }
    for (size_t d = 0; d < dimension; d++)
        patch[d] += MIN(MAX(share * (word[d] - patch[d]), -limit), limit);
}

/* out[0..count) += values[0..count), four at a time. Up to PATCH_OVERREAD more of each are read,
 * and those of `out` are written back unchanged. */
static inline void add_run(float *out, const float *values, size_t count)
{
    typedef float quad __attribute__((vector_size(16), aligned(4)));
    typedef int32_t quad_mask __attribute__((vector_size(16)));
    for (size_t x = 0; x < count; x += 4) {
        quad_mask wanted = (quad_mask){0, 1, 2, 3} < (int32_t)(count - x);
        *(quad *)(out + x) += (quad)(wanted & (quad_mask) * (const quad *)(values + x));
    }
}

/* Adds the replacements for one row of patches. Those added one after another do not overlap, or
 * each would wait for the last one's stores. `settings` is NULL to add the words as they are.
 * Inlining lets the usual case have its own constants. */
static inline __attribute__((always_inline)) void
add_row(const PatchGrid *grid, size_t side, size_t runs, size_t first, const float *words,
        size_t word_step, const uint32_t *winners, const struct replacement_settings *settings,
        float *moved, float *restrict sums)
{
    const size_t apart = round_up(side, 4);
    for (size_t phase = 0; phase < apart; phase++) {
        for (size_t p = first + phase; p < first + grid->columns; p += apart) {
            // NOLINTNEXTLINE(clang-analyzer-security.ArrayBound): p < rows * columns
            const float *replacement = words + winners[p] * word_step;
            if (settings) {
                patch_grid_copy(grid, p, moved);
                move_towards(replacement, runs * side, settings, moved);
                replacement = moved;
            }
            for (size_t run = 0; run < runs; run++)
                add_run(sums + grid->origins[p] + grid->runs[run], replacement + run * side, side);
        }
    }
}

/* sums, laid out like grid->padded, gains every patch's replacement. */
static void add_replacements(const PatchGrid *grid, const float *words, size_t word_step,
                             const uint32_t *winners, const struct replacement_settings *settings,
                             float *sums)
{
    float moved[MAX_PATCH_VALUES + PATCH_OVERREAD] = {0};
    const struct replacement_settings *partial =
        settings->strategy == STRATEGY_L2 || settings->strategy == STRATEGY_LINF ? settings : NULL;
    size_t runs = grid->dimension / grid->side;
    for (size_t first = 0; first < grid->rows * grid->columns; first += grid->columns) {
        if (grid->side == 3 && runs == 3 && !partial)
            add_row(grid, 3, 3, first, words, word_step, winners, NULL, moved, sums);
        else if (grid->side == 3 && runs == 9 && !partial)
            add_row(grid, 3, 9, first, words, word_step, winners, NULL, moved, sums);
        else
            add_row(grid, grid->side, runs, first, words, word_step, winners, partial, moved, sums);
    }
}

/* How many patches cover each padded position along one axis. Their origins along it are
 * origins[0], origins[step], ..., in multiples of `unit`. */
static float *count_cover(const PatchGrid *grid, size_t count, size_t step, size_t unit,
                          size_t length)
{
    float *cover = g_new0(float, length);
    for (size_t i = 0; i < count; i++)
        for (size_t within = 0; within <= 2 * grid->reach; within++)
            cover[grid->origins[i * step] / unit + within]++;
    return cover;
}

struct search {
    const struct search_index *index;
    struct patch_set patches;
    size_t parts;
    uint32_t *winners;
};

static void search_part(void *context, size_t part)
{
    const struct search *search = context;
    struct patch_set own = search->patches;
    size_t first = part * own.count / search->parts;
    own.count = (part + 1) * own.count / search->parts - first;
    own.origins += first;
    kernels_active()->nearest(search->index, &own, search->winners + first);
}

struct replacement {
    const Codebook *codebook;
    const struct replacement_settings *settings;
    float *features;
    struct shape shape;
    size_t parts;
};

/* The linear strategy is linear in the words, so it is applied here, to their mean. */
static void write_means(const PatchGrid *grid, const struct replacement_settings *settings,
                        const float *restrict sums, const float *cover_x, const float *cover_y,
                        float *restrict features)
{
    const size_t reach = grid->reach;
    const size_t width = grid->slice.width;
    const float share = settings->strategy == STRATEGY_LINEAR ? settings->strength : 1;
    for (size_t channel = 0; channel < grid->slice.channels; channel++) {
        for (size_t y = reach; y < reach + grid->slice.height; y++, features += width) {
            const float *row = sums + (channel * grid->padded_height + y) * grid->padded_width;
            for (size_t x = 0; x < width; x++)
                features[x] = share * (row[reach + x] / (cover_y[y] * cover_x[reach + x])) +
                              (1 - share) * features[x];
        }
    }
}

static void replace_slices(void *context, size_t part)
{
    const struct replacement *job = context;
    const Codebook *codebook = job->codebook;
    g_autoptr(PatchGrid) grid = patch_grid_new(&codebook->shape, job->shape.height,
                                               job->shape.width, job->settings->stride);
    size_t count = grid->rows * grid->columns;
    g_autofree uint32_t *winners = g_new(uint32_t, count);
    g_autofree float *sums = floats_new(patch_grid_padded_size(grid));
    g_autofree float *cover_x = count_cover(grid, grid->columns, 1, 1, grid->padded_width);
    g_autofree float *cover_y =
        count_cover(grid, grid->rows, grid->columns, grid->padded_width, grid->padded_height);
    /* A tree's words are bytes, so each patch gets a float copy of its own. */
    size_t copies = codebook->trees ? count : 0;
    size_t word_step = codebook->trees ? round_up(grid->dimension, 4) : grid->dimension;
    g_autofree float *decoded = floats_new(copies * word_step + PATCH_OVERREAD);
    for (size_t p = 0; p < copies; p++)
        winners[p] = (uint32_t)p;

    size_t slices = codebook->shape.slices;
    for (size_t s = part * slices / job->parts; s < (part + 1) * slices / job->parts; s++) {
        float *features = job->features + s * shape_elements(grid->slice);
        struct patch_set patches = patch_grid_load(grid, features);
        size_t parts = count >= LEAST_SHARED_PATCHES ? crew_size() : 1;
        if (codebook->trees)
            tree_quantise(&codebook->trees[s], grid, decoded);
        else
            crew_share(parts, search_part,
                       &(struct search){&codebook->slices[s], patches, parts, winners});
        memset(sums, 0, patch_grid_padded_size(grid) * sizeof *sums);
        add_replacements(grid, codebook->trees ? decoded : codebook->slices[s].words, word_step,
                         winners, job->settings, sums);
        write_means(grid, job->settings, sums, cover_x, cover_y, features);
    }
}

/* Threads share out the slices if there are enough, and otherwise each slice's search. */
void replace_patches(const Codebook *codebook, const struct replacement_settings *settings,
                     float *features, struct shape shape)
{
    size_t threads = crew_size();
    struct replacement job = {codebook, settings, .shape = shape,
                              .parts = codebook->shape.slices >= 2 * threads ? threads : 1};
    job.features = features;
    crew_share(job.parts, replace_slices, &job);
}

void replace_image_patches(const Codebook *codebook, const struct replacement_settings *settings,
                           Image *image)
{
    g_autofree float *planes = image_to_planes(image);
    replace_patches(codebook, settings, planes, (struct shape){3, image->height, image->width});
    image_from_planes(image, planes);
}

void linear_replacement_backward(const Codebook *codebook, float strength, const Image *image,
                                 const float *d_result, float *gradient)
{
    size_t reach = codebook->shape.patch / 2;
    size_t width = image->width;
    for (size_t i = 0; i < image_bytes(image); i++) {
        size_t x = i / 3 % width;
        size_t y = i / 3 / width;
        float sum = 0;
        float count = 0;
        for (size_t v = y - MIN(y, reach); v < MIN(y + reach + 1, image->height); v++) {
            for (size_t u = x - MIN(x, reach); u < MIN(x + reach + 1, width); u++) {
                sum += d_result[(v * width + u) * 3 + i % 3];
                count++;
            }
        }
        gradient[i] += strength * sum / count + (1 - strength) * d_result[i];
    }
}
