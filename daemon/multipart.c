#include "daemon/multipart.h"

#include <string.h>

#define BLANK_LINE "\r\n\r\n"

enum {
    MAX_HEADER_BYTES = 4096 /* of a part, that are read */
};

static const uint8_t *find(const uint8_t *from, const uint8_t *end, const char *text)
{
    return memmem(from, (size_t)(end - from), text, strlen(text));
}

char *part_parameter(const struct part *part, const char *parameter)
{
    g_autofree char *headers = g_strndup(
        (const char *)part->headers, MIN((size_t)(part->data - part->headers), MAX_HEADER_BYTES));
    g_autofree char *opening = g_strconcat(parameter, "=", NULL);
    const char *value = strcasestr(headers, opening);
    while (value && (value == headers || !strchr("; \t", value[-1])))
        value = strcasestr(value + 1, opening);
    if (!value)
        return NULL;
    value += strlen(opening);
    bool quoted = *value == '"';
    return g_strndup(value + quoted, strcspn(value + quoted, quoted ? "\"\r" : "; \r"));
}

/* What stands between parts: a line break, two dashes and the boundary. */
static char *delimiter_of(const char *content_type)
{
    g_auto(GStrv) pieces =
        g_regex_split_simple(";\\s*boundary\\s*=\\s*(?|\"([^\"]{1,200})\"|([^\\s;\"]{1,200}))",
                             content_type, G_REGEX_RAW | G_REGEX_CASELESS, 0);
    return g_strv_length(pieces) > 1 ? g_strconcat("\r\n--", pieces[1], NULL) : NULL;
}

bool multipart_split(const char *content_type, const uint8_t *body, size_t size,
                     struct part parts[MAX_PARTS], size_t *count, GError **error)
{
    g_autofree char *delimiter = delimiter_of(content_type);
    if (!delimiter)
        return FAIL(
            error,
            "the multipart Content-Type has no boundary; let the client library set that header");
    const uint8_t *end = body + size;
    const char *opening = delimiter + 2; /* the first one needs no line break before it */
    const uint8_t *at = find(body, end, opening);
    if (!at)
        return FAIL(error, "the multipart body does not contain its boundary");
    at += strlen(opening);

    for (*count = 0; end - at < 2 || memcmp(at, "--", 2) != 0; ++*count) {
        if (*count == MAX_PARTS)
            return FAIL(error, "the multipart body has more than %d parts", MAX_PARTS);
        const uint8_t *blank_line = find(at, end, BLANK_LINE);
        const uint8_t *next = blank_line ? find(blank_line + 2, end, delimiter) : NULL;
        if (!next)
            return FAIL(error, "the multipart body is truncated, or its lines do not end in CR LF");
        const uint8_t *data = MIN(blank_line + strlen(BLANK_LINE), next);
        parts[*count] = (struct part){at, data, (size_t)(next - data)};
        at = next + strlen(delimiter);
    }
    return true;
}
