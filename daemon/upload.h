/* The images in a request's body. */
#pragma once

#include "model/base/json.h"
#include "model/image/decode.h"

struct item {
    char *name;    /* the client's for it, or NULL */
    GBytes *bytes; /* a file's, or levels in the form `raw` if that has a width */
    struct raw_form raw;
    GError *error; /* why it has no answer */
    cJSON *answer;
};

typedef struct upload {
    GArray *items;
    size_t most;
    bool is_batch;    /* and is answered with a list, even of one */
    const char *hint; /* ends the message if a raw body is no image */
} Upload;

Upload *upload_new(size_t most);
void upload_free(Upload *upload);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Upload, upload_free)

static inline struct item *upload_item(const Upload *upload, size_t index)
{
    return &g_array_index(upload->items, struct item, index);
}

bool upload_check_count(const Upload *upload, size_t count, GError **error);

/* Takes the body itself, the files of a multipart form, or base64 under "image" or "images" in a
 * JSON object. The bytes decide, since clients label bodies carelessly; `content_type`, which may
 * be NULL, only supplies a multipart boundary. On success there is at least one item. */
bool upload_read(Upload *upload, GBytes *body, const char *content_type, GError **error);

/* An item from a JSON value, which should be a base64 string. */
struct item item_from_base64(const char *text);

/* cJSON spends 80 bytes on each value, however short its text, so they are counted first. */
cJSON *upload_parse_json(const char *text, size_t size, size_t most_values, GError **error);
