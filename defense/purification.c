#include "defense/purification.h"

#include "model/pixelcnn/context.h"

static Image *replace_in_image(const struct defense *defense, const Image *image)
{
    Image *result = image_copy(image);
    for (size_t i = 0; i < defense->layer_count; i++)
        if (defense->layers[i].node == 0)
            replace_image_patches(defense->layers[i].codebook, &defense->layers[i].settings,
                                  result);
    return result;
}

static Image *deflect_background(const struct defense *defense, ClassifierSession *session,
                                 const Image *image)
{
    g_autofree float *map = activation_map(defense->mapper, session, image);
    return deflect(&defense->deflection, image, map);
}

static struct purification walk_curves(Workspace *workspace, const struct defense *defense,
                                       const Image *image)
{
    const float *guide = NULL;
    if (defense->encoder)
        guide = encoder_run(workspace_encoder_session(workspace, defense->encoder), image);
    if (defense->scan.encoder_alone)
        return (struct purification){1, {guide_follow(guide, image, (int)defense->scan.epsilon)}};
    struct scan_job jobs[TURN_COUNT];
    struct purification result = {
        pixel_defend_jobs(&defense->scan, workspace->random, image, jobs)};
    for (size_t i = 0; i < result.count; i++)
        jobs[i].guide = guide;
    result.scan = scan_run(defense->pixelcnn, defense->folded, defense->curve,
                           (int)defense->scan.epsilon, jobs, result.count, result.images);
    for (size_t i = 0; i < result.count && defense->scan.gain > 1; i++)
        pixel_defend_amplify(&defense->scan, image, result.images[i]);
    return result;
}

struct purification purify_image(Workspace *workspace, const struct defense *defense,
                                 const Image *image)
{
    switch (method_family(defense->method)) {
    case FAMILY_PIXEL_DEFEND:
        return walk_curves(workspace, defense, image);
    case FAMILY_REPLACEMENT:
        return (struct purification){1, {replace_in_image(defense, image)}};
    case FAMILY_SQUEEZE:
        return (struct purification){1, {squeeze(&defense->squeeze, image)}};
    case FAMILY_DEFLECTION:
        return (struct purification){1, {deflect_background(defense, workspace->session, image)}};
    default:
        return (struct purification){1, {image_copy(image)}};
    }
}

void purification_clear(struct purification *purification)
{
    for (size_t i = 0; i < purification->count; i++)
        g_free(purification->images[i]);
    scan_free(purification->scan);
}

static void curves_backward(Workspace *workspace, const struct purification *purification,
                            const struct defense *defense, const Image *image,
                            const float *const *d_images, float *gradient)
{
    g_autofree float *d_guide =
        g_new0(float, defense->encoder ? image->width * image->height *GUIDE_CHANNELS : 0);
    struct scan_derivatives jobs[TURN_COUNT];
    size_t size = image_bytes(image);
    g_autofree float *d_curves =
        defense->scan.gain > 1 ? g_new(float, (purification->count * size)) : NULL;
    for (size_t i = 0; i < purification->count; i++) {
        jobs[i] = (struct scan_derivatives){d_curves ? d_curves + i * size : d_images[i], gradient,
                                            d_guide};
        if (d_curves)
            pixel_defend_amplify_backward(&defense->scan, image, purification->images[i],
                                          d_images[i], d_curves + i * size, gradient);
    }
    if (purification->scan)
        scan_backward(purification->scan, jobs, NULL);
    else
        guide_follow_backward(image, purification->images[0], (int)defense->scan.epsilon,
                              d_images[0], d_guide, gradient);
    if (defense->encoder)
        encoder_backward(workspace_encoder_tape(workspace, defense->encoder), image, d_guide,
                         gradient, NULL);
}

static const struct replaced_layer *find_reversing_layer(const struct defense *defense)
{
    for (size_t i = 0; i < defense->layer_count; i++) {
        const struct replaced_layer *layer = &defense->layers[i];
        if (layer->node == 0 && layer->settings.strategy == STRATEGY_LINEAR &&
            layer->settings.strength > 1)
            return layer;
    }
    return NULL;
}

void purification_backward(Workspace *workspace, const struct purification *purification,
                           const struct defense *defense, const Image *image,
                           const float *const *d_images, float *gradient)
{
    const struct replaced_layer *reversing = find_reversing_layer(defense);
    if (defense->pixelcnn) {
        curves_backward(workspace, purification, defense, image, d_images, gradient);
    } else if (reversing) {
        linear_replacement_backward(reversing->codebook, reversing->settings.strength, image,
                                    d_images[0], gradient);
    } else if (defense->squeeze.window > 1) {
        median_backward(&defense->squeeze, image, d_images[0], gradient);
    } else {
        for (size_t i = 0; i < image_bytes(image); i++)
            gradient[i] += d_images[0][i];
    }
}
