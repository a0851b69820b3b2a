#include "build_config.h"
#include "daemon/lifecycle.h"
#include "daemon/runtime.h"

#include <locale.h>
#include <stdio.h>

static bool run(int argc, char **argv, GError **error)
{
    g_autofree char *config_path = NULL;
    g_autofree char *address = NULL;
    gboolean check = false;
    gboolean version = false;
    const GOptionEntry options[] = {
        {"config", 0, 0, G_OPTION_ARG_FILENAME, &config_path,
         "the config (default: the installed one)", "FILE"},
        {"listen", 0, 0, G_OPTION_ARG_FILENAME, &address, "listen here, whatever the config says",
         "HOST:PORT|unix:PATH"},
        {"check", 0, 0, G_OPTION_ARG_NONE, &check, "load the config and every model, then exit",
         NULL},
        {"version", 0, 0, G_OPTION_ARG_NONE, &version, "print the version", NULL},
        {0},
    };
    g_autoptr(GOptionContext) context = g_option_context_new(NULL);
    g_option_context_set_summary(context, "Purifies images sent over HTTP, then classifies them.");
    g_option_context_set_description(context, "Example:\n  purifyd --config conf/demo.conf");
    g_option_context_add_main_entries(context, options, NULL);
    if (!g_option_context_parse(context, &argc, &argv, error) ||
        (address && !listener_check(address, error)))
        return false;
    if (argc > 1)
        return FAIL(error, "unexpected argument '%s'; see --help", argv[1]);
    if (version) {
        puts("purifyd " PURIFYD_VERSION);
        return true;
    }

    if (!check)
        return lifecycle_run(config_path, address, error);
    g_autoptr(Runtime) runtime = runtime_open(config_path, address, error);
    if (runtime)
        printf("%s: ok\n", runtime->service->config->file->path);
    return runtime;
}

int main(int argc, char **argv)
{
    setlocale(LC_CTYPE, "C.UTF-8"); /* GLib's help and messages are UTF-8 */
    g_autoptr(GError) error = NULL;
    bool ran = run(argc, argv, &error);
    if (!ran)
        log_line(LEVEL_ERROR, "%s", error->message);
    log_flush();
    return ran ? EXIT_SUCCESS : EXIT_FAILURE;
}
