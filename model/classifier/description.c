#include "model/classifier/description.h"

#include "model/classifier/labels.h"
#include "model/classifier/processor.h"

#define CONFIG "config.json"
#define PROCESSOR "preprocessor_config.json"
#define EXPORT_HINT "; export it to ONNX, and name that file"

static cJSON *read_json(const char *folder, const char *name, GError **error)
{
    g_autofree char *path = g_build_filename(folder, name, NULL);
    return json_read_object(path, error);
}

/* timm gives labels as a list of names, and may describe each name or index further. */
static void read_timm_labels(Description *description, const cJSON *config)
{
    const cJSON *names = json_member(config, "label_names");
    const cJSON *name = NULL;
    cJSON_ArrayForEach (name, names) {
        const char *label = cJSON_IsString(name) ? name->valuestring : "";
        const char *longer = json_string(json_member(config, "label_descriptions"), label);
        g_ptr_array_add(description->labels, g_utf8_make_valid(longer ? longer : label, -1));
    }
}

static bool check_timm_resnet(const cJSON *config, GError **error)
{
    /* Other families share these tensor names and compute something else with them. */
    const char *architecture = json_string(config, "architecture");
    if (!g_regex_match_simple("^(tv_|wide_)?resnet\\d+(_\\d)?$", architecture, G_REGEX_RAW, 0))
        return FAIL(error, "its architecture '%s' is not a plain ResNet" EXPORT_HINT, architecture);
    const cJSON *argument = NULL;
    cJSON_ArrayForEach (argument, json_member(config, "model_args"))
        if (!argument->string || !g_regex_match_simple("^(drop_|num_classes$|in_chans$|layers$)",
                                                       argument->string, G_REGEX_RAW, 0))
            return FAIL(error, "its 'model_args' change the ResNet in a way that is not supported");
    const char *pool = json_string(config, "global_pool");
    if (pool && !g_str_equal(pool, "avg"))
        return FAIL(error, "its 'global_pool' is '%s', and only avg is supported", pool);
    return true;
}

static bool read_transformers_resnet(Description *description, const cJSON *config, GError **error)
{
    const char *type = json_string(config, "model_type");
    if (!type)
        return FAIL(
            error,
            "its config.json has neither timm's 'architecture' nor transformers' 'model_type'");
    if (!g_str_equal(type, "resnet"))
        return FAIL(error, "its model type '%s' is not a ResNet" EXPORT_HINT, type);
    const char *activation = json_string(config, "hidden_act");
    if (activation && !g_str_equal(activation, "relu"))
        return FAIL(error, "its activation is '%s', and only relu is supported", activation);
    description->naming = NAMING_TRANSFORMERS;
    description->first_stage_halves =
        cJSON_IsTrue(json_member(config, "downsample_in_first_stage"));
    description->bottleneck_halves_first =
        cJSON_IsTrue(json_member(config, "downsample_in_bottleneck"));
    return true;
}

/* Either file may be NULL. */
static bool read_files(Description *description, const cJSON *config, const cJSON *processor,
                       GError **error)
{
    const cJSON *timm = json_member(config, "pretrained_cfg");
    if (timm || json_string(config, "architecture")) {
        read_timm_labels(description, config);
        return processor_read_timm(description, timm, error);
    }
    return (!processor || processor_read_transformers(description, processor,
                                                      json_string(config, "model_type"), error)) &&
           (labels_from_json(description->labels, json_member(config, "id2label"), NULL) ||
            FAIL(error, "its 'id2label' does not name each class once"));
}

Description *description_new(void)
{
    Description *description = g_new(Description, 1);
    *description = (Description){.framing.crop_rounds_to_even = true,
                                 .std = {1, 1, 1},
                                 .labels = g_ptr_array_new_with_free_func(g_free)};
    return description;
}

Description *description_read(const char *folder, GError **error)
{
    g_autoptr(cJSON) config = read_json(folder, CONFIG, error);
    if (!config)
        return NULL;
    g_autoptr(Description) description = description_new();
    bool is_timm = json_string(config, "architecture");
    if (is_timm ? !check_timm_resnet(config, error)
                : !read_transformers_resnet(description, config, error))
        return NULL;
    g_autoptr(cJSON) processor = is_timm ? NULL : read_json(folder, PROCESSOR, error);
    return (is_timm || processor) && read_files(description, config, processor, error)
               ? g_steal_pointer(&description)
               : NULL;
}

static bool has_file(const char *folder, const char *name)
{
    g_autofree char *path = g_build_filename(folder, name, NULL);
    return g_file_test(path, G_FILE_TEST_EXISTS);
}

Description *description_read_beside(const char *model_path, GError **error)
{
    g_autofree char *absolute = g_canonicalize_filename(model_path, NULL);
    g_autofree char *folder = g_path_get_dirname(absolute);
    if (g_str_has_suffix(folder, "/onnx") && !has_file(folder, CONFIG)) /* as on the model hub */
        strrchr(folder, '/')[1] = '\0';
    GError *failure = NULL;
    g_autoptr(cJSON) config = has_file(folder, CONFIG) ? read_json(folder, CONFIG, &failure) : NULL;
    g_autoptr(cJSON) processor =
        !failure && has_file(folder, PROCESSOR) ? read_json(folder, PROCESSOR, &failure) : NULL;
    g_autoptr(Description) description = description_new();
    if (!failure && read_files(description, config, processor, &failure))
        return g_steal_pointer(&description);
    g_propagate_prefixed_error(error, failure, "in the JSON files of %s: ", folder);
    return NULL;
}

void description_normalise(const Description *description, size_t channel, float values[256])
{
    for (int level = 0; level < 256; level++)
        values[level] =
            ((float)level / 255 - description->mean[channel]) / description->std[channel];
}

void description_free(Description *description)
{
    if (!description)
        return;
    g_ptr_array_unref(description->labels);
    g_free(description->output);
    g_free(description);
}
