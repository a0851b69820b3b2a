/* TIFF through libtiff. Of several pages, the first. */
#include "model/image/codec.h"

#include "model/base/memory.h"

#include <string.h>
#include <tiffio.h>

G_DEFINE_AUTOPTR_CLEANUP_FUNC(TIFF, TIFFClose)
G_DEFINE_AUTOPTR_CLEANUP_FUNC(TIFFOpenOptions, TIFFOpenOptionsFree)

enum {
    MAX_BITS_A_PIXEL = 80, /* CMYK and alpha, in 16 bits */
    SPARE_BYTES = 1 << 20,
    SPARE_PIXELS = 1 << 20, /* that tiles may cover, beyond four times the image's */
};

struct source {
    const uint8_t *bytes;
    size_t size, at;
    size_t delivered; /* strips may all name the same bytes, which would cost without end */
    bool ran_out;
    char complaint[200]; /* the library's first */
};

static tmsize_t read_bytes(thandle_t handle, void *to, tmsize_t wanted)
{
    struct source *source = handle;
    if (source->delivered > 4 * source->size + SPARE_BYTES)
        return 0;
    size_t start = MIN(source->at, source->size);
    size_t count = MIN((size_t)wanted, source->size - start);
    memcpy(to, source->bytes + start, count);
    source->at += count;
    source->delivered += count;
    source->ran_out |= count < (size_t)wanted;
    return (tmsize_t)count;
}

static toff_t seek(thandle_t handle, toff_t offset, int whence)
{
    struct source *source = handle;
    source->at = offset + (whence == SEEK_CUR ? source->at : whence == SEEK_END ? source->size : 0);
    return source->at;
}

static toff_t size_of(thandle_t handle)
{
    return ((struct source *)handle)->size;
}

static int close_nothing(G_GNUC_UNUSED thandle_t handle)
{
    return 0;
}

G_GNUC_PRINTF(4, 0)
static int on_message(G_GNUC_UNUSED TIFF *tiff, void *context, G_GNUC_UNUSED const char *module,
                      const char *format, va_list arguments)
{
    struct source *source = context; /* NULL for a warning */
    if (source && !*source->complaint)
        g_vsnprintf(source->complaint, sizeof source->complaint, format, arguments);
    return true;
}

static bool fail(const struct source *source, GError **error)
{
    return source->ran_out
               ? FAIL_AS(error, ERROR_IMAGE_TRUNCATED, "the TIFF is truncated")
               : FAIL_AS(error, ERROR_IMAGE_CORRUPT, "the TIFF is corrupt: %s", source->complaint);
}

/* Each tile is decoded whole, however little of it lies in the image. */
static bool check_work(TIFF *tiff, const TIFFRGBAImage *image, GError **error)
{
    uint32_t width = 1;
    uint32_t height = 1;
    TIFFGetField(tiff, TIFFTAG_TILEWIDTH, &width);
    TIFFGetField(tiff, TIFFTAG_TILELENGTH, &height);
    double covered = (double)round_up(image->width, MAX(width, 1)) *
                     (double)round_up(image->height, MAX(height, 1));
    if (covered > 4.0 * image->width * image->height + SPARE_PIXELS)
        return FAIL_AS(error, ERROR_IMAGE_TOO_LARGE, "the TIFF's tiles are too large for its size");
    return image->samplesperpixel * image->bitspersample <= MAX_BITS_A_PIXEL ||
           FAIL_AS(error, ERROR_IMAGE_UNSUPPORTED,
                   "the TIFF is of an unsupported kind: %u channels", image->samplesperpixel);
}

/* The library multiplies colours by their alpha, but not greys. */
static void flatten(Image *image, bool multiplied, bool opaque)
{
    for (size_t p = 0; p < image->width * image->height; p++) {
        uint32_t pixel = 0;
        memcpy(&pixel, image->pixels + 4 * p, sizeof pixel);
        unsigned alpha = opaque ? 255 : TIFFGetA(pixel);
        for (size_t c = 0; c < 3; c++) {
            unsigned level = pixel >> 8 * c & UINT8_MAX;
            level = multiplied ? MIN(level, alpha) : (level * alpha + 127) / 255;
            image->pixels[3 * p + c] = (uint8_t)(level + 255 - alpha);
        }
    }
}

static bool read_page(TIFF *tiff, TIFFRGBAImage *image, Picture *picture, GError **error)
{
    if (!picture_allocate(picture, image->width, image->height, 4, error) ||
        !check_work(tiff, image, error))
        return false;
    image->req_orientation = image->orientation; /* as stored, since it cannot transpose */
    picture_orient(picture, image->orientation);
    if (!TIFFRGBAImageGet(image, (void *)picture->stored->pixels, image->width, image->height))
        return fail(TIFFClientdata(tiff), error);
    uint16_t extra_count = 0; /* the library takes a sample of no stated meaning for alpha */
    const uint16_t *extra = NULL;
    TIFFGetField(tiff, TIFFTAG_EXTRASAMPLES, &extra_count, &extra);
    flatten(picture->stored,
            image->alpha != EXTRASAMPLE_UNASSALPHA || !image->isContig ||
                image->photometric > PHOTOMETRIC_MINISBLACK,
            extra_count > 0 && *extra == EXTRASAMPLE_UNSPECIFIED);
    return true;
}

bool decode_tiff(Picture *picture, const uint8_t *bytes, size_t size, GError **error)
{
    struct source source = {bytes, size};
    g_autoptr(TIFFOpenOptions) options = TIFFOpenOptionsAlloc();
    TIFFOpenOptionsSetErrorHandlerExtR(options, on_message, &source);
    TIFFOpenOptionsSetWarningHandlerExtR(options, on_message, NULL);
    TIFFOpenOptionsSetMaxSingleMemAlloc(
        options, (tmsize_t)(size + (picture->limit.most + SPARE_PIXELS) * MAX_BITS_A_PIXEL / 8));
    g_autoptr(TIFF) tiff = TIFFClientOpenExt("image", "rm", &source, read_bytes, read_bytes, seek,
                                             close_nothing, size_of, NULL, NULL, options);
    if (!tiff)
        return fail(&source, error);
    char reason[1024] = "its samples are not unsigned integers";
    uint16_t samples = SAMPLEFORMAT_UINT;
    TIFFGetField(tiff, TIFFTAG_SAMPLEFORMAT, &samples);
    TIFFRGBAImage image;
    if (samples != SAMPLEFORMAT_UINT || !TIFFRGBAImageOK(tiff, reason) ||
        !TIFFRGBAImageBegin(&image, tiff, true, reason))
        return source.ran_out ? fail(&source, error)
                              : FAIL_AS(error, ERROR_IMAGE_UNSUPPORTED,
                                        "the TIFF is of an unsupported kind: %s", reason);
    bool read = read_page(tiff, &image, picture, error);
    TIFFRGBAImageEnd(&image);
    return read;
}
