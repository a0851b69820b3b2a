#include "model/classifier/processor.h"

#include <math.h>

enum {
    PILLOW_BILINEAR = 2,
    PILLOW_BICUBIC = 3,
    CONVNEXT_SQUASH_SIDE = 384, /* from here up, that processor resizes without a crop */
};

static bool read_side(const cJSON *item, const char *what, size_t *side, GError **error)
{
    if (!json_to_size(item, MAX_INPUT_SIDE, side) || *side == 0)
        return FAIL(error, "its '%s' does not give a side from 1 to %d", what, MAX_INPUT_SIDE);
    return true;
}

static bool read_triple(const cJSON *object, const char *key, float least, float values[3],
                        GError **error)
{
    const cJSON *array = json_member(object, key);
    for (int c = 0; c < 3; c++) {
        double value = cJSON_GetNumberValue(cJSON_GetArrayItem(array, c));
        if (cJSON_GetArraySize(array) != 3 || !(value >= least && value <= 1000))
            return FAIL(error, "its '%s' is not three usable numbers", key);
        values[c] = (float)value;
    }
    return true;
}

static bool read_normalisation(Description *description, const cJSON *object, const char *mean,
                               const char *std, GError **error)
{
    description->has_mean = description->has_std = true;
    return read_triple(object, mean, -1000, description->mean, error) &&
           read_triple(object, std, 1e-6F, description->std, error);
}

static bool scale_for_crop(struct framing *framing, const cJSON *object, GError **error)
{
    const cJSON *item = json_member(object, "crop_pct");
    double share = item && !cJSON_IsNull(item) ? cJSON_GetNumberValue(item) : 0.875;
    if (!(share >= 0.25 && share <= 1))
        return FAIL(error, "its 'crop_pct' is not from 0.25 to 1");
    framing->scaled_width = (size_t)floor((double)framing->width / share);
    framing->scaled_height = (size_t)floor((double)framing->height / share);
    return true;
}

bool processor_read_timm(Description *description, const cJSON *settings, GError **error)
{
    const cJSON *size = json_member(settings, "input_size");
    struct framing *framing = &description->framing;
    if (!read_side(cJSON_GetArrayItem(size, 1), "input_size", &framing->height, error) ||
        !read_side(cJSON_GetArrayItem(size, 2), "input_size", &framing->width, error) ||
        !scale_for_crop(framing, settings, error))
        return false;

    const char *filter = json_string(settings, "interpolation");
    if (g_strcmp0(filter, "bilinear") != 0 && g_strcmp0(filter, "bicubic") != 0)
        return FAIL(error, "its 'interpolation' is not bilinear or bicubic");
    const char *mode = json_string(settings, "crop_mode");
    framing->keep_shape = !mode || g_str_equal(mode, "center");
    if (framing->keep_shape ? framing->width != framing->height : !g_str_equal(mode, "squash"))
        return FAIL(error, "its 'crop_mode' is not squash, or center with a square input");
    framing->filter = g_str_equal(filter, "bicubic") ? FILTER_BICUBIC : FILTER_BILINEAR;
    framing->crop_rounds_to_even = true;
    return read_normalisation(description, settings, "mean", "std", error);
}

enum family {
    CONVNEXT,   /* its size is the crop's */
    SQUARE,     /* a bare number is both sides */
    SHORT_SIDE, /* a bare number is the shorter side */
};

static const struct processor_kind {
    const char *names; /* of the processor or the model, as a pattern */
    enum family family;
    size_t resample; /* unless it says */
} kinds[] = {
    {"^(convnext|resnet|regnet|cvt)", CONVNEXT, PILLOW_BICUBIC},
    {"^(vit(image|feature|$)|swin(v2)?$)", SQUARE, PILLOW_BILINEAR},
    {"^(deit|beit|siglip(image|$))", SQUARE, PILLOW_BICUBIC},
    {"^(bit|clip|dinov2)", SHORT_SIDE, PILLOW_BICUBIC},
    {"^mobilenet", SHORT_SIDE, PILLOW_BILINEAR},
};

static bool read_sides(const cJSON *processor, const char *key, size_t *width, size_t *height,
                       GError **error)
{
    const cJSON *size = json_member(processor, key);
    const cJSON *both = cJSON_IsObject(size) ? json_member(size, "shortest_edge") : size;
    return read_side(both ? both : json_member(size, "width"), key, width, error) &&
           read_side(both ? both : json_member(size, "height"), key, height, error);
}

static bool read_framing(struct framing *framing, const cJSON *processor, enum family family,
                         GError **error)
{
    if (!read_sides(processor, "size", &framing->width, &framing->height, error))
        return false;
    framing->scaled_width = framing->width;
    framing->scaled_height = framing->height;
    if (family == CONVNEXT) {
        framing->keep_shape =
            framing->width == framing->height && framing->width < CONVNEXT_SQUASH_SIDE;
        return !framing->keep_shape || scale_for_crop(framing, processor, error);
    }
    const cJSON *size = json_member(processor, "size");
    framing->keep_shape =
        cJSON_IsObject(size) ? json_member(size, "shortest_edge") != NULL : family == SHORT_SIDE;
    bool crops = json_member(processor, "crop_size") &&
                 !cJSON_IsFalse(json_member(processor, "do_center_crop"));
    if (crops && !read_sides(processor, "crop_size", &framing->width, &framing->height, error))
        return false;
    return (framing->width <= framing->scaled_width && framing->height <= framing->scaled_height) ||
           FAIL(error, "its 'crop_size' is larger than its 'size'");
}

bool processor_read_transformers(Description *description, const cJSON *processor,
                                 const char *model_type, GError **error)
{
    const char *type = json_string(processor, "image_processor_type");
    type = type ? type : json_string(processor, "feature_extractor_type");
    type = type ? type : model_type ? model_type : "not named";
    const struct processor_kind *kind = kinds;
    while (!g_regex_match_simple(kind->names, type, G_REGEX_RAW | G_REGEX_CASELESS, 0))
        if (++kind == kinds + G_N_ELEMENTS(kinds))
            return FAIL(error,
                        "its image processor is %s, whose steps purifyd does not know; move "
                        "preprocessor_config.json away, and give them in the [model] section",
                        type);
    const cJSON *factor = json_member(processor, "rescale_factor");
    if (cJSON_IsFalse(json_member(processor, "do_rescale")) ||
        (factor && !(fabs(cJSON_GetNumberValue(factor) * 255 - 1) < 1e-6)))
        return FAIL(error, "its image processor does not divide levels by 255");
    if (!read_framing(&description->framing, processor, kind->family, error))
        return false;

    size_t filter = kind->resample;
    const cJSON *resample = json_member(processor, "resample");
    if (resample && (!json_to_size(resample, PILLOW_BICUBIC, &filter) || filter < PILLOW_BILINEAR))
        return FAIL(error, "its 'resample' is not 2 (bilinear) or 3 (bicubic)");
    description->framing.filter = filter == PILLOW_BICUBIC ? FILTER_BICUBIC : FILTER_BILINEAR;
    description->framing.crop_rounds_to_even = false;
    description->has_mean = description->has_std = true;
    return cJSON_IsFalse(json_member(processor, "do_normalize")) ||
           read_normalisation(description, processor, "image_mean", "image_std", error);
}
