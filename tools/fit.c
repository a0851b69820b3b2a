#include "model/training/codebook_fit.h"
#include "tools/commands.h"
#include "tools/learning.h"
#include "tools/progress.h"

#include <stdio.h>

static void show_slice(void *context, size_t done, double rms_error)
{
    struct progress *progress = context;
    progress_show(progress, (double)done, "slice %zu of %.0f, rms error %.4g", done,
                  progress->total, rms_error);
}

bool command_fit(int argc, char **argv, GError **error)
{
    g_auto(Learning) learning = {0};
    g_autofree char *layer_name = NULL;
    g_autofree char *search = NULL;
    struct codebook_plan plan = {.shape = {.patch = 3, .codewords = 3927}, .iterations = 20};
    const struct option options[] = {
        LEARNING_OPTIONS(learning),
        {"layer", "NAME", "image (the default), stem, or a block such as layer1.0",
         .text = &layer_name},
        {"codewords", "K", "codewords for each slice", .size = &plan.shape.codewords, .least = 1,
         .most = MAX_CODEWORDS},
        {"patch", "SIDE", "a patch's side, which is odd", .size = &plan.shape.patch, .least = 1,
         .most = MAX_PATCH_SIDE},
        {"depth", "D", "channels in a slice (default 1 on the image, else 4)",
         .size = &plan.shape.depth, .least = 1, .most = MAX_PATCH_VALUES},
        {"search", "KIND", "exact, or tree (default: exact where that is quick)", .text = &search},
        {"samples", "N", "patches to learn from (default: 8 to 256 a codeword)",
         .size = &plan.sampling.count, .least = 1, .most = 1 << 30},
        {"iterations", "N", "k-means rounds", .size = &plan.iterations, .least = 1, .most = 10000},
        {0},
    };
    const struct usage usage = {.summary =
                                    "Learns one layer's Patch Replacement codebook by k-means.",
                                .example = "purify fit --classifier microsoft/resnet-50 --data "
                                           "photos --out image.codebook.safetensors",
                                .options = options};
    if (!learning_begin(&learning, &usage, argc, argv, error))
        return false;
    if (search && !g_str_equal(search, "exact") && !g_str_equal(search, "tree"))
        return FAIL(error, "--search must be exact or tree, not '%s'", search);
    if (search)
        plan.search = g_str_equal(search, "tree") ? SEARCH_TREE : SEARCH_EXACT;
    plan.shape.layer = layer_name ? layer_name : IMAGE_LAYER;
    plan.sampling.classifier = learning.classifier;
    plan.sampling.seed = learning.seed;
    g_autoptr(GPtrArray) images =
        codebook_plan_settle(&plan, error) ? learning_load_images(&learning, error) : NULL;
    if (!images)
        return false;

    fprintf(stderr, "sampling %zu patches of layer %s\n", plan.sampling.count, plan.shape.layer);
    struct progress progress = progress_start(
        plan.shape.is_tree ? "hierarchical k-means" : "k-means", 0, (double)plan.shape.slices);
    plan.sampling.images = images;
    plan.report = show_slice;
    plan.context = &progress;
    if (!codebook_fit(&plan, learning.origin, learning.out, error))
        return false;
    fprintf(stderr, "wrote %s\n", learning.out);
    return true;
}
