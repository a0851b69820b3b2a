/* The config's [server] section, and the files that it names. docs/configuration.md describes every
 * key. Times are in seconds. */
#pragma once

#include "daemon/certificate.h"
#include "daemon/keys.h"
#include "daemon/log.h"
#include "defense/config/ini_file.h"

enum logged_requests {
    LOG_ALL_REQUESTS,
    LOG_FAILED_REQUESTS,
    LOG_NO_REQUESTS,
};

enum {
    MAX_BATCH = 256
};

struct settings {
    /* These four are fixed at the start, and so is whether there is a certificate. */
    const char *listen; /* lives as long as the config */
    size_t workers, max_connections, idle_timeout;

    size_t queue, max_batch;
    unsigned refused_formats; /* a bit for each */
    size_t max_body_bytes, max_buffered_bytes, max_decoding_pixels;
    size_t upload_timeout, queue_timeout, stuck_timeout, stop_delay;
    GArray *keys; /* NULL if none is needed */
    size_t rate_limit;
    Certificate *certificate; /* NULL without TLS */
    bool public_without_keys, purify_routes, attack_routes, label_only;
    enum log_format log_format;
    enum logged_requests logged_requests;
};

/* Even after a failure, the settings need clearing. */
bool settings_read(const IniFile *file, struct settings *settings, GError **error);
void settings_clear(struct settings *settings);

/* Queued requests are never cut off, so they must leave connections for health checks. */
bool settings_check_connections(const struct settings *settings, GError **error);

/* Refuses to let strangers in unasked. `is_public` says whether other machines can reach `address`.
 */
bool settings_check_exposure(const struct settings *settings, const char *address, bool is_public,
                             GError **error);
