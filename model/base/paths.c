#include "model/base/paths.h"

#include "build_config.h"

#include <glib.h>
#include <string.h>

#define SHIPPED_PREFIX "shipped:"
#define CREDENTIAL_PREFIX "credential:"

/* The build puts links beside the programs. `installed` is absolute, or relative to the programs'
 * folder so that an installed tree can be moved. */
static char *locate(const char *link_in_build, const char *installed)
{
    g_autofree char *program = g_file_read_link("/proc/self/exe", NULL);
    g_autofree char *folder = g_path_get_dirname(program ? program : ".");
    g_autofree char *link = g_build_filename(folder, link_in_build, NULL);
    if (g_file_test(link, G_FILE_TEST_IS_SYMLINK))
        return g_steal_pointer(&link);
    return g_canonicalize_filename(installed, folder);
}

char *paths_default_config(void)
{
    return locate("default.conf", INSTALLED_CONFIG);
}

bool paths_is_hub_name(const char *name)
{
    return g_regex_match_simple("^\\w[\\w.-]*/\\w[\\w.-]*$", name,
                                G_REGEX_RAW | G_REGEX_DOLLAR_ENDONLY, 0);
}

char *paths_in_cache(const char *folder, const char *name)
{
    const char *cache = g_getenv("PURIFYD_CACHE");
    if (cache && *cache)
        return g_build_filename(cache, folder, name, NULL);
    return g_build_filename(g_get_user_cache_dir(), "purifyd", folder, name, NULL);
}

char *paths_pulled_model(const char *hub_name)
{
    return paths_in_cache("models", hub_name);
}

char *paths_resolve(const char *path, const char *base)
{
    if (g_str_has_prefix(path, SHIPPED_PREFIX)) {
        g_autofree char *weights = locate("shipped-weights", INSTALLED_WEIGHTS);
        return g_build_filename(weights, path + strlen(SHIPPED_PREFIX), NULL);
    }
    if (g_str_has_prefix(path, CREDENTIAL_PREFIX)) {
        const char *folder = g_getenv("CREDENTIALS_DIRECTORY"); /* if unset, the failure names it */
        return g_build_filename(folder ? folder : "/$CREDENTIALS_DIRECTORY",
                                path + strlen(CREDENTIAL_PREFIX), NULL);
    }
    if (g_str_has_prefix(path, "~/"))
        return g_build_filename(g_get_home_dir(), path + 2, NULL);
    return base && !g_path_is_absolute(path) ? g_build_filename(base, path, NULL) : g_strdup(path);
}

char *paths_resolve_classifier(const char *name, const char *base)
{
    g_autofree char *folder = paths_resolve(name, base);
    if (paths_is_hub_name(name) && !g_file_test(folder, G_FILE_TEST_IS_DIR))
        return paths_pulled_model(name);
    return g_steal_pointer(&folder);
}
