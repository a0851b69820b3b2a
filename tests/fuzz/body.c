/* A request's Content-Type or the length of its JSON, a line break, and its body. */
#include "daemon/inference_request.h"
#include "tests/fuzz/fuzz.h"

#include <string.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    const uint8_t *end = memchr(data, '\n', size);
    size_t skipped = end ? (size_t)(end - data) + 1 : 0;
    g_autofree char *type = end ? g_strndup((const char *)data, skipped - 1) : NULL;
    g_autoptr(GBytes) body = g_bytes_new(data + skipped, size - skipped);
    GError *error = NULL;
    g_autoptr(Upload) upload = upload_new(4);
    struct inference inference = {0};
    bool read = type && g_ascii_isdigit(*type) ? inference_read(&inference, upload, body, type,
                                                                false, &(struct query){0}, &error)
                                               : upload_read(upload, body, type, &error);
    inference_clear(&inference);
    if (!explained(read ? upload : NULL, &error))
        return 0;
    g_assert_true(upload->items->len >= 1 && upload->items->len <= 4);
    for (size_t i = 0; i < upload->items->len; i++) {
        const struct item *item = upload_item(upload, i);
        g_assert_true(item->error || g_bytes_get_size(item->bytes) <= size);
        if (item->raw.width)
            picture_free(picture_from_levels(g_bytes_get_data(item->bytes, NULL), item->raw,
                                             (struct pixel_limit){1 << 17}, NULL));
        else if (item->bytes)
            (void)g_bytes_hash(item->bytes); /* reads every byte */
    }
    return 0;
}
