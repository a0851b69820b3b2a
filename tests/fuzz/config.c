/* Text that an operator supplies: the config, the keys, labels, and a classifier's own config. */
#include "defense/config/config.h"
#include "daemon/settings.h"
#include "model/classifier/labels.h"
#include "tests/fuzz/fuzz.h"

static void read_server_section(const Config *config)
{
    const IniSection *server = ini_find_section(config->file, "server", "");
    if (ini_text(server, "api_keys") ||
        (ini_text(server, "tls_key") && ini_text(server, "tls_certificate")))
        return; /* it would open whatever they name */
    GError *error = NULL;
    struct settings settings;
    explained(settings_read(config->file, &settings, &error), &error);
    settings_clear(&settings);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    GError *error = NULL;
    g_autofree char *path = as_file("config.json", data, size);
    if (size > 0 && *data == '{') {
        g_free(as_file("preprocessor_config.json", data, size));
        g_autoptr(Description) description = description_read(g_getenv("FUZZ_FOLDER"), &error);
        explained(description, &error);
        return 0;
    }
    g_autoptr(GPtrArray) labels = g_ptr_array_new_with_free_func(g_free);
    explained(labels_read(labels, path, &error) ? labels : NULL, &error);
    g_autoptr(GArray) keys = keys_read(path, 0, &error);
    explained(keys, &error);
    g_autoptr(Config) config = config_read(path, &error);
    if (explained(config, &error))
        read_server_section(config);
    return 0;
}
