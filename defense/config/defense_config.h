/* A [defense] section: its method, and that method's settings. */
#pragma once

#include "defense/baselines/deflection.h"
#include "defense/baselines/squeezing.h"
#include "defense/config/ini_file.h"
#include "defense/patch_replacement.h"
#include "defense/pixel_defend.h"

enum method {
    METHOD_NONE,
    METHOD_PR,
    METHOD_PD,
    METHOD_EPD,
    METHOD_HPD,
    METHOD_RHPD,
    METHOD_EHPD,
    METHOD_BIT_DEPTH,
    METHOD_MEDIAN,
    METHOD_SQUEEZE,
    METHOD_JPEG,
    METHOD_DEFLECTION,
};

/* Methods that differ only in their settings. */
enum method_family {
    FAMILY_NONE,
    FAMILY_REPLACEMENT,
    FAMILY_PIXEL_DEFEND,
    FAMILY_SQUEEZE,
    FAMILY_DEFLECTION,
};

enum method_family method_family(enum method method);

extern const char *const method_names[]; /* ends with NULL */

enum {
    MAX_REPLACED_LAYERS = 16
};

struct defense_config {
    const IniSection *section; /* NULL for a method used by its own name, with its defaults */
    const IniSection *weights; /* whichever of the defense and the model names its weights */
    const char *weights_key;
    enum method method;
    struct replacement_settings layers[MAX_REPLACED_LAYERS]; /* one for each codebook */
    struct pixel_defend_settings scan;
    struct squeeze_settings squeeze;
    struct deflection_settings deflection;
};

/* `model` is the [model] section that would serve it, or NULL to check a section on its own. */
bool defense_config_read(const IniSection *section, const char *name, const IniSection *model,
                         struct defense_config *defense, GError **error);
