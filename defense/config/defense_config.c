#include "defense/config/defense_config.h"

const char *const method_names[] = {"none", "pr",         "pd",        "epd",    "hpd",
                                    "rhpd", "ehpd",       "bit-depth", "median", "squeeze",
                                    "jpeg", "deflection", NULL};

enum method_family method_family(enum method method)
{
    if (method == METHOD_NONE)
        return FAMILY_NONE;
    if (method == METHOD_PR)
        return FAMILY_REPLACEMENT;
    if (method <= METHOD_EHPD)
        return FAMILY_PIXEL_DEFEND;
    return method == METHOD_DEFLECTION ? FAMILY_DEFLECTION : FAMILY_SQUEEZE;
}

/* A per-layer key has one item for all codebooks, or one for each. */
static char **read_per_layer(const IniSection *section, const char *key, const char *fallback,
                             size_t layers, GError **error)
{
    g_auto(GStrv) items = ini_list(section, key);
    size_t count = g_strv_length(items);
    if (count > 1 && count != layers) {
        (void)INI_FAIL(section, key, error, "%s has %zu items for %zu codebooks", key, count,
                       layers);
        return NULL;
    }
    char **each = g_new0(char *, layers + 1);
    for (size_t i = 0; i < layers; i++)
        each[i] = g_strdup(count == 0 ? fallback : items[MIN(i, count - 1)]);
    return each;
}

static bool read_strength(const IniSection *section, const char *text,
                          struct replacement_settings *layer, GError **error)
{
    if (!*text)
        return layer->strategy == STRATEGY_PLAIN ||
               INI_FAIL(section, "strategy", error, "strategy %s needs a strength",
                        strategy_names[layer->strategy]);
    double strength = 0;
    if (!ini_parse_real(section, "strength", text, 0, strategy_max_strength(layer->strategy),
                        &strength, error))
        return false;
    layer->strength = (float)strength;
    return true;
}

static size_t longest_list(const IniSection *section)
{
    size_t longest = 1;
    for (const char *const *key = KEYS("strategy", "strength", "stride"); *key; key++) {
        g_auto(GStrv) items = ini_list(section, *key);
        longest = MAX(longest, g_strv_length(items));
    }
    return longest;
}

static bool read_replacement(struct defense_config *defense, GError **error)
{
    const IniSection *section = defense->section;
    if (!ini_check_keys(section, KEYS("method", "codebooks", "strategy", "strength", "stride"),
                        error))
        return false;
    g_auto(GStrv) codebooks = ini_list(defense->weights, "codebooks");
    size_t layers = g_strv_length(codebooks);
    if (layers > MAX_REPLACED_LAYERS)
        return INI_FAIL(defense->weights, "codebooks", error, "there are more than %d codebooks",
                        MAX_REPLACED_LAYERS);
    if (layers == 0) /* a model will supply them, but the values can be checked now */
        layers = MIN(longest_list(section), MAX_REPLACED_LAYERS);

    g_auto(GStrv) strategies = read_per_layer(section, "strategy", "plain", layers, error);
    g_auto(GStrv) strengths =
        strategies ? read_per_layer(section, "strength", "", layers, error) : NULL;
    g_auto(GStrv) strides =
        strengths ? read_per_layer(section, "stride", "1", layers, error) : NULL;
    if (!strides)
        return false;
    bool all_plain = true;
    for (size_t i = 0; i < layers; i++) {
        struct replacement_settings *layer = &defense->layers[i];
        size_t strategy = STRATEGY_PLAIN;
        if (!ini_parse_choice(section, "strategy", strategies[i], strategy_names, &strategy, error))
            return false;
        layer->strategy = strategy;
        all_plain &= strategy == STRATEGY_PLAIN;
        if (!read_strength(section, strengths[i], layer, error) ||
            !ini_parse_size(section, "stride", strides[i], 1, MAX_PATCH_SIDE, &layer->stride,
                            error))
            return false;
    }
    if (all_plain && ini_text(section, "strength"))
        return INI_FAIL(section, "strength", error, "strength has no effect with strategy plain");
    return true;
}

