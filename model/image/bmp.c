/* BMP through gdk-pixbuf, which is told the format and so runs no other loader. */
#include "model/image/codec.h"

#include "model/base/memory.h"

#include <gdk-pixbuf/gdk-pixbuf.h>
#include <string.h>

struct loading {
    Picture *picture;
    GError *refusal;
};

static void on_size(GdkPixbufLoader *loader, int width, int height, struct loading *loading)
{
    if (!picture_allocate(loading->picture, (size_t)width, (size_t)height, 4, &loading->refusal))
        gdk_pixbuf_loader_set_size(loader, 0, 0); /* which stops it before it allocates */
}

static uint32_t field_at(const uint8_t *bytes, size_t size, size_t offset)
{
    uint32_t value = 0;
    if (offset + sizeof value <= size)
        memcpy(&value, bytes + offset, sizeof value);
    return GUINT32_FROM_LE(value);
}

/* The loader takes a file that stops among its pixels for a whole one. Writers leave out the sizes
 * that the headers should give, so those count only where nothing else can tell. */
static size_t needed_size(const Image *image, const uint8_t *bytes, size_t size)
{
    bool old = field_at(bytes, size, 14) == 12; /* OS/2's header */
    size_t start = field_at(bytes, size, 10);
    uint32_t compression = old ? 0 : field_at(bytes, size, 30);
    if (!image)
        return MIN(field_at(bytes, size, 2), start);
    if (compression == 1 || compression == 2) /* run lengths */
        return start + field_at(bytes, size, 34);
    size_t row_bits = image->width * (field_at(bytes, size, old ? 24 : 28) & UINT16_MAX);
    return start + divide_up(row_bits, 32) * 4 * (image->height - 1) + divide_up(row_bits, 8);
}

/* The loader allocates what the headers give as their length, the palette's and the pixels' start.
 */
static bool headers_fit(const uint8_t *bytes, size_t size)
{
    size_t header = field_at(bytes, size, 14);
    size_t colours = header >= 40 ? field_at(bytes, size, 46) : 0;
    return header <= size && colours <= size && field_at(bytes, size, 10) <= size;
}

bool decode_bmp(Picture *picture, const uint8_t *bytes, size_t size, GError **error)
{
    if (!headers_fit(bytes, size))
        return FAIL_AS(error, ERROR_IMAGE_TRUNCATED, "the BMP is shorter than its headers say");
    g_autoptr(GError) failure = NULL;
    g_autoptr(GdkPixbufLoader) loader = gdk_pixbuf_loader_new_with_type("bmp", &failure);
    if (!loader)
        return FAIL_AS(error, ERROR_IMAGE_UNSUPPORTED,
                       "the data is BMP, and this system's gdk-pixbuf has no loader for it");
    struct loading loading = {picture};
    g_signal_connect(loader, "size-prepared", G_CALLBACK(on_size), &loading);
    bool read = gdk_pixbuf_loader_write(loader, bytes, size, &failure);
    read &= gdk_pixbuf_loader_close(loader, failure ? NULL : &failure);
    if (loading.refusal) {
        g_propagate_error(error, loading.refusal);
        return false;
    }
    if (size < needed_size(picture->stored, bytes, size))
        return FAIL_AS(error, ERROR_IMAGE_TRUNCATED, "the BMP is truncated");
    const GdkPixbuf *pixbuf = read ? gdk_pixbuf_loader_get_pixbuf(loader) : NULL;
    if (!pixbuf || !picture->stored)
        return FAIL_AS(error, ERROR_IMAGE_CORRUPT, "the BMP is corrupt: %s",
                       failure ? failure->message : "it has no pixels");
    Image *image = picture->stored;
    size_t row_bytes = image->width * (size_t)gdk_pixbuf_get_n_channels(pixbuf);
    for (size_t y = 0; y < image->height; y++)
        memcpy(image->pixels + y * row_bytes,
               gdk_pixbuf_read_pixels(pixbuf) + y * (size_t)gdk_pixbuf_get_rowstride(pixbuf),
               row_bytes);
    if (gdk_pixbuf_get_has_alpha(pixbuf))
        picture_flatten_alpha(picture);
    return true;
}
