#include "model/files/tensor_file.h"

#include "model/base/memory.h"
#include "model/files/snapshot.h"

#include <errno.h>
#include <math.h>
#include <stdint.h>
#include <string.h>
#include <unistd.h>

G_STATIC_ASSERT(G_BYTE_ORDER == G_LITTLE_ENDIAN); /* tensors are used in place */

#define METADATA_KEY "__metadata__"
#define SIZE_LIMIT ((size_t)1 << 48)
#define HEADER_LIMIT ((size_t)4 << 20)

/* 0 for a type that the format does not have. */
static size_t dtype_bytes(const char *dtype)
{
    static const struct {
        const char *name;
        size_t bytes;
    } types[] = {{"F32", 4}, {"F16", 2}, {"BF16", 2}, {"F64", 8}, {"I64", 8},
                 {"U64", 8}, {"I32", 4}, {"U32", 4},  {"I16", 2}, {"U16", 2},
                 {"I8", 1},  {"U8", 1},  {"BOOL", 1}};
    for (size_t i = 0; i < G_N_ELEMENTS(types); i++)
        if (g_strcmp0(dtype, types[i].name) == 0)
            return types[i].bytes;
    return 0;
}

size_t tensor_elements(const struct tensor *tensor)
{
    size_t count = 1;
    for (size_t axis = 0; axis < tensor->rank; axis++)
        count *= tensor->shape[axis];
    return count;
}

static bool parse_entry(const cJSON *entry, const uint8_t *data, size_t data_size,
                        struct tensor *tensor, GError **error)
{
    tensor->name = entry->string;
    tensor->dtype = json_string(entry, "dtype");
    size_t bytes = dtype_bytes(tensor->dtype);
    const cJSON *shape = json_member(entry, "shape");
    const cJSON *offsets = json_member(entry, "data_offsets");
    size_t begin = 0;
    size_t end = 0;
    bool valid = bytes && cJSON_IsArray(shape) && cJSON_GetArraySize(shape) <= TENSOR_MAX_RANK &&
                 json_to_size(cJSON_GetArrayItem(offsets, 0), SIZE_LIMIT, &begin) &&
                 json_to_size(cJSON_GetArrayItem(offsets, 1), SIZE_LIMIT, &end);
    for (const cJSON *side = valid ? shape->child : NULL; side && valid; side = side->next) {
        size_t *length = &tensor->shape[tensor->rank++];
        valid =
            json_to_size(side, SIZE_LIMIT, length) && g_size_checked_mul(&bytes, bytes, *length);
    }
    if (!valid || end < begin || end - begin != bytes)
        return FAIL(error, "damaged: the entry for tensor '%s' is not valid", tensor->name);
    if (end > data_size)
        return FAIL(error, "truncated: tensor '%s' runs past the end of the file", tensor->name);
    tensor->data = data + begin;
    return true;
}

static bool parse(TensorFile *file, GError **error)
{
    size_t size = 0;
    const uint8_t *bytes = g_bytes_get_data(file->bytes, &size);
    uint64_t header_size = 0;
    if (size <= sizeof header_size)
        return FAIL(error, "truncated: it has only %zu bytes", size);
    memcpy(&header_size, bytes, sizeof header_size);
    bytes += sizeof header_size;
    size -= sizeof header_size;
    if (header_size > HEADER_LIMIT || bytes[0] != '{')
        return FAIL(error, "damaged, or not a safetensors file");
    if (header_size > size)
        return FAIL(error, "truncated inside its header");
    file->header = json_parse_object((const char *)bytes, header_size);
    if (!file->header)
        return FAIL(error, "damaged: its header is not valid JSON");

    file->metadata = json_member(file->header, METADATA_KEY);
    file->tensors = g_new0(struct tensor, cJSON_GetArraySize(file->header));
    const cJSON *entry = NULL;
    cJSON_ArrayForEach (entry, file->header)
        if (entry != file->metadata && !parse_entry(entry, bytes + header_size, size - header_size,
                                                    &file->tensors[file->count++], error))
            return false;
    return true;
}

TensorFile *tensor_file_open(const char *path, GError **error)
{
    g_autoptr(TensorFile) file = g_new0(TensorFile, 1);
    file->descriptor = -1;
    file->bytes = snapshot_map(path, error);
    return file->bytes && parse(file, error) ? g_steal_pointer(&file) : NULL;
}

static bool read_at(const TensorFile *file, size_t offset, void *to, size_t size, GError **error)
{
    for (size_t done = 0; done < size;) {
        ssize_t count =
            pread(file->descriptor, (char *)to + done, size - done, (off_t)(offset + done));
        if (count <= 0)
            return FAIL(error, "%s", count ? g_strerror(errno) : "it changed while it was read");
        done += (size_t)count;
    }
    return true;
}

