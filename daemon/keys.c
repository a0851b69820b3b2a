#include "daemon/keys.h"

#include "defense/config/config.h"
#include "model/base/text_file.h"

#include <gnutls/crypto.h>
#include <gnutls/gnutls.h>
#include <string.h>

enum {
    MIN_KEY_LENGTH = 16
};

static void hash_secret(const char *secret, uint8_t digest[32])
{
    if (gnutls_hash_fast(GNUTLS_DIG_SHA256, secret, strlen(secret), digest) < 0)
        g_error("SHA-256 is not available");
}

const struct api_key *keys_find(const GArray *keys, const char *secret)
{
    uint8_t digest[32];
    hash_secret(secret, digest);
    const struct api_key *found = NULL;
    for (size_t i = 0; i < keys->len; i++) {
        const struct api_key *key = &g_array_index(keys, struct api_key, i);
        found = gnutls_memcmp(key->digest, digest, sizeof digest) == 0 ? key : found;
    }
    return found;
}

static bool add_key(GArray *keys, const char *line, size_t number, size_t usual_rate,
                    GError **error)
{
    g_auto(GStrv) words = g_regex_split_simple("\\s+[#;].*|\\s+", line, G_REGEX_RAW, 0);
    size_t count = g_strv_length(words);
    count -= !*words[count - 1]; /* what follows a comment */
    guint64 rate = usual_rate;
    if (count > 3 ||
        (count == 3 && !g_ascii_string_to_unsigned(words[2], 10, 0, MAX_RATE, &rate, NULL)))
        return FAIL(error, "write KEY, NAME KEY, or NAME KEY REQUESTS_A_MINUTE");
    const char *secret = words[count > 1];
    if (strlen(secret) < MIN_KEY_LENGTH)
        return FAIL(error, "a key needs at least %d characters, and comes after its name",
                    MIN_KEY_LENGTH);
    if (!g_regex_match_simple("^[!#-&(-~]+$", secret, G_REGEX_RAW, 0))
        return FAIL(error, "a key is plain ASCII, without quotes");
    /* Or the key would be all of NAME=KEY, or a name whose key was left out. */
    if (count == 1 && (!strpbrk(secret, G_CSET_DIGITS) ||
                       g_regex_match_simple("[=:,][^=]", secret, G_REGEX_RAW, 0)))
        return FAIL(error, "this may not be a key; write its name, a space, and the key");
    /* Names are logged. If one could pass for a key, the two may be the wrong way round. */
    if (count > 1 && (strlen(words[0]) >= MIN_KEY_LENGTH ||
                      !g_regex_match_simple("^" NAME_PATTERN "$", words[0], G_REGEX_RAW, 0)))
        return FAIL(error, "a name has up to %d letters, digits, '.', '_' and '-'",
                    MIN_KEY_LENGTH - 1);
    if (keys_find(keys, secret))
        return FAIL(error, "this key is on an earlier line too");
    g_autofree char *by_line = g_strdup_printf("line-%zu", number);
    struct api_key key = {g_intern_string(count > 1 ? words[0] : by_line), rate};
    hash_secret(secret, key.digest);
    g_array_append_val(keys, key);
    return true;
}

GArray *keys_read(const char *path, size_t usual_rate, GError **error)
{
    g_auto(GStrv) lines = text_file_lines(path, error);
    if (!lines)
        return NULL;
    g_autoptr(GArray) keys = g_array_new(false, false, sizeof(struct api_key));
    for (size_t i = 0; lines[i]; i++) {
        if (*lines[i] && !add_key(keys, lines[i], i + 1, usual_rate, error)) {
            g_prefix_error(error, "%s:%zu: ", path, i + 1);
            return NULL;
        }
    }
    return keys->len ? g_steal_pointer(&keys) : FAIL_NULL(error, "%s has no key", path);
}
