#include "tools/sweep/grid.h"

#include "tools/options.h"

#include <string.h>

/* Those items of the list, which may be NULL, that are for `layer` or for all. */
static bool add_sizes(GArray *sizes, const char *option, const char *list, const char *layer,
                      size_t most, GError **error)
{
    g_auto(GStrv) items = list ? options_split(option, list, error) : g_new0(char *, 1);
    for (char **item = items; items && *item; item++) {
        char *number = layer ? strchr(*item, '=') : NULL;
        if (number)
            *number++ = '\0';
        guint64 size = 0;
        if (!g_ascii_string_to_unsigned(number ? number : *item, 10, 1, most, &size, NULL))
            return FAIL(error, "a %s is a whole number from 1 to %zu, not '%s'", option, most,
                        number ? number : *item);
        if (!number || g_str_equal(*item, layer))
            g_array_append_val(sizes, size);
    }
    return items;
}

static GArray *read_sizes(const char *option, const char *list, const char *layer,
                          const char *usual, size_t most, GError **error)
{
    g_autoptr(GArray) sizes = g_array_new(false, false, sizeof(guint64));
    return add_sizes(sizes, option, list, layer, most, error) &&
                   add_sizes(sizes, option, sizes->len ? NULL : usual, layer, most, error)
               ? g_steal_pointer(&sizes)
               : NULL;
}

static bool read_strategy(const char *text, struct replacement_settings *settings, GError **error)
{
    for (enum strategy strategy = 0; strategy_names[strategy]; strategy++) {
        if (!g_str_has_prefix(text, strategy_names[strategy]))
            continue;
        const char *rest = text + strlen(strategy_names[strategy]);
        char *end = NULL;
        double strength = *rest == ':' ? g_ascii_strtod(rest + 1, &end) : 0;
        *settings = (struct replacement_settings){strategy, (float)strength};
        if (strategy == STRATEGY_PLAIN
                ? !*rest
                : end && strength > 0 && strength <= strategy_max_strength(strategy) && !*end)
            return true;
    }
    return FAIL(error, "a strategy is plain, or like l2:20, linf:8 or linear:1.5, not '%s'", text);
}

static bool list_settings(Grid *grid, GError **error)
{
    g_auto(GStrv) strategies = options_split(
        "strategy", grid->strategies ? grid->strategies : "plain,linear:1.5,linear:2", error);
    g_autoptr(GArray) strides =
        strategies ? read_sizes("stride", grid->strides, NULL, "1", MAX_PATCH_SIDE, error) : NULL;
    for (char **text = strategies; strides && *text; text++) {
        struct replacement_settings settings;
        if (!read_strategy(*text, &settings, error))
            return false;
        for (size_t i = 0; i < strides->len; i++) {
            settings.stride = g_array_index(strides, guint64, i);
            g_array_append_val(grid->settings, settings);
        }
    }
    return strides;
}

static bool list_plans(Grid *grid, const Classifier *classifier, const char *layer, GError **error)
{
    bool on_image = g_str_equal(layer, IMAGE_LAYER);
    g_autoptr(GArray) patches =
        read_sizes("patch", grid->patches, layer, on_image ? "3" : "1", MAX_PATCH_SIDE, error);
    g_autoptr(GArray) depths = patches ? read_sizes("depth", grid->depths, layer,
                                                    on_image ? "3" : "4,8", MAX_PATCH_VALUES, error)
                                       : NULL;
    g_autoptr(GArray) counts =
        depths ? read_sizes("codeword count", grid->codewords, layer,
                            on_image ? "4096,65536" : "4096", MAX_CODEWORDS, error)
               : NULL;
    const struct codebook_plan outline = {{g_intern_string(layer), 0, 1, 1, 1},
                                          .sampling.classifier = classifier};
    struct codebook_plan plan = outline;
    if (!counts || !codebook_plan_settle(&plan, error))
        return false;
    size_t channels = plan.sampling.layer.shape.channels;
    size_t before = grid->plans->len;
    for (size_t i = 0; i < (size_t)patches->len * depths->len * counts->len; i++) {
        plan = outline;
        plan.shape.patch = g_array_index(patches, guint64, i / counts->len / depths->len);
        plan.shape.depth = g_array_index(depths, guint64, i / counts->len % depths->len);
        plan.shape.codewords = g_array_index(counts, guint64, i % counts->len);
        if (channels % plan.shape.depth != 0)
            continue;
        if (!codebook_plan_settle(&plan, error))
            return false;
        g_array_append_val(grid->plans, plan);
    }
    return grid->plans->len > before ||
           FAIL(error, "no depth divides the %zu channels of layer %s", channels, layer);
}

/* A misspelt layer would leave its item out unseen. */
static bool check_named_layers(const Grid *grid, char **layers, GError **error)
{
    const char *lists[] = {grid->patches, grid->depths, grid->codewords};
    for (size_t i = 0; i < G_N_ELEMENTS(lists); i++) {
        g_auto(GStrv) items = g_strsplit(lists[i] ? lists[i] : "", ",", -1);
        for (char **item = items; *item; item++) {
            g_auto(GStrv) parts = g_strsplit(g_strstrip(*item), "=", 2);
            if (parts[0] && parts[1] && !g_strv_contains((const char *const *)layers, parts[0]))
                return FAIL(error, "'%s' is for a layer that is not in --layers", *item);
        }
    }
    return true;
}

bool grid_open(Grid *grid, const Classifier *classifier, GError **error)
{
    grid->plans = g_array_new(false, false, sizeof(struct codebook_plan));
    grid->settings = g_array_new(false, false, sizeof(struct replacement_settings));
    g_auto(GStrv) layers =
        options_split("layer", grid->layers ? grid->layers : "image,stem", error);
    for (char **layer = layers; layers && *layer; layer++)
        if (!list_plans(grid, classifier, *layer, error))
            return false;
    return layers && check_named_layers(grid, layers, error) && list_settings(grid, error);
}

void grid_clear(Grid *grid)
{
    char *lists[] = {grid->layers,    grid->patches, grid->depths,
                     grid->codewords, grid->strides, grid->strategies};
    for (size_t i = 0; i < G_N_ELEMENTS(lists); i++)
        g_free(lists[i]);
    g_clear_pointer(&grid->plans, g_array_unref);
    g_clear_pointer(&grid->settings, g_array_unref);
}
