/* JPEG through libjpeg-turbo, at the settings that Pillow uses. */
#include "model/image/codec.h"

#include <setjmp.h>
#include <stdio.h>

#include <jpeglib.h>

#include <jerror.h>

/* Encoders write about ten. Each scan walks the whole image, however few bytes it has. */
enum {
    MAX_SCANS = 64
};

struct session {
    struct jpeg_decompress_struct info; /* first, so that callbacks can cast back */
    struct jpeg_error_mgr errors;
    struct jpeg_progress_mgr progress;
    jmp_buf escape;
    const uint8_t *exif; /* in the caller's bytes */
    size_t exif_size;
    GError **error;
};

static void on_error(j_common_ptr info)
{
    struct session *session = (struct session *)info;
    char reason[JMSG_LENGTH_MAX];
    info->err->format_message(info, reason);
    enum error_code code = ERROR_IMAGE_CORRUPT;
    const char *cause = "is corrupt";
    switch (info->err->msg_code) {
    case JWRN_JPEG_EOF:
    case JWRN_HIT_MARKER:
        code = ERROR_IMAGE_TRUNCATED;
        cause = "is truncated";
        break;
    case JERR_IMAGE_TOO_BIG:
        code = ERROR_IMAGE_TOO_LARGE;
        cause = "is too large";
        break;
    case JERR_BAD_PRECISION:
    case JERR_SOF_UNSUPPORTED:
        code = ERROR_IMAGE_UNSUPPORTED;
        cause = "is of an unsupported kind";
        break;
    case JERR_OUT_OF_MEMORY:
        code = ERROR_NO_MEMORY;
        cause = "does not fit in memory";
        break;
    default:
        break;
    }
    g_set_error(session->error, PURIFYD_ERROR, (int)code, "the JPEG %s: %s", cause, reason);
    longjmp(session->escape, 1);
}

/* The library only warns when data runs out, and paints the rest grey. */
static void on_message(j_common_ptr info, int level)
{
    int code = info->err->msg_code;
    if (level < 0 && (code == JWRN_JPEG_EOF || code == JWRN_HIT_MARKER))
        on_error(info);
}

static void on_progress(j_common_ptr info)
{
    struct session *session = (struct session *)info;
    if (session->info.input_scan_number <= MAX_SCANS)
        return;
    g_set_error(session->error, PURIFYD_ERROR, ERROR_IMAGE_TOO_LARGE,
                "the JPEG has more than %d scans", MAX_SCANS);
    longjmp(session->escape, 1);
}

/* Notes where the EXIF data is. jpeg_save_markers would copy every APP1 segment onto a list, in
 * time that grows with the square of their number. */
static boolean on_app1(j_decompress_ptr info)
{
    struct session *session = (struct session *)info;
    struct jpeg_source_mgr *source = info->src;
    const uint8_t *segment = source->next_input_byte;
    size_t size = source->bytes_in_buffer >= 2 ? MAX(segment[0] << 8 | segment[1], 2) : 2;
    if (size > source->bytes_in_buffer)
        ERREXIT(info, JWRN_JPEG_EOF);
    if (!session->exif && has_exif_prefix(segment + 2, size - 2)) {
        session->exif = segment + 2;
        session->exif_size = size - 2;
    }
    source->skip_input_data(info, (long)size);
    return TRUE;
}

/* Inks are stored inverted, as Photoshop began and every reader assumes. */
static void flatten_cmyk(Image *image)
{
    uint8_t *pixels = image->pixels;
    size_t count = image->width * image->height;
    for (size_t p = 0; p < count; p++) {
        unsigned key = pixels[4 * p + 3];
        for (size_t c = 0; c < 3; c++)
            pixels[3 * p + c] = (pixels[4 * p + c] * key + 127) / 255;
    }
}

static bool read_picture(struct session *session, Picture *picture, const uint8_t *bytes,
                         size_t size)
{
    struct jpeg_decompress_struct *info = &session->info;
    if (setjmp(session->escape))
        return false;
    jpeg_create_decompress(info);
    info->progress = &session->progress;
    jpeg_mem_src(info, bytes, size);
    jpeg_set_marker_processor(info, JPEG_APP0 + 1, on_app1);
    jpeg_read_header(info, TRUE);

    bool inks = info->jpeg_color_space == JCS_CMYK || info->jpeg_color_space == JCS_YCCK;
    size_t channels = inks ? 4 : 3;
    info->out_color_space = inks ? JCS_CMYK : JCS_RGB;
    if (!picture_allocate(picture, info->image_width, info->image_height, channels, session->error))
        return false;
    if (session->exif)
        picture_read_exif(picture, session->exif, session->exif_size);

    jpeg_start_decompress(info);
    while (info->output_scanline < info->output_height) {
        JSAMPROW row =
            picture->stored->pixels + info->output_scanline * channels * info->output_width;
        jpeg_read_scanlines(info, &row, 1);
    }
    /* A download that stopped half-way can leave zeros, which decode as pixels. */
    if (!info->unread_marker && !jpeg_input_complete(info) &&
        !memmem(info->src->next_input_byte, info->src->bytes_in_buffer, "\xff\xd9", 2))
        ERREXIT(info, JWRN_JPEG_EOF);
    if (inks)
        flatten_cmyk(picture->stored);
    return true;
}

bool decode_jpeg(Picture *picture, const uint8_t *bytes, size_t size, GError **error)
{
    struct session session = {.progress.progress_monitor = on_progress, .error = error};
    session.info.err = jpeg_std_error(&session.errors);
    session.errors.error_exit = on_error;
    session.errors.emit_message = on_message;
    bool decoded = read_picture(&session, picture, bytes, size);
    jpeg_destroy_decompress(&session.info);
    return decoded;
}

/* Only a lack of memory can fail here, and the library then ends the program. */
GBytes *jpeg_encode(const Image *image, int quality)
{
    struct jpeg_error_mgr errors;
    struct jpeg_compress_struct info = {.err = jpeg_std_error(&errors)};
    unsigned char *bytes = NULL;
    unsigned long size = 0;
    jpeg_create_compress(&info);
    jpeg_mem_dest(&info, &bytes, &size);
    info.image_width = image->width;
    info.image_height = image->height;
    info.input_components = 3;
    info.in_color_space = JCS_RGB;
    jpeg_set_defaults(&info);
    jpeg_set_quality(&info, quality, TRUE);
    jpeg_start_compress(&info, TRUE);
    while (info.next_scanline < info.image_height) {
        JSAMPROW row = (JSAMPROW)image->pixels + info.next_scanline * image->width * 3;
        jpeg_write_scanlines(&info, &row, 1);
    }
    jpeg_finish_compress(&info);
    jpeg_destroy_compress(&info);
    return g_bytes_new_take(bytes, size);
}
