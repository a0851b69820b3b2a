#include "defense/config/config.h"

#include "model/base/paths.h"
#include "model/image/decode.h"

#include <string.h>

static const IniSection *find_defense_section(const Config *config,
                                              const struct model_config *model, const char *name)
{
    g_autofree char *own_name = g_strconcat(model->name, "/", name, NULL);
    const IniSection *section = ini_find_section(config->file, "defense", own_name);
    return section || strchr(name, '/') ? section : ini_find_section(config->file, "defense", name);
}

static bool check_defense_name(const Config *config, const struct model_config *model,
                               const char *name, GError **error)
{
    g_autofree char *methods = g_strjoinv(", ", (char **)method_names);
    return find_defense_section(config, model, name) || g_strv_contains(method_names, name) ||
           FAIL(error, "unknown defense '%s': it has no [defense] section, and is not one of %s",
                name, methods);
}

bool config_find_defense(const Config *config, const struct model_config *model, const char *name,
                         struct defense_config *defense, GError **error)
{
    return check_defense_name(config, model, name, error) &&
           defense_config_read(find_defense_section(config, model, name), name, model->section,
                               defense, error);
}

bool config_uses_section(const Config *config, const IniSection *section)
{
    bool used = !g_str_equal(section->kind, "defense");
    for (size_t m = 0; m < config->model_count; m++) {
        g_auto(GStrv) names = config_defense_names(&config->models[m]);
        for (char **name = names; *name; name++)
            used |= find_defense_section(config, &config->models[m], *name) == section;
    }
    return used;
}

char **config_defense_names(const struct model_config *model)
{
    g_auto(GStrv) allowed = ini_list(model->section, "allow");
    char **names = g_new0(char *, g_strv_length(allowed) + 2);
    size_t count = 0;
    names[count++] = g_strdup(model->defense);
    for (char **name = allowed; *name; name++)
        if (!g_strv_contains((const char *const *)names, *name))
            names[count++] = g_strdup(*name);
    return names;
}

/* They are tried out here, where a bad one's line is known. */
static bool read_hints(const IniSection *section, struct classifier_source *source, GError **error)
{
    for (size_t hint = 0; hint < HINT_COUNT; hint++)
        source->hints[hint] = ini_text(section, hint_keys[hint]);
    g_autoptr(Description) trial = description_new();
    enum hint bad = 0;
    return hints_apply(trial, source->hints, source->base, &bad, error) ||
           ini_blame(section, hint_keys[bad], error);
}

static bool read_model(Config *config, const IniSection *section, GError **error)
{
    if (!g_regex_match_simple("^" NAME_PATTERN "$", section->name, G_REGEX_RAW, 0))
        return INI_FAIL(section, NULL, error,
                        "write [model NAME], with letters, digits, '.', '_' and '-' in the name");
    struct model_config *model = &config->models[config->model_count++];
    *model =
        (struct model_config){.section = section,
                              .name = section->name,
                              .classifier = {ini_text(section, "classifier"), config->file->folder},
                              .defense = ini_text(section, "defense"),
                              .max_pixels = DEFAULT_MAX_PIXELS};
    size_t precision = PRECISION_AUTO;
    if (!ini_check_keys(section,
                        KEYS("classifier", "defense", "allow", "codebooks", "pixelcnn", "guided",
                             "calibration", "precision", "max_pixels", HINT_KEYS),
                        error) ||
        !ini_choice(section, "precision", precision_names, &precision, error) ||
        !ini_size(section, "max_pixels", 1, (size_t)1 << 30, &model->max_pixels, error))
        return false;
    model->classifier.precision = precision;
    if (!model->classifier.name || !*model->classifier.name)
        return INI_FAIL(section, "classifier", error, "model '%s' needs a classifier", model->name);
    if (!model->defense)
        return INI_FAIL(section, NULL, error, "model '%s' needs a defense, even if it is none",
                        model->name);
    if (!read_hints(section, &model->classifier, error))
        return false;

    g_auto(GStrv) names = config_defense_names(model);
    struct defense_config defense;
    for (char **name = names; *name; name++) {
        if (!check_defense_name(config, model, *name, error))
            return ini_blame(section, name == names ? "defense" : "allow", error);
        if (!config_find_defense(config, model, *name, &defense, error))
            return false;
    }
    return true;
}

static bool check_defense_section(const Config *config, const IniSection *section, GError **error)
{
    if (!g_regex_match_simple("^(" NAME_PATTERN "/)?" NAME_PATTERN "$", section->name, G_REGEX_RAW,
                              0))
        return INI_FAIL(section, NULL, error,
                        "write [defense NAME] or [defense MODEL/NAME], with letters, digits, '.', "
                        "'_' and '-' in names");
    g_auto(GStrv) parts = g_strsplit(section->name, "/", 2);
    if (parts[1] && !ini_find_section(config->file, "model", parts[0]))
        return INI_FAIL(section, NULL, error, "there is no [model %s]", parts[0]);
    struct defense_config defense;
    return defense_config_read(section, parts[1] ? parts[1] : parts[0], NULL, &defense, error);
}

static bool read_section(Config *config, const IniSection *section, GError **error)
{
    if (g_str_equal(section->kind, "model"))
        return read_model(config, section, error);
    if (g_str_equal(section->kind, "defense"))
        return check_defense_section(config, section, error);
    if (g_str_equal(section->kind, "server"))
        return !*section->name || INI_FAIL(section, NULL, error, "[server] takes no name");
    return INI_FAIL(section, NULL, error,
                    "unknown section '%s'; there are [server], [model NAME] and [defense NAME]",
                    section->kind);
}

Config *config_read(const char *path, GError **error)
{
    g_autofree char *default_path = paths_default_config();
    g_autoptr(Config) config = g_new0(Config, 1);
    config->file = ini_file_read(path ? path : default_path, error);
    if (!config->file)
        return NULL;
    const GPtrArray *sections = config->file->sections;
    config->models = g_new0(struct model_config, sections->len);
    for (size_t i = 0; i < sections->len; i++)
        if (!read_section(config, sections->pdata[i], error))
            return NULL;
    if (config->model_count == 0)
        return FAIL_NULL(error, "%s: it has no [model NAME] section", config->file->path);
    return g_steal_pointer(&config);
}

void config_free(Config *config)
{
    if (!config)
        return;
    ini_file_free(config->file);
    g_free(config->models);
    g_free(config);
}

const struct model_config *config_find_model(const Config *config, const char *name, GError **error)
{
    for (size_t i = 0; i < config->model_count; i++)
        if (!name || g_str_equal(config->models[i].name, name))
            return &config->models[i];
    return FAIL_NULL(error, "%s has no [model %s]", config->file->path, name);
}
