#include "daemon/assets.h"

#include <microhttpd.h>

static const uint8_t page[] = {
#include "index.html.bytes"
};
static const uint8_t script[] = {
#include "page.js.bytes"
};
static const uint8_t style[] = {
#include "page.css.bytes"
};
static const uint8_t openapi[] = {
#include "openapi.json.bytes"
};

static const struct asset {
    const char *path, *content_type;
    const uint8_t *bytes;
    size_t size;
} assets[] = {
    {"/page.js", "text/javascript; charset=utf-8", script, sizeof script},
    {"/page.css", "text/css; charset=utf-8", style, sizeof style},
    {"/openapi.json", "application/json", openapi, sizeof openapi},
    {"/", "text/html; charset=utf-8", page, sizeof page},
};

struct reply asset_reply(const char *path)
{
    const struct asset *asset = assets;
    while (!g_str_has_prefix(path, asset->path))
        asset++;
    return (struct reply){MHD_HTTP_OK, asset->content_type,
                          .body = g_bytes_new_static(asset->bytes, asset->size)};
}
