#include "daemon/upload.h"

#include "daemon/multipart.h"

#include <string.h>

#define DEFENSE_IN_BODY "a defense is chosen in the URL, as ?defense=NAME, and not in the body"

enum {
    MAX_JSON_VALUES = 2000,
    MAX_JSON_KEYS = 256,
    MAX_NAME_BYTES = 1024,
};

static void item_clear(void *element)
{
    struct item *item = element;
    g_free(item->name);
    g_bytes_unref(item->bytes);
    g_clear_error(&item->error);
    cJSON_Delete(item->answer);
}

Upload *upload_new(size_t most)
{
    Upload *upload = g_new(Upload, 1);
    *upload = (Upload){g_array_new(false, false, sizeof(struct item)), most, .hint = ""};
    g_array_set_clear_func(upload->items, item_clear);
    return upload;
}

void upload_free(Upload *upload)
{
    if (upload)
        g_array_unref(upload->items);
    g_free(upload);
}

bool upload_check_count(const Upload *upload, size_t count, GError **error)
{
    if (count == 0)
        return FAIL(error, "the request has no images");
    return count <= upload->most ||
           FAIL_AS(error, ERROR_TOO_MANY_IMAGES, "the request has %zu images, and the limit is %zu",
                   count, upload->most);
}

/* One image with notes beside it is no batch, so a file counts only if something says that it was
 * meant as an image: its bytes, its name, or a field that several files share. */
static size_t count_meant_images(GArray *files, const GPtrArray *fields, size_t *last)
{
    size_t count = 0;
    for (size_t i = 0; i < files->len; i++) {
        const struct item *file = &g_array_index(files, struct item, i);
        size_t size = 0;
        const uint8_t *bytes = g_bytes_get_data(file->bytes, &size);
        bool meant = is_picture(bytes, size) || (file->name && has_image_extension(file->name));
        for (size_t other = 0; other < files->len && !meant; other++)
            meant = other != i && g_strcmp0(fields->pdata[i], fields->pdata[other]) == 0;
        count += meant;
        *last = meant ? i : *last;
    }
    return count;
}

static bool read_form(Upload *upload, GBytes *body, const char *content_type, GError **error)
{
    size_t size = 0;
    const uint8_t *bytes = g_bytes_get_data(body, &size);
    struct part parts[MAX_PARTS];
    size_t count = 0;
    if (!multipart_split(content_type, bytes, size, parts, &count, error))
        return false;

    GArray *files = upload->items;
    g_autoptr(GPtrArray) fields = g_ptr_array_new_with_free_func(g_free);
    for (const struct part *part = parts; part < parts + count; part++) {
        g_autofree char *field = part_parameter(part, "name");
        g_autofree char *name = part_parameter(part, "filename");
        if (!name && g_strcmp0(field, "defense") == 0)
            return FAIL(error, DEFENSE_IN_BODY);
        /* A browser sends a file field that was left empty with an empty name. */
        if (!is_picture(part->data, part->size) && !(name && (*name || part->size)))
            continue;
        struct item item = {g_steal_pointer(&name),
                            g_bytes_new_from_bytes(body, (size_t)(part->data - bytes), part->size)};
        g_array_append_val(files, item);
        g_ptr_array_add(fields, g_steal_pointer(&field));
    }
    if (files->len == 0)
        return FAIL(error, "the form has no image file; with curl, write -F image=@photo.jpg");
    size_t only = 0; /* without an image, a file is taken, for the decoder to say what is wrong */
    upload->is_batch |= count_meant_images(files, fields, &only) > 1;
    if (!upload->is_batch) {
        g_array_set_size(files, only + 1);
        g_array_remove_range(files, 0, only);
    }
    return upload_check_count(upload, files->len, error);
}

/* Takes either alphabet, with or without padding, line breaks and a data URI's prefix. */
static GBytes *from_base64(const char *text, GError **error)
{
    text += strspn(text, " \t\r\n");
    if (g_ascii_strncasecmp(text, "data:", strlen("data:")) == 0 && strchr(text, ','))
        text = strchr(text, ',') + 1;
    /* GLib would skip any stray character, and so decode something else. */
    size_t length =
        strspn(text, "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/-_ \t\r\n");
    if (text[length + strspn(text + length, "= \t\r\n")] != '\0')
        return FAIL_NULL(error, "the image is not base64: see the character at offset %zu", length);

    g_autofree char *standard = g_strndup(text, length);
    for (size_t i = 0; i < length; i++)
        standard[i] = (char)(standard[i] == '-' ? '+' : standard[i] == '_' ? '/' : standard[i]);
    uint8_t *bytes = g_malloc(length / 4 * 3 + 6);
    int pending = 0; /* characters of an unfinished group */
    unsigned saved = 0;
    size_t size = g_base64_decode_step(standard, length, bytes, &pending, &saved);
    if (pending >= 2)
        size += g_base64_decode_step("==", (size_t)(4 - pending), bytes + size, &pending, &saved);
    return g_bytes_new_take(bytes, size);
}

