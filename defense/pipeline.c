#include "defense/pipeline.h"

#include "model/base/paths.h"

const struct defense no_defense = {.name = "none", .method = METHOD_NONE};

static bool check_origin(const Pipeline *pipeline, const char *path, const struct origin *origin,
                         GError **error)
{
    bool accepted = classifier_accepts(pipeline->classifier, origin, error);
    if (!accepted)
        g_prefix_error(error, "%s: ", path);
    return accepted;
}

static const PixelCnn *load_pixelcnn(Pipeline *pipeline, const Config *config,
                                     const IniSection *section, const char *key, GError **error)
{
    g_autofree char *path = ini_path(config->file, section, key, error);
    if (!path)
        return NULL;
    PixelCnn *net = g_hash_table_lookup(pipeline->pixelcnns, path);
    if (!net) {
        net = pixelcnn_open(path, error);
        g_hash_table_insert(pipeline->pixelcnns, g_strdup(path), net);
    }
    bool of_model = g_str_equal(section->kind, "model");
    if (net && of_model && pixelcnn_is_guided(net) != g_str_equal(key, "guided"))
        (void)FAIL(error, "%s belongs under '%s'", path,
                   pixelcnn_is_guided(net) ? "guided" : "pixelcnn");
    else if (net && check_origin(pipeline, path, &net->origin, error))
        return net;
    ini_blame(section, key, error);
    return NULL;
}

static bool load_calibration(Pipeline *pipeline, const Config *config, const IniSection *model,
                             GError **error)
{
    if (!ini_text(model, "calibration"))
        return true;
    g_autofree char *path = ini_path(config->file, model, "calibration", error);
    if (!path)
        return false;
    pipeline->calibration = calibration_open(path, error);
    return (pipeline->calibration &&
            check_origin(pipeline, path, &pipeline->calibration->origin, error)) ||
           ini_blame(model, "calibration", error);
}

static const Folded *load_folded(Pipeline *pipeline, const PixelCnn *net)
{
    if (pipeline->classifier->precision == PRECISION_FP32 || !folding_pays(net))
        return NULL;
    if (!g_hash_table_contains(pipeline->foldeds, net))
        g_hash_table_insert(pipeline->foldeds, (void *)net, folded_new(net));
    return g_hash_table_lookup(pipeline->foldeds, net);
}

static const Encoder *load_encoder(Pipeline *pipeline, const PixelCnn *net)
{
    const Classifier *classifier = pipeline->classifier;
    const struct framing *framing = &classifier->description->framing;
    if (!g_hash_table_contains(pipeline->encoders, net))
        g_hash_table_insert(pipeline->encoders, (void *)net,
                            encoder_new(net, framing->width, framing->height, classifier->precision,
                                        classifier->reverse));
    return g_hash_table_lookup(pipeline->encoders, net);
}

static bool place_layer(const Pipeline *pipeline, const struct defense *defense,
                        struct replaced_layer *layer, GError **error)
{
    const struct codebook_shape *shape = &layer->codebook->shape;
    struct feature_layer place = {.node = 0, .shape.channels = 3};
    if (!codebook_is_for_image(shape) &&
        !network_find_layer(pipeline->classifier->network, shape->layer, &place, error))
        return false;
    if (shape->slices * shape->depth != place.shape.channels)
        return FAIL(error, "it covers %zu channels, and layer %s has %zu",
                    shape->slices * shape->depth, shape->layer, place.shape.channels);
    if (layer->settings.stride > shape->patch)
        return FAIL(error, "a stride of %zu would leave gaps between its patches of side %zu",
                    layer->settings.stride, shape->patch);
    for (const struct replaced_layer *earlier = defense->layers; earlier < layer; earlier++)
        if (earlier->node == place.node)
            return FAIL(error, "it is the second codebook for layer %s", shape->layer);
    layer->node = place.node;
    return true;
}

static const Codebook *load_codebook(Pipeline *pipeline, const char *path, GError **error)
{
    Codebook *codebook = g_hash_table_lookup(pipeline->codebooks, path);
    if (!codebook) {
        codebook = codebook_open(path, error);
        g_hash_table_insert(pipeline->codebooks, g_strdup(path), codebook);
    }
    if (!codebook)
        return NULL;
    g_autofree char *user = g_strdup_printf("%s, for layer %s,", path, codebook->shape.layer);
    return (codebook_is_for_image(&codebook->shape) ||
            classifier_check_insides(pipeline->classifier, user, error)) &&
                   check_origin(pipeline, path, &codebook->origin, error)
               ? codebook
               : NULL;
}

/* Whether or not a defense uses them, so that a bad one shows now and not when it is needed. */
static bool check_model_codebooks(Pipeline *pipeline, const Config *config, const IniSection *model,
                                  GError **error)
{
    g_auto(GStrv) files = ini_list(model, "codebooks");
    for (char **file = files; *file; file++) {
        g_autofree char *path = paths_resolve(*file, config->file->folder);
        if (!load_codebook(pipeline, path, error))
            return ini_blame(model, "codebooks", error);
    }
    return true;
}

static bool add_layer(Pipeline *pipeline, struct defense *defense, const char *path,
                      const struct replacement_settings *settings, GError **error)
{
    const Codebook *codebook = load_codebook(pipeline, path, error);
    if (!codebook)
        return false;
    struct replaced_layer *layer = &defense->layers[defense->layer_count++];
    *layer = (struct replaced_layer){.codebook = codebook, .settings = *settings};
    defense->public_weights |= codebook->origin.is_public;
    bool placed = place_layer(pipeline, defense, layer, error);
    if (!placed)
        g_prefix_error(error, "%s: ", path);
    return placed;
}

