/* Encoded bytes to the picture that a person would see. */
#pragma once

#include "model/image/formats.h"
#include "model/image/image.h"
#include "model/image/pixel_pool.h"

enum {
    DEFAULT_MAX_PIXELS = 70 * 1000 * 1000, /* admits a 64-megapixel phone camera */
    MAX_IMAGE_SIDE = 65535,
};

struct pixel_limit {
    size_t most;              /* in one picture */
    PixelPool *pool;          /* has them for as long as the picture lives; may be NULL */
    unsigned refused_formats; /* a bit for each */
};

typedef struct picture {
    struct pixel_limit limit;
    size_t pooled;
    const char *format; /* one of format_names, or "raw" */
    Image *stored;      /* as the file lays it out, with transparency composited on white */
    unsigned turn;      /* what makes `stored` upright */
} Picture;

bool format_is_built(enum picture_format format);

/* Fails with one of the ERROR_IMAGE_ codes. The size is checked before pixels are allocated. */
Picture *picture_decode(const uint8_t *bytes, size_t size, struct pixel_limit limit,
                        GError **error);

/* Of levels with no file around them: grey, RGB or RGBA. */
struct raw_form {
    size_t width, height, channels;
    bool planar; /* [channels][height][width], and not [height][width][channels] */
};

Picture *picture_from_levels(const uint8_t *levels, struct raw_form form, struct pixel_limit limit,
                             GError **error);
void picture_free(Picture *picture);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Picture, picture_free)

struct view picture_upright(const Picture *picture);

/* `comment`, unless it is NULL, is stored as plain text before the pixels. */
GBytes *png_encode(const Image *image, const char *comment);

/* The same, for a web page. Free with g_free. */
char *png_data_uri(const Image *image);

/* With colour at half the resolution, as most encoders write it. `quality` is from 1 to 100. */
GBytes *jpeg_encode(const Image *image, int quality);
