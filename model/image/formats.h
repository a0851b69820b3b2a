/* The file formats that we read, and others that a refusal can name. */
#pragma once

#include "model/base/error.h"

#include <stdint.h>

enum picture_format {
    FORMAT_JPEG,
    FORMAT_PNG,
    FORMAT_WEBP,
    FORMAT_GIF,
    FORMAT_BMP,
    FORMAT_TIFF,
    FORMAT_HEIC,
    FORMAT_AVIF,
    FORMAT_COUNT,
    FORMAT_FOREIGN = FORMAT_COUNT, /* known only by name */
};

enum {
    FORMAT_SNIFF_BYTES = 512 /* what format_of looks at */
};

extern const char *const format_names[]; /* ends with NULL */

struct signature {
    enum picture_format format;
    const char *title; /* as people write it */
    const char *start; /* '?' stands for any byte */
    size_t length;
    const char *mention; /* is among the first bytes too, unless it is NULL */
};

/* NULL if unknown. Bytes that end inside the signature of a JPEG, PNG or WebP count as one. */
const struct signature *format_of(const uint8_t *bytes, size_t size);

/* Whether they have the whole signature of a format that some build reads. */
bool is_picture(const uint8_t *bytes, size_t size);

/* The same, by a file's name. */
bool has_image_extension(const char *path);
