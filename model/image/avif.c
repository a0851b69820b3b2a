/* AVIF through libavif. An animation gives its first frame. */
#include "model/image/codec.h"

#include <avif/avif.h>

G_DEFINE_AUTOPTR_CLEANUP_FUNC(avifDecoder, avifDecoderDestroy)

static bool check(avifResult status, GError **error)
{
    const char *reason = avifResultToString(status);
    if (status == AVIF_RESULT_NO_CODEC_AVAILABLE || status == AVIF_RESULT_NOT_IMPLEMENTED)
        return FAIL_AS(error, ERROR_IMAGE_UNSUPPORTED, "the AVIF is of an unsupported kind: %s",
                       reason);
    return status == AVIF_RESULT_OK ||
           FAIL_AS(error, ERROR_IMAGE_CORRUPT, "the AVIF is corrupt: %s", reason);
}

/* The container turns left by quarters, and then mirrors. */
static unsigned turn_of(const avifImage *image)
{
    static const unsigned quarters[] = {0, TURN_TRANSPOSE | TURN_MIRROR_Y,
                                        TURN_MIRROR_X | TURN_MIRROR_Y,
                                        TURN_TRANSPOSE | TURN_MIRROR_X};
    unsigned turn =
        image->transformFlags & AVIF_TRANSFORM_IROT ? quarters[image->irot.angle % 4] : 0;
    if (image->transformFlags & AVIF_TRANSFORM_IMIR) /* its one member was renamed in 1.0 */
        turn ^= *(const uint8_t *)&image->imir ? TURN_MIRROR_X : TURN_MIRROR_Y;
    return turn;
}

static bool read_picture(avifDecoder *avif, Picture *picture, GError **error)
{
    avif->strictFlags = AVIF_STRICT_DISABLED; /* common encoders break those rules */
    avif->ignoreExif = avif->ignoreXMP = true;
    avif->imageDimensionLimit = 0;
    avifResult parsed = avifDecoderParse(avif);
    if (parsed != AVIF_RESULT_OK && strstr(avif->diag.error, "too large"))
        return FAIL_AS(error, ERROR_IMAGE_TOO_LARGE, "the AVIF is too large: %s", avif->diag.error);
    if (!check(parsed, error))
        return false;
    uint32_t width = avif->image->width;
    uint32_t height = avif->image->height;
    uint32_t channels = avif->alphaPresent ? 4 : 3;
    if (!picture_allocate(picture, width, height, channels, error))
        return false;

    /* The codec then refuses a frame that is much larger than the container says. */
    avif->imageSizeLimit = (uint32_t)MIN((width + 128.0) * (height + 128.0), avif->imageSizeLimit);
    if (!check(avifDecoderNextImage(avif), error))
        return false;
    if (avif->image->width != width || avif->image->height != height)
        return FAIL_AS(error, ERROR_IMAGE_CORRUPT, "the AVIF is corrupt: it has two sizes");
    avifRGBImage rgb;
    avifRGBImageSetDefaults(&rgb, avif->image);
    rgb.depth = 8;
    rgb.format = channels == 4 ? AVIF_RGB_FORMAT_RGBA : AVIF_RGB_FORMAT_RGB;
    rgb.pixels = picture->stored->pixels;
    rgb.rowBytes = width * channels;
    if (!check(avifImageYUVToRGB(avif->image, &rgb), error))
        return false;
    if (channels == 4)
        picture_flatten_alpha(picture);
    picture->turn = turn_of(avif->image);
    return true;
}

bool decode_avif(Picture *picture, const uint8_t *bytes, size_t size, GError **error)
{
    g_autoptr(avifDecoder) avif = avifDecoderCreate();
    GError *failure = NULL;
    if (check(avifDecoderSetIOMemory(avif, bytes, size), &failure) &&
        read_picture(avif, picture, &failure))
        return true;
    return fail_in_boxes(failure, "AVIF", bytes, size, error);
}
