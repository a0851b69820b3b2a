/* HEIC through libheif, which turns and crops the primary image as the container says. It runs
 * confined, since it does not hold the coded picture to the size that the container gives. */
#include "model/image/codec.h"

#include "model/base/confined.h"

#include <libheif/heif.h>
#include <stdio.h>
#include <unistd.h>

enum {
    SPARE_BYTES = 256 << 20,
    BYTES_A_PIXEL = 20,
    SPARE_SECONDS = 2,
    PIXELS_A_SECOND = 1000 * 1000, /* a twentieth of the usual pace */
};

struct file {
    const uint8_t *bytes;
    size_t size;
};

/* The child sends one after the container, waits for a byte, and sends another before the pixels.
 */
struct progress {
    enum heif_error_code code;
    char message[200];
    int width, height, channels;
};

static bool send_progress(const Confined *parent, struct heif_error status,
                          struct progress progress)
{
    progress.code = status.code;
    snprintf(progress.message, sizeof progress.message, "%s", status.code ? status.message : "");
    return confined_send(parent, &progress, sizeof progress) && status.code == heif_error_Ok;
}

/* It frees nothing, since its process then ends. */
static void decode_confined(const Confined *parent, void *context)
{
    const struct file *file = context;
    confined_allow(SPARE_BYTES + 2 * file->size, SPARE_SECONDS);
    heif_init(NULL);
    struct heif_context *heif = heif_context_alloc();
    struct heif_image_handle *handle = NULL;
    struct heif_error status =
        heif_context_read_from_memory_without_copy(heif, file->bytes, file->size, NULL);
    status = status.code ? status : heif_context_get_primary_image_handle(heif, &handle);
    struct progress form = {0};
    if (!status.code)
        form = (struct progress){.width = heif_image_handle_get_width(handle),
                                 .height = heif_image_handle_get_height(handle),
                                 .channels = heif_image_handle_has_alpha_channel(handle) ? 4 : 3};
    alarm(0); /* the parent may have to wait for room */
    if (!send_progress(parent, status, form) || !confined_receive(parent, &(char){0}, 1))
        return;

    size_t pixels = (size_t)form.width * (size_t)form.height;
    confined_allow(SPARE_BYTES + 2 * file->size + BYTES_A_PIXEL * pixels,
                   SPARE_SECONDS + pixels / PIXELS_A_SECOND);
    heif_context_set_max_decoding_threads(heif, 0);
    struct heif_decoding_options *options = heif_decoding_options_alloc();
    options->convert_hdr_to_8bit = true;
    struct heif_image *image = NULL;
    status = heif_decode_image(
        handle, &image, heif_colorspace_RGB,
        form.channels == 4 ? heif_chroma_interleaved_RGBA : heif_chroma_interleaved_RGB, options);
    if (!status.code && (heif_image_get_width(image, heif_channel_interleaved) != form.width ||
                         heif_image_get_height(image, heif_channel_interleaved) != form.height))
        status = (struct heif_error){heif_error_Invalid_input, .message = "it has two sizes"};
    if (!send_progress(parent, status, form))
        return;
    int line = 0;
    const uint8_t *levels = heif_image_get_plane_readonly(image, heif_channel_interleaved, &line);
    for (int y = 0; y < form.height; y++, levels += line)
        confined_send(parent, levels, (size_t)form.width * (size_t)form.channels);
}

static bool fail_with_child(GError **error)
{
    return FAIL_AS(error, ERROR_IMAGE_CORRUPT,
                   "the HEIC is corrupt: its decoder failed, or needed more than its size allows");
}

static bool receive_progress(const Confined *child, struct progress *progress, GError **error)
{
    if (!confined_receive(child, progress, sizeof *progress))
        return fail_with_child(error);
    bool unsupported = progress->code == heif_error_Unsupported_feature;
    bool too_large = progress->code == heif_error_Memory_allocation_error;
    return progress->code == heif_error_Ok || FAIL_AS(error,
                                                      unsupported ? ERROR_IMAGE_UNSUPPORTED
                                                      : too_large ? ERROR_IMAGE_TOO_LARGE
                                                                  : ERROR_IMAGE_CORRUPT,
                                                      "the HEIC is %s: %.199s",
                                                      unsupported ? "of an unsupported kind"
                                                      : too_large ? "too large"
                                                                  : "corrupt",
                                                      progress->message);
}

static bool receive_picture(const Confined *child, Picture *picture, GError **error)
{
    struct progress form;
    if (!receive_progress(child, &form, error))
        return false;
    size_t channels = form.channels == 4 ? 4 : 3;
    if (!picture_allocate(picture, (size_t)form.width, (size_t)form.height, channels, error))
        return false;
    confined_send(child, "", 1);
    Image *image = picture->stored;
    if (!receive_progress(child, &form, error))
        return false;
    if (!confined_receive(child, image->pixels, image->width * image->height * channels))
        return fail_with_child(error);
    if (channels == 4)
        picture_flatten_alpha(picture);
    return true;
}

bool decode_heic(Picture *picture, const uint8_t *bytes, size_t size, GError **error)
{
    g_auto(Confined) child = {0};
    if (!confined_start(&child, decode_confined, &(struct file){bytes, size}))
        return FAIL_AS(error, ERROR_NO_MEMORY, "there is no room for a process to decode the HEIC");
    GError *failure = NULL;
    return receive_picture(&child, picture, &failure) ||
           fail_in_boxes(failure, "HEIC", bytes, size, error);
}
