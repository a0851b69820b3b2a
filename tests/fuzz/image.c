/* Decoding, orientation, and the resize. */
#include "model/image/decode.h"
#include "model/image/resize.h"
#include "tests/fuzz/fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    GError *error = NULL;
    PixelPool *pool = pixel_pool_new(1);
    Picture *picture = picture_decode(data, size, (struct pixel_limit){1 << 17, pool}, &error);
    if (explained(picture, &error)) {
        const struct framing framing = {
            12, 12, 14, 14, size & 1, size & 2, size & 4 ? FILTER_BICUBIC : FILTER_BILINEAR};
        g_free(image_frame(picture_upright(picture), &framing));
    }
    picture_free(picture);
    g_assert_true(pixel_pool_used(pool) == 0);
    pixel_pool_free(pool);
    return 0;
}