static bool add_defense(Pipeline *pipeline, const Config *config, const struct model_config *model,
                        const char *name, GError **error)
{
    struct defense_config wanted;
    if (!config_find_defense(config, model, name, &wanted, error))
        return false;
    struct defense *defense = &pipeline->defenses[pipeline->defense_count++];
    defense->name = g_strdup(name);
    defense->method = wanted.method;
    /* A baseline has no secret, so an attacker has all of it. */
    defense->public_weights = method_family(wanted.method) >= FAMILY_SQUEEZE;
    defense->squeeze = wanted.squeeze;
    defense->deflection = wanted.deflection;
    if (wanted.method == METHOD_PR) {
        g_auto(GStrv) files = ini_list(wanted.weights, "codebooks");
        for (size_t i = 0; files[i]; i++) {
            g_autofree char *path = paths_resolve(files[i], config->file->folder);
            if (!add_layer(pipeline, defense, path, &wanted.layers[i], error))
                return ini_blame(wanted.weights, "codebooks", error);
        }
    } else if (wanted.method == METHOD_DEFLECTION) {
        if (!classifier_check_insides(pipeline->classifier, "deflection", error))
            return ini_blame(model->section, "classifier", error);
        defense->mapper = activation_mapper_new(pipeline->classifier);
    } else if (method_family(wanted.method) == FAMILY_PIXEL_DEFEND) {
        defense->pixelcnn =
            load_pixelcnn(pipeline, config, wanted.weights, wanted.weights_key, error);
        if (!defense->pixelcnn)
            return false;
        defense->public_weights = defense->pixelcnn->origin.is_public;
        defense->folded = load_folded(pipeline, defense->pixelcnn);
        if (pixelcnn_is_guided(defense->pixelcnn))
            defense->encoder = load_encoder(pipeline, defense->pixelcnn);
        else if (wanted.scan.encoder_alone)
            return INI_FAIL(wanted.section, "encoder_alone", error,
                            "encoder_alone needs a guided PixelCNN");
        defense->scan = wanted.scan;
        defense->curve =
            pixel_defend_curve(&wanted.scan, classifier_input_side(pipeline->classifier));
    }
    return true;
}

Pipeline *pipeline_open(const Config *config, const struct model_config *model,
                        struct pipeline_options options, GError **error)
{
    g_autoptr(Pipeline) pipeline = g_new0(Pipeline, 1);
    pipeline->name = g_strdup(model->name);
    pipeline->max_pixels = model->max_pixels;
    pipeline->codebooks =
        g_hash_table_new_full(g_str_hash, g_str_equal, g_free, (GDestroyNotify)codebook_free);
    pipeline->pixelcnns =
        g_hash_table_new_full(g_str_hash, g_str_equal, g_free, (GDestroyNotify)pixelcnn_free);
    pipeline->foldeds = g_hash_table_new_full(NULL, NULL, NULL, (GDestroyNotify)folded_free);
    pipeline->encoders = g_hash_table_new_full(NULL, NULL, NULL, (GDestroyNotify)encoder_free);
    struct classifier_source source = model->classifier;
    source.forward_only = !options.gradients;
    pipeline->classifier = classifier_open(&source, error);
    if (!pipeline->classifier) {
        ini_blame(model->section, "classifier", error);
        return NULL;
    }
    if (options.gradients && !pipeline->classifier->onnx)
        classifier_add_gradients(pipeline->classifier);
    if (!load_calibration(pipeline, config, model->section, error))
        return NULL;
    if (ini_text(model->section, "pixelcnn")) {
        pipeline->scorer = load_pixelcnn(pipeline, config, model->section, "pixelcnn", error);
        if (!pipeline->scorer)
            return NULL;
    }

    g_auto(GStrv) names =
        options.defenses ? g_strdupv((char **)options.defenses) : config_defense_names(model);
    pipeline->defenses = g_new0(struct defense, g_strv_length(names));
    for (char **name = names; *name; name++)
        if (!add_defense(pipeline, config, model, *name, error))
            return NULL;
    if (!options.defenses && !check_model_codebooks(pipeline, config, model->section, error))
        return NULL;
    if (!options.defenses && ini_text(model->section, "guided") &&
        !load_pixelcnn(pipeline, config, model->section, "guided", error))
        return NULL;
    classifier_drop_graph(pipeline->classifier);
    return g_steal_pointer(&pipeline);
}

void pipeline_free(Pipeline *pipeline)
{
    if (!pipeline)
        return;
    for (size_t i = 0; i < pipeline->defense_count; i++) {
        g_free(pipeline->defenses[i].name);
        curve_free(pipeline->defenses[i].curve);
        activation_mapper_free(pipeline->defenses[i].mapper);
    }
    g_free(pipeline->defenses);
    g_hash_table_unref(pipeline->codebooks);
    g_hash_table_unref(pipeline->foldeds);
    g_hash_table_unref(pipeline->encoders);
    g_hash_table_unref(pipeline->pixelcnns);
    calibration_free(pipeline->calibration);
    classifier_free(pipeline->classifier);
    g_free(pipeline->name);
    g_free(pipeline);
}

const struct defense *pipeline_find_defense(const Pipeline *pipeline, const char *name)
{
    for (size_t i = 0; i < pipeline->defense_count; i++)
        if (g_str_equal(pipeline->defenses[i].name, name))
            return &pipeline->defenses[i];
    return NULL;
}
