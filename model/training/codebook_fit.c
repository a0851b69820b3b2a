#include "model/training/codebook_fit.h"

#include "model/codebook/index.h"
#include "model/training/tree_fit.h"

#include <math.h>

#define MAX_SLICE_VALUES ((size_t)1 << 30) /* 4 GiB of samples */
#define USUAL_VALUES ((size_t)1 << 28)
#define MAX_CODEBOOK_VALUES ((size_t)1 << 28)

/* The exact search prunes by two coordinates, which say enough about a small patch of one channel,
 * and little about anything longer. */
static bool exact_is_quick(const struct codebook_shape *shape)
{
    size_t values = codeword_values(shape);
    return shape->codewords <= (values <= 9 ? 16384 : 256);
}

static size_t usual_samples(const struct codebook_shape *shape)
{
    size_t words = shape->codewords;
    if (shape->is_tree)
        return MAX(MIN(64 * words, 1 << 20), MIN(8 * words, USUAL_VALUES / codeword_values(shape)));
    return MIN(256 * words, USUAL_VALUES / shape->slices / codeword_values(shape));
}

static bool settle_sample_count(const struct codebook_shape *shape, size_t *count, GError **error)
{
    size_t values = codeword_values(shape);
    size_t stored = shape->is_tree ? packed_word_size(values) : values + 1;
    if (shape->codewords * shape->slices * stored > MAX_CODEBOOK_VALUES)
        return FAIL(error, "the codebook would pass 1 GiB; lower --codewords or --patch");
    if (*count == 0)
        *count = usual_samples(shape);
    if (*count * values > MAX_SLICE_VALUES)
        return FAIL(error, "--samples %zu would take more than 4 GiB; the most is %zu", *count,
                    MAX_SLICE_VALUES / values);
    return *count >= shape->codewords || FAIL(error, "--samples must be at least --codewords");
}

bool codebook_plan_settle(struct codebook_plan *plan, GError **error)
{
    struct codebook_shape *shape = &plan->shape;
    struct feature_layer *layer = &plan->sampling.layer;
    const Classifier *classifier = plan->sampling.classifier;
    const struct framing *framing = &classifier->description->framing;
    bool on_image = codebook_is_for_image(shape);
    *layer = (struct feature_layer){0, {3, framing->height, framing->width}};
    if (!on_image &&
        !(classifier_check_insides(classifier, "a layer other than the image", error) &&
          network_find_layer(classifier->network, shape->layer, layer, error)))
        return false;
    if (shape->depth == 0)
        shape->depth = on_image ? 1 : 4;
    if (layer->shape.channels % shape->depth != 0)
        return FAIL(error, "--depth %zu does not divide the %zu channels of layer %s", shape->depth,
                    layer->shape.channels, shape->layer);
    shape->slices = layer->shape.channels / shape->depth;
    shape->is_tree =
        plan->search == SEARCH_AUTO ? !exact_is_quick(shape) : plan->search == SEARCH_TREE;
    if (plan->iterations == 0)
        plan->iterations = 20;
    return codebook_shape_check(shape, error) &&
           settle_sample_count(shape, &plan->sampling.count, error);
}

/* One of the two arrays is filled. */
struct fitted {
    struct search_index *slices;
    struct word_tree *trees;
    size_t done;
    double error_sum;
};

static void fit_slice(const struct codebook_plan *plan, const float *samples, size_t slice,
                      struct fitted *fitted)
{
    const struct codebook_shape *shape = &plan->shape;
    const struct kmeans_job job = {samples,          plan->sampling.count, codeword_values(shape),
                                   shape->codewords, plan->iterations,     plan->sampling.seed};
    double error = 0;
    if (shape->is_tree) {
        fitted->trees[slice] = tree_fit(&job, &error);
    } else {
        g_autofree float *words = kmeans_fit(&job, &error);
        if (codebook_is_for_image(shape)) /* whole levels make the search exact */
            for (size_t i = 0; i < job.centres * job.dimension; i++)
                words[i] = roundf(words[i]);
        fitted->slices[slice] =
            index_build(words, job.centres, job.dimension, codebook_is_for_image(shape));
    }
#pragma omp critical
    {
        fitted->done++;
        fitted->error_sum += error;
        if (plan->report)
            plan->report(plan->context, fitted->done,
                         sqrt(fitted->error_sum / (double)fitted->done));
    }
}

bool codebook_fit(const struct codebook_plan *plan, struct origin origin, const char *path,
                  GError **error)
{
    const struct codebook_shape *shape = &plan->shape;
    g_autofree struct search_index *slices = g_new0(struct search_index, shape->slices);
    g_autofree struct word_tree *trees = g_new0(struct word_tree, shape->slices);
    struct fitted fitted = {slices, trees};
    size_t values = plan->sampling.count * codeword_values(shape);
    size_t at_once = MAX(USUAL_VALUES * 9 / 8 / values, 1); /* slices whose samples are in memory */
    for (size_t first = 0; first < shape->slices; first += at_once) {
        size_t count = MIN(shape->slices - first, at_once);
        g_autofree float *samples = patch_samples_draw(&plan->sampling, shape, first, count);
        /* Flat k-means uses every core by itself. */
#pragma omp parallel for schedule(dynamic) if (shape->is_tree)
        for (size_t s = 0; s < count; s++)
            fit_slice(plan, samples + s * values, first + s, &fitted);
    }
    if (!codebook_is_for_image(shape))
        origin.classifier = plan->sampling.classifier->fingerprint;
    bool written = shape->is_tree ? codebook_write_trees(path, shape, trees, &origin, error)
                                  : codebook_write(path, shape, slices, &origin, error);
    for (size_t s = 0; s < shape->slices; s++) {
        index_clear(&slices[s]);
        tree_clear(&trees[s]);
    }
    return written;
}
