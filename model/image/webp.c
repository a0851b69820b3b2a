/* WebP through libwebp. An animation gives its first frame. */
#include "model/image/codec.h"

#include <string.h>
#include <webp/decode.h>
#include <webp/demux.h>

G_DEFINE_AUTOPTR_CLEANUP_FUNC(WebPDemuxer, WebPDemuxDelete)

/* The frame may cover only part of the canvas, whose rest is transparent. */
static bool draw_frame(const WebPIterator *frame, Image *canvas, size_t channels)
{
    size_t stride = canvas->width * channels;
    size_t size = canvas->height * stride;
    size_t corner = (size_t)frame->y_offset * stride + (size_t)frame->x_offset * channels;
    if ((size_t)frame->width != canvas->width || (size_t)frame->height != canvas->height)
        memset(canvas->pixels, channels == 4 ? 0 : 255, size);
    return (channels == 4 ? WebPDecodeRGBAInto
                          : WebPDecodeRGBInto)(frame->fragment.bytes, frame->fragment.size,
                                               canvas->pixels + corner, size - corner, (int)stride);
}

bool decode_webp(Picture *picture, const uint8_t *bytes, size_t size, GError **error)
{
    uint32_t riff_size = 0;
    memcpy(&riff_size, bytes + 4, sizeof riff_size);
    if (size - 8 < GUINT32_FROM_LE(riff_size))
        return FAIL_AS(error, ERROR_IMAGE_TRUNCATED, "the WebP is truncated");

    const WebPData data = {bytes, size};
    g_autoptr(WebPDemuxer) container = WebPDemux(&data);
    WebPIterator frame;
    if (!container || !WebPDemuxGetFrame(container, 1, &frame))
        return FAIL_AS(error, ERROR_IMAGE_CORRUPT, "the WebP's container is corrupt");
    size_t channels = frame.has_alpha ? 4 : 3;
    if (!picture_allocate(picture, WebPDemuxGetI(container, WEBP_FF_CANVAS_WIDTH),
                          WebPDemuxGetI(container, WEBP_FF_CANVAS_HEIGHT), channels, error))
        return false;
    if (!draw_frame(&frame, picture->stored, channels))
        return FAIL_AS(error, ERROR_IMAGE_CORRUPT, "the WebP's image data is corrupt");
    if (frame.has_alpha)
        picture_flatten_alpha(picture);

    WebPChunkIterator exif;
    if (WebPDemuxGetChunk(container, "EXIF", 1, &exif))
        picture_read_exif(picture, exif.chunk.bytes, exif.chunk.size);
    return true;
}
