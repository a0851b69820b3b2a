#include "model/files/weights_file.h"

#include <inttypes.h>
#include <string.h>
#include <xxhash.h>

#define CHECKSUM_PREFIX "\"checksum\":\"xxh3-64:"
#define BLANK_CHECKSUM "xxh3-64:0000000000000000"

enum {
    CHECKSUM_DIGITS = 16,
    NEWEST_VERSION = 2,
};

/* Hashes every byte of a file but the checksum's own digits, so parameters are covered too.
 * Returns the offset of those digits, or 0 if the file has none. */
static size_t compute_checksum(const uint8_t *bytes, size_t size, char digits[CHECKSUM_DIGITS + 1])
{
    const uint8_t *prefix = memmem(bytes, size, CHECKSUM_PREFIX, strlen(CHECKSUM_PREFIX));
    size_t offset = prefix ? (size_t)(prefix - bytes) + strlen(CHECKSUM_PREFIX) : size;
    size_t rest = offset + CHECKSUM_DIGITS;
    if (rest > size)
        return 0;
    uint64_t hash = XXH3_64bits_withSeed(bytes + rest, size - rest, XXH3_64bits(bytes, offset));
    g_snprintf(digits, CHECKSUM_DIGITS + 1, "%016" PRIx64, hash);
    return offset;
}

static bool checksum_matches(const TensorFile *file)
{
    size_t size = 0;
    const uint8_t *bytes = g_bytes_get_data(file->bytes, &size);
    char digits[CHECKSUM_DIGITS + 1];
    size_t offset = compute_checksum(bytes, size, digits);
#ifdef FUZZING_BUILD_MODE_UNSAFE_FOR_PRODUCTION
    memcpy(digits, bytes + offset, offset ? CHECKSUM_DIGITS : 0); /* as a forger would make it */
#endif
    return offset && memcmp(bytes + offset, digits, CHECKSUM_DIGITS) == 0;
}

TensorFile *weights_file_open(const char *path, const char *kind, struct origin *origin,
                              GError **error)
{
    g_autoptr(TensorFile) file = tensor_file_open(path, error);
    if (!file)
        return NULL;
    const char *actual_kind = json_string(file->metadata, "kind");
    const char *version = json_string(file->metadata, "format_version");
    if (!actual_kind || !version)
        return FAIL_NULL(error, "not a purifyd file: its metadata has no kind or format version");
    if (!g_ascii_string_to_unsigned(version, 10, 1, NEWEST_VERSION, NULL, NULL))
        return FAIL_NULL(error, "it has format version %s, and this purifyd reads versions 1 to %d",
                         version, NEWEST_VERSION);
    if (!checksum_matches(file))
        return FAIL_NULL(error, "damaged: its checksum does not match its contents");
    if (kind && !g_str_equal(kind, actual_kind))
        return FAIL_NULL(error, "it is a %s file, where a %s file is needed", actual_kind, kind);

    origin->command = json_string(file->metadata, "command");
    origin->classifier = json_string(file->metadata, "classifier");
    origin->is_public = g_strcmp0(json_string(file->metadata, "public"), "true") == 0;
    if (!weights_file_size(file, "input_side", 1, UINT16_MAX, &origin->input_side, error))
        return NULL;
    return g_steal_pointer(&file);
}

bool weights_file_size(const TensorFile *file, const char *key, size_t least, size_t most,
                       size_t *value, GError **error)
{
    const char *text = json_string(file->metadata, key);
    guint64 number = 0;
    if (!text || !g_ascii_string_to_unsigned(text, 10, least, most, &number, NULL))
        return FAIL(error, "its '%s' is not a number from %zu to %zu", key, least, most);
    *value = number;
    return true;
}

const void *weights_file_bind(const TensorFile *file, const struct tensor *wanted, GError **error)
{
    const struct tensor *found = tensor_file_find(file, wanted->name);
    if (!found || !g_str_equal(found->dtype, wanted->dtype) || found->rank != wanted->rank ||
        memcmp(found->shape, wanted->shape, wanted->rank * sizeof *wanted->shape) != 0)
        return FAIL_NULL(error, "tensor '%s' is missing or does not fit the file's parameters",
                         wanted->name);
    if ((uintptr_t)found->data % sizeof(float) != 0 ||
        (g_str_equal(found->dtype, "F32") &&
         !floats_are_finite(found->data, tensor_elements(found))))
        return FAIL_NULL(error, "tensor '%s' is misaligned or not finite", wanted->name);
    return found->data;
}

cJSON *weights_metadata_new(const char *kind, const struct origin *origin)
{
    cJSON *metadata = cJSON_CreateObject();
    cJSON_AddStringToObject(metadata, "kind", kind);
    cJSON_AddStringToObject(metadata, "format_version", "1");
    cJSON_AddStringToObject(metadata, "checksum", BLANK_CHECKSUM);
    json_add_text(metadata, "command", origin->command);
    if (origin->classifier)
        cJSON_AddStringToObject(metadata, "classifier", origin->classifier);
    weights_metadata_add_size(metadata, "input_side", origin->input_side);
    cJSON_AddStringToObject(metadata, "public", origin->is_public ? "true" : "false");
    return metadata;
}

void weights_metadata_require_version(cJSON *metadata, size_t version)
{
    cJSON_DeleteItemFromObject(metadata, "format_version");
    weights_metadata_add_size(metadata, "format_version", version);
}

void weights_metadata_add_size(cJSON *metadata, const char *key, size_t value)
{
    g_autofree char *text = g_strdup_printf("%zu", value);
    cJSON_AddStringToObject(metadata, key, text);
}

bool weights_file_write(const char *path, const cJSON *metadata, const struct tensor *tensors,
                        size_t count, GError **error)
{
    g_autoptr(GByteArray) bytes = tensor_file_encode(tensors, count, metadata);
    char digits[CHECKSUM_DIGITS + 1];
    size_t offset = compute_checksum(bytes->data, bytes->len, digits);
    g_assert(offset > 0);
    memcpy(bytes->data + offset, digits, CHECKSUM_DIGITS);
    return g_file_set_contents_full(path, (const char *)bytes->data, bytes->len,
                                    G_FILE_SET_CONTENTS_CONSISTENT | G_FILE_SET_CONTENTS_DURABLE,
                                    0666, error);
}
