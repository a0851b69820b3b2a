/* purifyd's own files: safetensors whose metadata has a kind, a format version, a checksum, their
 * origin and the kind's parameters. docs/formats.md is the specification. Messages leave the path
 * for the caller to add. */
#pragma once

#include "model/files/tensor_file.h"

/* Where a file came from. */
struct origin {
    const char *command;
    const char *classifier; /* the fingerprint of the one classifier that it suits, or NULL */
    size_t input_side;      /* of the images that it learnt from */
    bool is_public;         /* published, so an attacker can have it */
};

/* Opens a file of the given kind (NULL: any) after checking its version and checksum. The strings
 * in `origin` live as long as the file. */
TensorFile *weights_file_open(const char *path, const char *kind, struct origin *origin,
                              GError **error);

bool weights_file_size(const TensorFile *file, const char *key, size_t least, size_t most,
                       size_t *value, GError **error);

/* The data, in place, of the tensor that has `wanted`'s name, type and shape. It is checked to
 * be aligned to four bytes, and floats to be finite. */
const void *weights_file_bind(const TensorFile *file, const struct tensor *wanted, GError **error);

cJSON *weights_metadata_new(const char *kind, const struct origin *origin);
/* For a file that a reader of the earlier versions would misread. Others have version 1. */
void weights_metadata_require_version(cJSON *metadata, size_t version);
void weights_metadata_add_size(cJSON *metadata, const char *key, size_t value);

/* Replaces `path` atomically: a crash or a full disk leaves the old file whole. */
bool weights_file_write(const char *path, const cJSON *metadata, const struct tensor *tensors,
                        size_t count, GError **error);
