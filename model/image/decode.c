#include "model/image/codec.h"

#include "build_config.h"
#include "model/base/memory.h"

#include <libexif/exif-data.h>
#include <string.h>

static decoder *const decoders[FORMAT_COUNT + 1] = {decode_jpeg,  decode_png,  decode_webp,
                                                    GIF_DECODER,  BMP_DECODER, TIFF_DECODER,
                                                    HEIC_DECODER, AVIF_DECODER};

bool format_is_built(enum picture_format format)
{
    return decoders[format];
}

static bool is_accepted(const Picture *picture, enum picture_format format)
{
    return format_is_built(format) && !(picture->limit.refused_formats >> format & 1);
}

static bool refuse(const Picture *picture, const struct signature *found, GError **error)
{
    g_autoptr(GString) accepted = g_string_new(NULL);
    for (size_t format = 0; format < FORMAT_COUNT; format++)
        if (is_accepted(picture, format))
            g_string_append_printf(accepted, "%s%s", accepted->len ? ", " : "",
                                   format_names[format]);
    const char *reason = !found || found->format == FORMAT_FOREIGN ? ""
                         : format_is_built(found->format) ? ", which is switched off here"
                                                          : ", which this build leaves out";
    return FAIL_AS(error, ERROR_IMAGE_UNSUPPORTED, "the data is %s%s (accepted: %s)",
                   found ? found->title : "not an image of a known format", reason, accepted->str);
}

static bool decode(Picture *picture, const uint8_t *bytes, size_t size, GError **error)
{
    if (size == 0)
        return FAIL_AS(error, ERROR_IMAGE_EMPTY, "the image is empty");
    const struct signature *found = format_of(bytes, size);
    if (!found || !is_accepted(picture, found->format))
        return refuse(picture, found, error);
    if (size < found->length)
        return FAIL_AS(error, ERROR_IMAGE_TRUNCATED, "the image is truncated inside its signature");
    picture->format = format_names[found->format];
    return decoders[found->format](picture, bytes, size, error);
}

Picture *picture_decode(const uint8_t *bytes, size_t size, struct pixel_limit limit, GError **error)
{
    g_autoptr(Picture) picture = g_new0(Picture, 1);
    picture->limit = limit;
    return decode(picture, bytes, size, error) ? g_steal_pointer(&picture) : NULL;
}

Picture *picture_from_levels(const uint8_t *levels, struct raw_form form, struct pixel_limit limit,
                             GError **error)
{
    g_autoptr(Picture) picture = g_new(Picture, 1);
    *picture = (Picture){limit, .format = "raw"};
    size_t kept = MAX(form.channels, 3);
    if (!picture_allocate(picture, form.width, form.height, kept, error))
        return NULL;
    size_t count = form.width * form.height;
    for (size_t c = 0; c < kept; c++) {
        const uint8_t *from = levels + c % form.channels * (form.planar ? count : 1);
        for (size_t p = 0; p < count; p++)
            picture->stored->pixels[p * kept + c] = from[p * (form.planar ? 1 : form.channels)];
    }
    if (kept == 4)
        picture_flatten_alpha(picture);
    return g_steal_pointer(&picture);
}

static bool boxes_are_truncated(const uint8_t *bytes, size_t size)
{
    uint64_t length = 0;
    for (size_t at = 0; size - at >= 16; at += length) {
        uint32_t words[4];
        memcpy(words, bytes + at, sizeof words);
        length = GUINT32_FROM_BE(words[0]);
        if (length == 1)
            length = (uint64_t)GUINT32_FROM_BE(words[2]) << 32 | GUINT32_FROM_BE(words[3]);
        if (length < 8 || length > size - at)
            return length >= 8;
    }
    return !memmem(bytes, size, "dat", 3); /* of mdat or idat, which hold the pixels */
}

bool fail_in_boxes(GError *failure, const char *title, const uint8_t *bytes, size_t size,
                   GError **error)
{
    if (failure->code != ERROR_IMAGE_CORRUPT || !boxes_are_truncated(bytes, size)) {
        g_propagate_error(error, failure);
        return false;
    }
    g_error_free(failure);
    return FAIL_AS(error, ERROR_IMAGE_TRUNCATED, "the %s is truncated", title);
}

