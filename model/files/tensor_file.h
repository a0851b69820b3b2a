/* The safetensors format: [8-byte little-endian N] [N bytes of JSON] [tensor data]. */
#pragma once

#include "model/base/json.h"

enum {
    TENSOR_MAX_RANK = 8
};

struct tensor {
    const char *name;
    const char *dtype; /* as the format spells it: "F32", "U8", ... */
    size_t rank;
    size_t shape[TENSOR_MAX_RANK];
    const void *data; /* row-major; other people's files may leave it unaligned */
};

typedef struct tensor_file {
    GBytes *bytes;
    int descriptor; /* -1 unless only the header has been read */
    cJSON *header;
    const cJSON *metadata; /* strings by name, or NULL */
    size_t count;
    struct tensor *tensors;
} TensorFile;

/* Maps a snapshot of the file and checks that every tensor lies inside it. Messages leave the
 * path for the caller to add. */
TensorFile *tensor_file_open(const char *path, GError **error);

/* For a large file whose tensors are read once. Their `data` is then only a place, with nothing in
 * it. */
TensorFile *tensor_file_open_header(const char *path, GError **error);
void tensor_file_free(TensorFile *file);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(TensorFile, tensor_file_free)

const struct tensor *tensor_file_find(const TensorFile *file, const char *name);

/* The bytes of a file with these tensors, in order, the first of them on a 64-byte boundary. */
GByteArray *tensor_file_encode(const struct tensor *tensors, size_t count, const cJSON *metadata);

size_t tensor_elements(const struct tensor *tensor);
size_t tensor_bytes(const struct tensor *tensor);

/* From a file opened by its header: an F32, F16 or BF16 tensor whose values are all finite. */
bool tensor_file_read_floats(const TensorFile *file, const struct tensor *tensor, float *values,
                             GError **error);

bool floats_are_finite(const float *values, size_t count);