static bool read_scan(struct defense_config *defense, GError **error)
{
    const IniSection *section = defense->section;
    enum method method = defense->method;
    bool one_curve = method == METHOD_PD || method == METHOD_HPD;
    struct pixel_defend_settings *scan = &defense->scan;
    *scan = (struct pixel_defend_settings){
        .order = method == METHOD_PD || method == METHOD_EPD ? ORDER_RASTER : ORDER_HILBERT,
        .tile = TRAINING_TILE,
        .epsilon = 16,
        .gain = 1,
        .curves = one_curve ? 1 : TURN_COUNT,
        .one_at_random = method == METHOD_RHPD,
    };
    if (!ini_check_keys(section,
                        KEYS("method", "pixelcnn", "epsilon", "gain", "tile",
                             one_curve ? "curve" : "curves",
                             method == METHOD_HPD ? "encoder_alone" : NULL),
                        error) ||
        !ini_size(section, "epsilon", 0, 255, &scan->epsilon, error) ||
        !ini_flag(section, "encoder_alone", &scan->encoder_alone, error) ||
        !ini_size(section, "tile", 2, MAX_TILE, &scan->tile, error) ||
        !ini_size(section, "curve", 0, TURN_COUNT - 1, &scan->first_curve, error) ||
        !ini_size(section, "curves", 1, TURN_COUNT, &scan->curves, error))
        return false;
    const char *gain = ini_text(section, "gain");
    if (gain && !ini_parse_real(section, "gain", gain, 1, 4, &scan->gain, error))
        return false;
    if (gain && scan->encoder_alone)
        return INI_FAIL(section, "gain", error, "gain has no effect with encoder_alone");
    if ((scan->tile & (scan->tile - 1)) != 0)
        return INI_FAIL(section, "tile", error, "tile must be a power of two, not %zu", scan->tile);
    return true;
}

static bool read_squeeze(struct defense_config *defense, GError **error)
{
    const IniSection *section = defense->section;
    enum method method = defense->method;
    struct squeeze_settings *settings = &defense->squeeze;
    *settings = (struct squeeze_settings){
        .bits = method == METHOD_BIT_DEPTH || method == METHOD_SQUEEZE ? 5 : 8,
        .window = method == METHOD_MEDIAN || method == METHOD_SQUEEZE ? 2 : 1,
        .quality = method == METHOD_JPEG ? 75 : 0,
    };
    const char *key = settings->quality ? "quality" : method == METHOD_MEDIAN ? "window" : "bits";
    return ini_check_keys(section, KEYS("method", key, method == METHOD_SQUEEZE ? "window" : NULL),
                          error) &&
           ini_size(section, "bits", 1, 8, &settings->bits, error) &&
           ini_size(section, "window", 2, MAX_MEDIAN_WINDOW, &settings->window, error) &&
           ini_size(section, "quality", 1, 100, &settings->quality, error);
}

static bool read_deflection(struct defense_config *defense, GError **error)
{
    const IniSection *section = defense->section;
    struct deflection_settings *settings = &defense->deflection;
    *settings = (struct deflection_settings){.deflections = 200, .radius = 10, .sigma = 10};
    return ini_check_keys(section, KEYS("method", "deflections", "radius", "sigma"), error) &&
           ini_size(section, "deflections", 0, 100000, &settings->deflections, error) &&
           ini_size(section, "radius", 1, 224, &settings->radius, error) &&
           ini_size(section, "sigma", 0, 255, &settings->sigma, error);
}

/* The Hilbert methods take a model's guided PixelCNN where it has one. */
static const char *weights_key(enum method method, const IniSection *section,
                               const IniSection *model)
{
    if (method == METHOD_PR)
        return "codebooks";
    bool hilbert = method != METHOD_PD && method != METHOD_EPD;
    return hilbert && !ini_text(section, "pixelcnn") && ini_text(model, "guided") ? "guided"
                                                                                  : "pixelcnn";
}

bool defense_config_read(const IniSection *section, const char *name, const IniSection *model,
                         struct defense_config *defense, GError **error)
{
    const char *method_name = ini_text(section, "method");
    bool named_as_method = g_strv_contains(method_names, name);
    if (!method_name && !named_as_method)
        return INI_FAIL(section, NULL, error, "defense '%s' needs a method", name);
    size_t method = METHOD_NONE;
    if (!ini_parse_choice(section, "method", method_name ? method_name : name, method_names,
                          &method, error))
        return false;
    if (named_as_method && !g_str_equal(name, method_names[method]))
        return INI_FAIL(section, "method", error, "a defense named %s cannot have another method",
                        name);

    *defense = (struct defense_config){.section = section, .method = method};
    if (method == METHOD_NONE)
        return ini_check_keys(section, KEYS("method"), error);
    if (method_family(method) == FAMILY_SQUEEZE)
        return read_squeeze(defense, error);
    if (method_family(method) == FAMILY_DEFLECTION)
        return read_deflection(defense, error);
    const char *key = defense->weights_key = weights_key(method, section, model);
    defense->weights = ini_text(section, key) ? section : model;
    g_auto(GStrv) files = ini_list(defense->weights, key);
    if (model && !files[0])
        return INI_FAIL(defense->weights, key, error,
                        "defense '%s' needs '%s', in its own section or the model's", name, key);
    return method == METHOD_PR ? read_replacement(defense, error) : read_scan(defense, error);
}
