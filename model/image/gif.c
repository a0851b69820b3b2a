/* GIF through giflib. An animation gives its first frame, and nothing after that is read. */
#include "model/image/codec.h"

#include <gif_lib.h>
#include <string.h>

struct source {
    const uint8_t *next, *end;
    bool ran_out;
};

static int read_bytes(GifFileType *gif, GifByteType *to, int wanted)
{
    struct source *source = gif->UserData;
    int count = (int)MIN(wanted, source->end - source->next);
    memcpy(to, source->next, (size_t)count);
    source->next += count;
    source->ran_out |= count < wanted;
    return count;
}

static bool find_frame(GifFileType *gif, GraphicsControlBlock *control)
{
    GifRecordType record = UNDEFINED_RECORD_TYPE;
    while (DGifGetRecordType(gif, &record) && record == EXTENSION_RECORD_TYPE) {
        int code = 0;
        GifByteType *block = NULL;
        if (!DGifGetExtension(gif, &code, &block))
            return false;
        if (block && code == GRAPHICS_EXT_FUNC_CODE)
            DGifExtensionToGCB(block[0], block + 1, control);
        while (block)
            if (!DGifGetExtensionNext(gif, &block))
                return false;
    }
    return record == IMAGE_DESC_RECORD_TYPE && DGifGetImageDesc(gif);
}

/* What the frame does not cover is transparent. */
static bool draw_frame(GifFileType *gif, int transparent, Image *canvas)
{
    const GifImageDesc *frame = &gif->Image;
    const ColorMapObject *map = frame->ColorMap ? frame->ColorMap : gif->SColorMap;
    GifColorType colours[256] = {0};
    if (!map || frame->Width == 0)
        return false;
    memcpy(colours, map->Colors, (size_t)map->ColorCount * sizeof *colours);
    if (transparent != NO_TRANSPARENT_COLOR)
        colours[transparent] = (GifColorType){255, 255, 255};
    memset(canvas->pixels, 255, image_bytes(canvas));

    static const int passes[][2] = {{0, 1}, {0, 8}, {4, 8}, {2, 4}, {1, 2}}; /* first row, step */
    g_autofree GifPixelType *row = g_malloc((size_t)frame->Width);
    for (int pass = frame->Interlace; pass < (frame->Interlace ? 5 : 1); pass++) {
        for (int y = passes[pass][0]; y < frame->Height; y += passes[pass][1]) {
            if (!DGifGetLine(gif, row, frame->Width))
                return false;
            uint8_t *out = canvas->pixels + ((frame->Top + y) * canvas->width + frame->Left) * 3;
            for (size_t x = 0; x < (size_t)frame->Width; x++)
                memcpy(out + 3 * x, &colours[row[x]], 3);
        }
    }
    return true;
}

static bool read_picture(GifFileType *gif, Picture *picture, GError **error)
{
    GraphicsControlBlock control = {.TransparentColor = NO_TRANSPARENT_COLOR};
    const GifImageDesc *frame = &gif->Image;
    return find_frame(gif, &control) &&
           picture_allocate(picture, (size_t)MAX(gif->SWidth, frame->Left + frame->Width),
                            (size_t)MAX(gif->SHeight, frame->Top + frame->Height), 3, error) &&
           draw_frame(gif, control.TransparentColor, picture->stored);
}

bool decode_gif(Picture *picture, const uint8_t *bytes, size_t size, GError **error)
{
    struct source source = {bytes, bytes + size};
    GError *refusal = NULL;
    GifFileType *gif = DGifOpen(&source, read_bytes, NULL);
    bool read = gif && read_picture(gif, picture, &refusal);
    DGifCloseFile(gif, NULL);
    if (refusal)
        g_propagate_error(error, refusal);
    else if (!read && source.ran_out)
        return FAIL_AS(error, ERROR_IMAGE_TRUNCATED, "the GIF is truncated");
    else if (!read)
        return FAIL_AS(error, ERROR_IMAGE_CORRUPT, "the GIF is corrupt");
    return read;
}