TensorFile *tensor_file_open_header(const char *path, GError **error)
{
    g_autoptr(TensorFile) file = g_new0(TensorFile, 1);
    size_t size = 0;
    file->descriptor = open_regular_file(path, &size, error);
    if (file->descriptor < 0)
        return NULL;
    void *room =
        g_try_malloc(MAX(size, 1)); /* past the header it is never touched, so costs nothing */
    if (!room)
        return FAIL_NULL(error, "it is too large for this machine's memory");
    file->bytes = g_bytes_new_take(room, size);
    uint64_t header_size = 0;
    return read_at(file, 0, &header_size, MIN(size, sizeof header_size), error) &&
                   read_at(file, 0, room,
                           MIN(size, sizeof header_size + MIN(header_size, HEADER_LIMIT)), error) &&
                   parse(file, error)
               ? g_steal_pointer(&file)
               : NULL;
}

void tensor_file_free(TensorFile *file)
{
    if (!file)
        return;
    if (file->descriptor >= 0)
        close(file->descriptor);
    g_bytes_unref(file->bytes);
    cJSON_Delete(file->header);
    g_free(file->tensors);
    g_free(file);
}

const struct tensor *tensor_file_find(const TensorFile *file, const char *name)
{
    for (size_t i = 0; i < file->count; i++)
        if (g_str_equal(file->tensors[i].name, name))
            return &file->tensors[i];
    return NULL;
}

size_t tensor_bytes(const struct tensor *tensor)
{
    return tensor_elements(tensor) * dtype_bytes(tensor->dtype);
}

static void add_sizes(cJSON *object, const char *key, const size_t *sizes, size_t count)
{
    cJSON *array = cJSON_AddArrayToObject(object, key);
    for (size_t i = 0; i < count; i++)
        cJSON_AddItemToArray(array, cJSON_CreateNumber((double)sizes[i]));
}

GByteArray *tensor_file_encode(const struct tensor *tensors, size_t count, const cJSON *metadata)
{
    g_autoptr(cJSON) header = cJSON_CreateObject();
    cJSON_AddItemToObject(header, METADATA_KEY, cJSON_Duplicate(metadata, true));
    size_t range[2] = {0, 0};
    for (size_t i = 0; i < count; i++) {
        range[0] = range[1];
        range[1] += tensor_bytes(&tensors[i]);
        cJSON *entry = cJSON_AddObjectToObject(header, tensors[i].name);
        cJSON_AddStringToObject(entry, "dtype", tensors[i].dtype);
        add_sizes(entry, "shape", tensors[i].shape, tensors[i].rank);
        add_sizes(entry, "data_offsets", range, 2);
    }
    g_autofree char *text = cJSON_PrintUnformatted(header);
    uint64_t header_size = round_up(sizeof header_size + strlen(text), 64) - sizeof header_size;
    g_autofree char *padded = g_strdup_printf("%-*s", (int)header_size, text);

    GByteArray *bytes = g_byte_array_new();
    g_byte_array_append(bytes, (const uint8_t *)&header_size, sizeof header_size);
    g_byte_array_append(bytes, (const uint8_t *)padded, header_size);
    for (size_t i = 0; i < count; i++)
        g_byte_array_append(bytes, tensors[i].data, tensor_bytes(&tensors[i]));
    return bytes;
}

static float half_to_float(uint16_t bits)
{
    int exponent = (bits >> 10) & 31;
    int mantissa = (bits & 1023) | (exponent ? 1024 : 0);
    float magnitude = exponent == 31 ? INFINITY : ldexpf((float)mantissa, MAX(exponent, 1) - 25);
    return bits >> 15 ? -magnitude : magnitude;
}

static float bfloat_to_float(uint16_t bits)
{
    union {
        uint32_t bits;
        float value;
    } wide = {.bits = (uint32_t)bits << 16};
    return wide.value;
}

bool floats_are_finite(const float *values, size_t count)
{
    int finite = 1; /* no early exit, so that the loop vectorises */
    for (size_t i = 0; i < count; i++)
        finite &= fabsf(values[i]) <= FLT_MAX;
    return finite;
}

bool tensor_file_read_floats(const TensorFile *file, const struct tensor *tensor, float *values,
                             GError **error)
{
    bool half = g_str_equal(tensor->dtype, "F16");
    bool narrow = half || g_str_equal(tensor->dtype, "BF16");
    if (!narrow && !g_str_equal(tensor->dtype, "F32"))
        return FAIL(error, "tensor '%s' is %s, not F32, F16 or BF16", tensor->name, tensor->dtype);
    size_t count = tensor_elements(tensor);
    size_t offset =
        (size_t)((const char *)tensor->data - (const char *)g_bytes_get_data(file->bytes, NULL));
    if (!read_at(file, offset, values, tensor_bytes(tensor), error))
        return false;
    for (size_t i = narrow ? count : 0; i-- > 0;) { /* in place, so from the end */
        uint16_t bits = 0;
        memcpy(&bits, (const uint8_t *)values + i * sizeof bits, sizeof bits);
        values[i] = half ? half_to_float(bits) : bfloat_to_float(bits);
    }
    return floats_are_finite(values, count) ||
           FAIL(error, "damaged: tensor '%s' holds NaN or infinity", tensor->name);
}
