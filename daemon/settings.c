#include "daemon/settings.h"

#include "daemon/listener.h"
#include "model/base/cores.h"
#include "model/image/decode.h"

enum {
    MEBIBYTE = 1 << 20,
    MEGAPIXEL = 1000 * 1000,
    MAX_WORKERS = 256,
    MAX_QUEUE = 512,
    HOUR = 3600,
};

bool settings_check_connections(const struct settings *settings, GError **error)
{
    size_t least = settings->workers + settings->queue + 2;
    return settings->max_connections >= least ||
           FAIL(error,
                "max_connections is %zu, and must be at least workers + queue + 2, which is %zu",
                settings->max_connections, least);
}

static bool read_limits(const IniSection *section, struct settings *settings, GError **error)
{
    size_t cores = cores_available();
    size_t body_mb = 0;
    size_t decoding_mp = 0;
    const struct {
        const char *key;
        size_t *value;
        size_t usual, least, most;
    } numbers[] = {
        {"workers", &settings->workers, MIN(cores, MAX_WORKERS), 1, MAX_WORKERS},
        {"queue", &settings->queue, 64, 1, MAX_QUEUE},
        {"max_batch", &settings->max_batch, 64, 1, MAX_BATCH},
        {"max_connections", &settings->max_connections, 1000, 4, 20000},
        {"max_body_mb", &body_mb, 64, 1, 1024},
        {"max_decoding_megapixels", &decoding_mp, 150, 1, MEGAPIXEL},
        {"idle_timeout", &settings->idle_timeout, 30, 1, HOUR},
        {"upload_timeout", &settings->upload_timeout, 60, 1, HOUR},
        {"queue_timeout", &settings->queue_timeout, 60, 1, HOUR},
        {"stuck_timeout", &settings->stuck_timeout, 120, 1, HOUR},
        {"stop_delay", &settings->stop_delay, 0, 0, HOUR},
        {"rate_limit", &settings->rate_limit, 0, 0, MAX_RATE},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(numbers); i++) {
        *numbers[i].value = numbers[i].usual;
        if (!ini_size(section, numbers[i].key, numbers[i].least, numbers[i].most, numbers[i].value,
                      error))
            return false;
    }
    size_t buffered_mb = MAX(512, body_mb);
    if (!ini_size(section, "max_buffered_mb", 1, MEBIBYTE, &buffered_mb, error))
        return false;
    if (buffered_mb < body_mb)
        return INI_FAIL(section, "max_buffered_mb", error,
                        "max_buffered_mb must be at least max_body_mb, which is %zu", body_mb);
    if (!settings_check_connections(settings, error))
        return ini_blame(section, "max_connections", error);
    settings->max_body_bytes = body_mb * MEBIBYTE;
    settings->max_buffered_bytes = buffered_mb * MEBIBYTE;
    settings->max_decoding_pixels = decoding_mp * MEGAPIXEL;
    return true;
}

static bool read_choices(const IniSection *section, struct settings *settings, GError **error)
{
    size_t format = LOG_AS_TEXT;
    size_t logged = LOG_ALL_REQUESTS;
    if (!ini_flag(section, "purify_routes", &settings->purify_routes, error) ||
        !ini_flag(section, "attack_routes", &settings->attack_routes, error) ||
        !ini_flag(section, "label_only", &settings->label_only, error) ||
        !ini_flag(section, "public_without_keys", &settings->public_without_keys, error) ||
        !ini_choice(section, "log_format", KEYS("text", "json"), &format, error) ||
        !ini_choice(section, "log_requests", KEYS("all", "failed", "none"), &logged, error))
        return false;
    settings->log_format = format;
    settings->logged_requests = logged;
    return !(settings->label_only && (settings->purify_routes || settings->attack_routes)) ||
           INI_FAIL(section, "label_only", error,
                    "label_only is undone by %s, which shows far more; choose one",
                    settings->purify_routes ? "purify_routes" : "attack_routes");
}

