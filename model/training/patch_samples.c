#include "model/training/patch_samples.h"

#include "model/base/memory.h"
#include "model/base/random.h"
#include "model/codebook/patches.h"
#include "model/training/augment.h"

/* The samples that one image is to supply. */
struct quota {
    PatchGrid *grid;
    GRand *random;
    float *samples;
    size_t first_slice, slices;
    size_t total, first, end;
};

static void take_samples(void *context, float *features, G_GNUC_UNUSED struct shape shape)
{
    const struct quota *quota = context;
    PatchGrid *grid = quota->grid;
    for (size_t s = 0; s < quota->slices; s++) {
        struct patch_set patches = patch_grid_load(
            grid, features + (quota->first_slice + s) * shape_elements(grid->slice));
        for (size_t i = quota->first; i < quota->end; i++) {
            size_t patch = random_below(quota->random, patches.count);
            patch_grid_copy(grid, patch, quota->samples + (s * quota->total + i) * grid->dimension);
        }
    }
}

float *patch_samples_draw(const struct sampling *sampling, const struct codebook_shape *shape,
                          size_t first_slice, size_t slices)
{
    const Classifier *classifier = sampling->classifier;
    const struct feature_layer *layer = &sampling->layer;
    const GPtrArray *images = sampling->images;
    size_t count = sampling->count;
    /* Taking more than a quarter of a view's patches would mostly repeat them. */
    size_t views = MAX(images->len, 4 * count / (layer->shape.height * layer->shape.width));
    float *samples = floats_new(slices * count * codeword_values(shape) + PATCH_OVERREAD);
#pragma omp parallel
    {
        g_autoptr(ClassifierSession) session = classifier_session_new(classifier, false);
        g_autoptr(PatchGrid) grid =
            patch_grid_new(shape, layer->shape.height, layer->shape.width, 1);
#pragma omp for schedule(dynamic)
        for (size_t i = 0; i < views; i++) {
            g_autoptr(GRand) random =
                g_rand_new_with_seed_array((const uint32_t[]){sampling->seed, i}, 2);
            struct quota quota = {grid,   random, samples,           first_slice,
                                  slices, count,  count * i / views, count * (i + 1) / views};
            if (quota.first == quota.end)
                continue;
            const Image *image = images->pdata[i % images->len];
            g_autoptr(Image) view =
                i < images->len ? image_copy(image)
                                : image_varied(image, &classifier->description->framing, random);
            if (layer->node == 0) {
                g_autofree float *planes = image_to_planes(view);
                take_samples(&quota, planes, layer->shape);
            } else {
                classifier_run(classifier, session, view,
                               &(struct hook){layer->node, take_samples, &quota, true}, 1);
            }
        }
    }
    return samples;
}