struct item item_from_base64(const char *text)
{
    struct item item = {0};
    item.bytes = text ? from_base64(text, &item.error)
                      : FAIL_NULL(&item.error, "the image is not a base64 string");
    return item;
}

/* Which of two was meant is anyone's guess. */
static const char *repeated_key(const cJSON *object)
{
    for (const cJSON *member = object->child; member; member = member->next)
        if (json_member(object, member->string) != member)
            return member->string;
    return NULL;
}

cJSON *upload_parse_json(const char *text, size_t size, size_t most_values, GError **error)
{
    size_t values = 0;
    for (size_t i = 0; i < size; i++)
        values += (text[i] == ',') | (text[i] == '[') | (text[i] == '{');
    if (values > most_values)
        return FAIL_NULL(error,
                         "the JSON has more than %zu commas and brackets; send an image as one "
                         "base64 string",
                         most_values);
    g_autoptr(cJSON) json = json_parse_object(text, size);
    if (!json)
        return FAIL_NULL(error, "the body is not valid JSON: one object, in UTF-8, with double "
                                "quotes and no comments or trailing commas");
    if (cJSON_GetArraySize(json) > MAX_JSON_KEYS)
        return FAIL_NULL(error, "the JSON has more than %d keys", MAX_JSON_KEYS);
    if (json_member(json, "defense"))
        return FAIL_NULL(error, DEFENSE_IN_BODY);
    const char *repeated = repeated_key(json);
    return repeated ? FAIL_NULL(error, "the JSON has \"%.64s\" twice", repeated)
                    : g_steal_pointer(&json);
}

static void add_json_item(Upload *upload, const cJSON *value)
{
    struct item item = item_from_base64(cJSON_IsObject(value) ? json_string(value, "image")
                                                              : cJSON_GetStringValue(value));
    item.name = g_strndup(json_string(value, "name"), MAX_NAME_BYTES);
    g_array_append_val(upload->items, item);
}

static bool read_json(Upload *upload, const char *text, size_t size, GError **error)
{
    g_autoptr(cJSON) json = upload_parse_json(text, size, MAX_JSON_VALUES, error);
    if (!json)
        return false;
    const cJSON *one = json_member(json, "image");
    const cJSON *list = one ? one : json_member(json, "images");
    if (one && json_member(json, "images"))
        return FAIL(error, "the JSON has both \"image\" and \"images\"");
    if (cJSON_IsString(one)) {
        add_json_item(upload, one);
        return true;
    }
    if (!cJSON_IsArray(list))
        return FAIL(error, "the JSON needs the image as a base64 string under \"image\", or a list "
                           "of them under \"images\"");
    upload->is_batch = true;
    if (!upload_check_count(upload, (size_t)cJSON_GetArraySize(list), error))
        return false;
    for (const cJSON *value = list->child; value; value = value->next)
        add_json_item(upload, value);
    return true;
}

static bool starts_like_json(const char *text, size_t size)
{
    size_t i = 0;
    while (i < size && text[i] &&
           strchr("\xef\xbb\xbf \t\r\n", text[i])) /* a byte-order mark, or space */
        i++;
    return i < size && text[i] == '{';
}

/* "; " and the likely mistake, or "". */
static const char *find_hint(GBytes *body)
{
    enum {
        SAMPLE = 256
    };
    size_t size = 0;
    const char *bytes = g_bytes_get_data(body, &size);
    if (size > 2 && memcmp(bytes, "--", 2) == 0)
        return "; it looks like a form, whose Content-Type must be multipart/form-data with its "
               "boundary";
    if (size > 4 && (memcmp(bytes, "\xff\xfe{", 3) == 0 || memcmp(bytes, "\xfe\xff\0{", 4) == 0 ||
                     memcmp(bytes, "{\0", 2) == 0))
        return "; it looks like JSON in UTF-16, and must be in UTF-8";
    if (size > 0 && g_utf8_validate_len(bytes, MIN(size, SAMPLE), NULL))
        return "; it is text: send the file's bytes (curl --data-binary @FILE), or JSON as "
               "{\"image\": \"BASE64\"}";
    if (size > 0 && !memchr(bytes, '\n', size) && !memchr(bytes, '\0', size))
        return "; it looks mangled, as by curl -d: use --data-binary";
    return "";
}

bool upload_read(Upload *upload, GBytes *body, const char *content_type, GError **error)
{
    size_t size = 0;
    const void *bytes = g_bytes_get_data(body, &size);
    if (size > 0 && !is_picture(bytes, size)) {
        if (content_type &&
            g_ascii_strncasecmp(content_type, "multipart/", strlen("multipart/")) == 0)
            return read_form(upload, body, content_type, error);
        if (starts_like_json(bytes, size))
            return read_json(upload, bytes, size, error);
    }
    upload->hint = format_of(bytes, size) && !is_picture(bytes, size) ? "" : find_hint(body);
    struct item item = {.bytes = g_bytes_ref(body)};
    g_array_append_val(upload->items, item);
    return true;
}
