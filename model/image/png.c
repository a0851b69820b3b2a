/* PNG through libspng. Gamma and colour profiles are ignored, as Pillow ignores them. */
#include "model/image/codec.h"

#include <spng.h>

G_DEFINE_AUTOPTR_CLEANUP_FUNC(spng_ctx, spng_ctx_free)

enum {
    MAX_METADATA_BYTES = 64 << 20 /* text and profiles, once inflated */
};

/* The absence of an optional chunk is no error. */
static bool check(int status, GError **error)
{
    if (status == SPNG_OK || status == SPNG_ECHUNKAVAIL)
        return true;
    if (status == SPNG_IO_EOF || status == SPNG_EOF || status == SPNG_EIDAT_TOO_SHORT)
        return FAIL_AS(error, ERROR_IMAGE_TRUNCATED, "the PNG is truncated");
    if (status == SPNG_EOVERFLOW)
        return FAIL_AS(error, ERROR_IMAGE_TOO_LARGE, "the PNG is too large: its size overflows");
    if (status == SPNG_ECHUNK_LIMITS)
        return FAIL_AS(error, ERROR_IMAGE_TOO_LARGE,
                       "the PNG has too much metadata: over 64 MiB, or 1,000 chunks");
    return FAIL_AS(error, ERROR_IMAGE_CORRUPT, "the PNG is corrupt: %s", spng_strerror(status));
}

bool decode_png(Picture *picture, const uint8_t *bytes, size_t size, GError **error)
{
    g_autoptr(spng_ctx) png = spng_ctx_new(0);
    struct spng_ihdr header;
    if (!check(spng_set_png_buffer(png, bytes, size), error) ||
        !check(spng_set_chunk_limits(png, MAX_METADATA_BYTES, MAX_METADATA_BYTES), error) ||
        !check(spng_get_ihdr(png, &header), error) ||
        !picture_allocate(picture, header.width, header.height, 4, error))
        return false;

    struct spng_trns transparency;
    int status = spng_get_trns(png, &transparency);
    if (!check(status, error))
        return false;
    bool alpha = status == SPNG_OK || header.color_type == SPNG_COLOR_TYPE_GRAYSCALE_ALPHA ||
                 header.color_type == SPNG_COLOR_TYPE_TRUECOLOR_ALPHA;
    size_t length = (size_t)header.width * header.height * (alpha ? 4 : 3);
    status =
        spng_decode_image(png, picture->stored->pixels, length,
                          alpha ? SPNG_FMT_RGBA8 : SPNG_FMT_RGB8, alpha ? SPNG_DECODE_TRNS : 0);
    if (!check(status, error))
        return false;
    if (alpha)
        picture_flatten_alpha(picture);

    struct spng_exif exif; /* asking now reads to the file's end, where it may be */
    status = spng_get_exif(png, &exif);
    if (status == SPNG_OK)
        picture_read_exif(picture, (const uint8_t *)exif.data, exif.length);
    return check(status, error);
}

GBytes *png_encode(const Image *image, const char *comment)
{
    g_autoptr(spng_ctx) png = spng_ctx_new(SPNG_CTX_ENCODER);
    struct spng_ihdr header = {.width = image->width,
                               .height = image->height,
                               .bit_depth = 8,
                               .color_type = SPNG_COLOR_TYPE_TRUECOLOR};
    spng_set_option(png, SPNG_ENCODE_TO_BUFFER, 1);
    spng_set_option(png, SPNG_IMG_COMPRESSION_LEVEL, 1);
    spng_set_option(png, SPNG_FILTER_CHOICE, SPNG_FILTER_CHOICE_SUB);
    spng_set_ihdr(png, &header);
    struct spng_text text = {"Comment", SPNG_TEXT, comment ? strlen(comment) : 0, (char *)comment};
    if (comment)
        spng_set_text(png, &text, 1);
    int status = spng_encode_image(png, image->pixels, image_bytes(image), SPNG_FMT_PNG,
                                   SPNG_ENCODE_FINALIZE);
    size_t size = 0;
    void *bytes = status == SPNG_OK ? spng_get_png_buffer(png, &size, &status) : NULL;
    if (!bytes)
        g_error("cannot encode a PNG: %s", spng_strerror(status));
    return g_bytes_new_take(bytes, size);
}

char *png_data_uri(const Image *image)
{
    g_autoptr(GBytes) png = png_encode(image, NULL);
    g_autofree char *base64 = g_base64_encode(g_bytes_get_data(png, NULL), g_bytes_get_size(png));
    return g_strconcat("data:image/png;base64,", base64, NULL);
}