void picture_free(Picture *picture)
{
    if (!picture)
        return;
    g_free(picture->stored);
    if (picture->pooled)
        pixel_pool_give(picture->limit.pool, picture->pooled);
    g_free(picture);
}

struct view picture_upright(const Picture *picture)
{
    return view_turned(image_view(picture->stored), picture->turn);
}

bool picture_allocate(Picture *picture, size_t width, size_t height, size_t channels,
                      GError **error)
{
    if (width == 0 || height == 0)
        return FAIL_AS(error, ERROR_IMAGE_CORRUPT, "the image has no pixels");
    if (width > MAX_IMAGE_SIDE || height > MAX_IMAGE_SIDE || width * height > picture->limit.most)
        return FAIL_AS(error, ERROR_IMAGE_TOO_LARGE,
                       "the image is too large: %zux%zu, where the limits are %zu pixels in all "
                       "and %d a side",
                       width, height, picture->limit.most, MAX_IMAGE_SIDE);
    if (picture->limit.pool) {
        picture->pooled = width * height;
        pixel_pool_take(picture->limit.pool, picture->pooled);
    }
    picture->stored = g_try_malloc(sizeof(Image) + width * height * channels);
    if (!picture->stored)
        return FAIL_AS(error, ERROR_NO_MEMORY, "no memory for a %zux%zu image", width, height);
    memory_prefer_huge_pages(picture->stored, width * height * channels);
    picture->stored->width = width;
    picture->stored->height = height;
    return true;
}

void picture_flatten_alpha(Picture *picture)
{
    uint8_t *pixels = picture->stored->pixels;
    size_t count = picture->stored->width * picture->stored->height;
    for (size_t p = 0; p < count; p++) {
        unsigned alpha = pixels[4 * p + 3];
        for (size_t c = 0; c < 3; c++)
            pixels[3 * p + c] = (pixels[4 * p + c] * alpha + 255 * (255 - alpha) + 127) / 255;
    }
}

bool has_exif_prefix(const uint8_t *bytes, size_t size)
{
    return size >= sizeof EXIF_PREFIX && memcmp(bytes, EXIF_PREFIX, sizeof EXIF_PREFIX) == 0;
}

void picture_orient(Picture *picture, size_t orientation)
{
    static const unsigned turns[] = {
        [2] = TURN_MIRROR_X,
        [3] = TURN_MIRROR_X | TURN_MIRROR_Y,
        [4] = TURN_MIRROR_Y,
        [5] = TURN_TRANSPOSE,
        [6] = TURN_TRANSPOSE | TURN_MIRROR_X,
        [7] = TURN_TRANSPOSE | TURN_MIRROR_X | TURN_MIRROR_Y,
        [8] = TURN_TRANSPOSE | TURN_MIRROR_Y,
    };
    picture->turn = orientation < G_N_ELEMENTS(turns) ? turns[orientation] : 0;
}

void picture_read_exif(Picture *picture, const uint8_t *exif, size_t size)
{
    g_autoptr(GByteArray) block = g_byte_array_new();
    if (!has_exif_prefix(exif, size))
        g_byte_array_append(block, (const uint8_t *)EXIF_PREFIX, sizeof EXIF_PREFIX);
    g_byte_array_append(block, exif, MIN(size, UINT16_MAX)); /* libexif reads no further */

    ExifData *data = exif_data_new();
    exif_data_unset_option(data, EXIF_DATA_OPTION_FOLLOW_SPECIFICATION);
    exif_data_load_data(data, block->data, block->len);
    const ExifEntry *entry = exif_content_get_entry(data->ifd[EXIF_IFD_0], EXIF_TAG_ORIENTATION);
    ExifByteOrder order = exif_data_get_byte_order(data);
    size_t orientation = 0;
    if (entry && entry->format == EXIF_FORMAT_SHORT && entry->size >= sizeof(ExifShort))
        orientation = exif_get_short(entry->data, order);
    else if (entry && entry->format == EXIF_FORMAT_LONG && entry->size >= sizeof(ExifLong))
        orientation = exif_get_long(entry->data, order);
    picture_orient(picture, orientation);
    exif_data_unref(data);
}
