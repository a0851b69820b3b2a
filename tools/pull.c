#include "model/base/paths.h"
#include "model/classifier/description.h"
#include "tools/commands.h"
#include "tools/hub.h"
#include "tools/options.h"

#include <dirent.h>
#include <errno.h>
#include <stdio.h>
#include <sys/file.h>

#define WEIGHTS "model.safetensors"

G_DEFINE_AUTOPTR_CLEANUP_FUNC(DIR, closedir)

/* The weights come last, so a folder that has them is complete. */
static bool is_complete(const char *folder)
{
    g_autofree char *weights = g_build_filename(folder, WEIGHTS, NULL);
    return g_file_test(weights, G_FILE_TEST_EXISTS);
}

static bool download_model(const char *repository, const HubFile *config, const char *folder,
                           GError **error)
{
    bool no_processor = false; /* timm keeps its preprocessing in config.json */
    g_autoptr(HubFile) processor =
        hub_find(repository, config->commit, "preprocessor_config.json", &no_processor, error);
    if ((!processor && !no_processor) || !hub_download(config, folder, error) ||
        (processor && !hub_download(processor, folder, error)))
        return false;

    g_autoptr(Description) description = description_read(folder, error);
    if (!description) {
        g_prefix_error(error, "purifyd cannot serve %s: ", repository);
        return false;
    }
    g_autoptr(HubFile) weights = hub_find(repository, config->commit, WEIGHTS, NULL, error);
    return weights && hub_download(weights, folder, error);
}

static bool pull(const char *repository, const char *folder, GError **error)
{
    g_autoptr(HubFile) config = hub_find(repository, HUB_LATEST, "config.json", NULL, error);
    if (!config)
        return false;
    /* A second pull of the same model waits here for the first. */
    g_autoptr(DIR) lock = g_mkdir_with_parents(folder, 0777) == 0 ? opendir(folder) : NULL;
    if (!lock || flock(dirfd(lock), LOCK_EX) != 0)
        return FAIL(error, "cannot write in %s: %s", folder, g_strerror(errno));
    return is_complete(folder) || download_model(repository, config, folder, error);
}

bool command_pull(int argc, char **argv, GError **error)
{
    const struct usage usage = {
        .operands = "OWNER/NAME...",
        .summary = "Downloads a timm or transformers ResNet from huggingface.co into the cache "
                   "folder, and\nprints where it is. A model that is already there is left alone.",
        .example = "purify pull microsoft/resnet-50"};
    g_auto(GStrv) repositories = options_parse(&usage, argc, argv, error);
    for (char **repository = repositories; repository && *repository; repository++) {
        if (!paths_is_hub_name(*repository))
            return FAIL(error, "'%s' is not a hub name such as microsoft/resnet-50", *repository);
        g_autofree char *folder = paths_pulled_model(*repository);
        if (!is_complete(folder) && !pull(*repository, folder, error))
            return false;
        puts(folder);
    }
    return repositories;
}
