#include "model/classifier/hints.h"

#include "model/base/paths.h"
#include "model/classifier/labels.h"

#include <math.h>

const char *const hint_keys[HINT_COUNT] = {HINT_KEYS};

#define CHOICES(...) ((const char *const[]){__VA_ARGS__, NULL})

static bool choose(const char *text, const char *const *choices, unsigned *value, GError **error)
{
    for (*value = 0; choices[*value]; ++*value)
        if (g_ascii_strcasecmp(text, choices[*value]) == 0)
            return true;
    g_autofree char *list = g_strjoinv(" or ", (char **)choices);
    return FAIL(error, "must be %s, not '%s'", list, text);
}

/* Returns how many sides it gives: 1 for "224", 2 for "320x240", and 0 on a failure. */
static size_t read_sides(const char *text, size_t sides[2], GError **error)
{
    g_auto(GStrv) parts = g_regex_split_simple("\\s*(?:[xX]|×)\\s*", text, G_REGEX_RAW, 0);
    size_t count = g_strv_length(parts);
    for (size_t i = 0; i < 2; i++) {
        guint64 side = 0;
        if (count < 1 || count > 2 ||
            !g_ascii_string_to_unsigned(parts[i % count], 10, 1, MAX_INPUT_SIDE, &side, NULL))
            return FAIL(error, "must be a side or WIDTHxHEIGHT, up to %d, and not '%s'",
                        MAX_INPUT_SIDE, text);
        sides[i] = side;
    }
    return count;
}

/* A crop keeps its share. */
static bool set_input_size(struct framing *framing, const char *text, GError **error)
{
    size_t sides[2];
    if (!read_sides(text, sides, error))
        return false;
    if (framing->width) {
        framing->keep_shape &= sides[0] == sides[1];
        framing->scaled_width = framing->scaled_width * sides[0] / framing->width;
        framing->scaled_height = framing->keep_shape
                                     ? framing->scaled_width
                                     : framing->scaled_height * sides[1] / framing->height;
    }
    framing->width = sides[0];
    framing->height = sides[1];
    return true;
}

static bool set_resize(struct framing *framing, const char *text, GError **error)
{
    size_t sides[2] = {0};
    size_t count = read_sides(text, sides, error);
    framing->keep_shape = count == 1;
    framing->scaled_width = sides[0];
    framing->scaled_height = sides[1];
    return count;
}

/* One number or three, perhaps in brackets as in Python. */
static bool read_triple(const char *text, double least, double white, float values[3],
                        GError **error)
{
    g_autofree char *bare = g_strstrip(g_strdelimit(g_strdup(text), "[]()", ' '));
    g_auto(GStrv) parts = g_regex_split_simple("\\s*,\\s*|\\s+", bare, G_REGEX_RAW, 0);
    size_t count = g_strv_length(parts);
    for (size_t c = 0; c < 3; c++) {
        char *end = NULL;
        double value = count == 1 || count == 3 ? g_ascii_strtod(parts[c % count], &end) : NAN;
        if (!(value >= least && value <= 1000) || *end || end == parts[c % count])
            return FAIL(error, "must be one %snumber or three, such as 0.5, 0.5, 0.5, and not '%s'",
                        least > 0 ? "positive " : "", text);
        if (value > 2 * white)
            return FAIL(error,
                        "is of levels from 0 to 1, and has %g; for 0 to 255, set white = 255",
                        value);
        values[c] = (float)(value / white);
    }
    return true;
}

static bool apply(Description *description, enum hint hint, const char *const texts[HINT_COUNT],
                  const char *base, GError **error)
{
    const char *text = texts[hint];
    double white = g_strcmp0(texts[HINT_WHITE], "255") == 0 ? 255 : 1;
    unsigned choice = 0;
    bool valid = true;
    switch (hint) {
    case HINT_INPUT_SIZE:
        return set_input_size(&description->framing, text, error);
    case HINT_RESIZE:
        return set_resize(&description->framing, text, error);
    case HINT_MEAN:
        description->has_mean = true;
        return read_triple(text, -1000, white, description->mean, error);
    case HINT_STD:
        description->has_std = true;
        return read_triple(text, 1e-6, white, description->std, error);
    case HINT_WHITE:
        return choose(text, CHOICES("1", "255"), &choice, error) &&
               ((texts[HINT_MEAN] && texts[HINT_STD]) ||
                FAIL(error, "needs mean and std beside it"));
    case HINT_LABELS: {
        g_autofree char *path = paths_resolve(text, base);
        return labels_read(description->labels, path, error);
    }
    case HINT_INTERPOLATION:
        return choose(text, CHOICES("bilinear", "bicubic"), &description->framing.filter, error);
    case HINT_LAYOUT:
        return choose(text, CHOICES("auto", "nchw", "nhwc"), &description->layout, error);
    case HINT_SCORES:
        return choose(text, CHOICES("auto", "logits", "probabilities"), &description->scores,
                      error);
    case HINT_CHANNELS:
        valid = choose(text, CHOICES("rgb", "bgr"), &choice, error);
        description->blue_first = choice;
        return valid;
    default:
        g_free(description->output);
        description->output = g_strdup(text);
        return true;
    }
}

bool hints_apply(Description *description, const char *const texts[HINT_COUNT], const char *base,
                 enum hint *bad, GError **error)
{
    for (*bad = 0; *bad < HINT_COUNT; ++*bad) {
        if (texts[*bad] && !apply(description, *bad, texts, base, error)) {
            g_prefix_error(error, "%s%s ", hint_keys[*bad], *bad == HINT_LABELS ? ":" : "");
            return false;
        }
    }
    return true;
}
