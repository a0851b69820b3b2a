/* API keys, from a file whose lines are KEY, NAME KEY, or NAME KEY RATE. Only their hashes are
 * kept, and no message repeats a line. */
#pragma once

#include "model/base/error.h"

#include <stdint.h>

#define METRICS_KEY_NAME "metrics"

enum {
    MAX_RATE = 1000 * 1000 * 1000
};

struct api_key {
    const char *name;  /* interned */
    size_t per_minute; /* 0 for no limit */
    uint8_t digest[32];
};

/* Of struct api_key; there is at least one. A key with no rate gets `usual_rate`. */
GArray *keys_read(const char *path, size_t usual_rate, GError **error);

/* NULL for an unknown key. The time taken tells nothing about the keys. */
const struct api_key *keys_find(const GArray *keys, const char *secret);