static bool read_formats(const IniSection *section, struct settings *settings, GError **error)
{
    if (!ini_text(section, "formats"))
        return true;
    static const char *const aliases[][2] = {{"jpg", "jpeg"}, {"tif", "tiff"}, {"heif", "heic"}};
    g_auto(GStrv) names = ini_list(section, "formats");
    settings->refused_formats = ~0U;
    for (char **name = names; *name; name++) {
        const char *usual = *name;
        for (size_t i = 0; i < G_N_ELEMENTS(aliases); i++)
            usual = g_ascii_strcasecmp(*name, aliases[i][0]) == 0 ? aliases[i][1] : usual;
        size_t format = 0;
        if (!ini_parse_choice(section, "formats", usual, format_names, &format, error))
            return false;
        if (!format_is_built(format))
            return INI_FAIL(section, "formats", error, "this build leaves out %s", *name);
        settings->refused_formats &= ~(1U << format);
    }
    return *names || INI_FAIL(section, "formats", error, "formats lists none");
}

/* The message does not repeat the value, which may be the secret itself, put here by mistake. */
static char *secret_path(const IniFile *file, const IniSection *section, const char *key,
                         GError **error)
{
    g_autofree char *path = ini_path(file, section, key, error);
    if (!path || g_file_test(path, G_FILE_TEST_EXISTS))
        return g_steal_pointer(&path);
    (void)INI_FAIL(section, key, error, "%s must name a file, and there is no such file%s", key,
                   g_str_has_prefix(path, "/$") ? ": CREDENTIALS_DIRECTORY is not set" : "");
    return NULL;
}

static bool read_keys(const IniFile *file, const IniSection *section, struct settings *settings,
                      GError **error)
{
    if (!ini_text(section, "api_keys"))
        return true;
    g_autofree char *path = secret_path(file, section, "api_keys", error);
    if (!path)
        return false;
    settings->keys = keys_read(path, settings->rate_limit, error);
    return settings->keys || ini_blame(section, "api_keys", error);
}

static bool read_certificate(const IniFile *file, const IniSection *section,
                             struct settings *settings, GError **error)
{
    bool has_chain = ini_text(section, "tls_certificate");
    bool has_key = ini_text(section, "tls_key");
    if (!has_chain || !has_key)
        return has_chain == has_key ||
               INI_FAIL(section, has_key ? "tls_key" : "tls_certificate", error,
                        "TLS needs both tls_certificate and tls_key");
    g_autofree char *chain = ini_path(file, section, "tls_certificate", error);
    g_autofree char *key = chain ? secret_path(file, section, "tls_key", error) : NULL;
    if (!key)
        return false;
    settings->certificate = certificate_read(chain, key, error);
    return settings->certificate || ini_blame(section, "tls_certificate", error);
}

bool settings_read(const IniFile *file, struct settings *settings, GError **error)
{
    const IniSection *section = ini_find_section(file, "server", "");
    const char *listen = ini_text(section, "listen");
    *settings = (struct settings){.listen = listen ? listen : "127.0.0.1:8080"};
    return ini_check_keys(section,
                          KEYS("listen", "workers", "queue", "max_connections", "max_body_mb",
                               "max_buffered_mb", "max_decoding_megapixels", "idle_timeout",
                               "upload_timeout", "queue_timeout", "stuck_timeout", "stop_delay",
                               "api_keys", "rate_limit", "public_without_keys", "tls_certificate",
                               "tls_key", "label_only", "purify_routes", "log_format",
                               "log_requests", "max_batch", "formats", "attack_routes"),
                          error) &&
           read_limits(section, settings, error) && read_choices(section, settings, error) &&
           read_formats(section, settings, error) && read_keys(file, section, settings, error) &&
           read_certificate(file, section, settings, error) &&
           (listener_check(settings->listen, error) || ini_blame(section, "listen", error));
}

void settings_clear(struct settings *settings)
{
    g_clear_pointer(&settings->keys, g_array_unref);
    g_clear_pointer(&settings->certificate, certificate_release);
}

bool settings_check_exposure(const struct settings *settings, const char *address, bool is_public,
                             GError **error)
{
    return !is_public || settings->keys || settings->public_without_keys ||
           FAIL(error,
                "other machines can reach %s, and no key would be asked of them; in [server], set "
                "api_keys, or public_without_keys = yes if that is meant",
                address);
}
