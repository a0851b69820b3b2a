/* The [model] and [defense] sections of a config, checked but with no weights loaded. The [server]
 * section is left to the daemon. docs/configuration.md describes every key. */
#pragma once

#include "defense/config/defense_config.h"
#include "model/classifier/classifier.h"

#define NAME_PATTERN "[A-Za-z0-9][A-Za-z0-9_.-]*" /* safe as it is in a URL, a log or a metric */

struct model_config {
    const IniSection *section;
    const char *name, *defense;
    struct classifier_source classifier;
    size_t max_pixels;
};

typedef struct config {
    IniFile *file;
    size_t model_count;
    struct model_config *models; /* the first is the default */
} Config;

/* `path` may be NULL for the default config. */
Config *config_read(const char *path, GError **error);
void config_free(Config *config);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Config, config_free)

/* `name` may be NULL for the default model. */
const struct model_config *config_find_model(const Config *config, const char *name,
                                             GError **error);

/* The model's own defense, then the others that it allows. Free with g_strfreev. */
char **config_defense_names(const struct model_config *model);

/* Looks for [defense MODEL/NAME], then [defense NAME], then a method of that name. */
bool config_find_defense(const Config *config, const struct model_config *model, const char *name,
                         struct defense_config *defense, GError **error);

/* False for a [defense] section that no model serves, which may be a misspelt one. */
bool config_uses_section(const Config *config, const IniSection *section);
