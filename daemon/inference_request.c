#include "daemon/inference_request.h"

#include <string.h>

enum {
    MAX_JSON_VALUES = 1000 * 1000, /* six images of 224x224, as numbers */
    MAX_RANK = 4,
    MAX_ID_BYTES = 1024,
};

const char *const output_names[OUTPUT_COUNT] = {"index", "label", "probability", "diagnostics"};

struct tensor_shape {
    size_t rank, sizes[MAX_RANK], elements;
};

static bool read_shape(const cJSON *input, struct tensor_shape *shape, GError **error)
{
    const cJSON *sizes = json_member(input, "shape");
    bool valid = cJSON_IsArray(sizes) && cJSON_GetArraySize(sizes) <= MAX_RANK;
    *shape = (struct tensor_shape){.elements = 1};
    for (const cJSON *size = valid ? sizes->child : NULL; size && valid; size = size->next) {
        size_t *own = &shape->sizes[shape->rank++];
        valid = json_to_size(size, UINT32_MAX, own) &&
                g_size_checked_mul(&shape->elements, shape->elements, *own);
    }
    return valid || FAIL(error, "the input's shape must be a list of up to %d sizes", MAX_RANK);
}

/* Data may be flat or nested. The parser has bounded the depth. */
static void list_leaves(const cJSON *data, GPtrArray *leaves) // NOLINT(misc-no-recursion)
{
    for (const cJSON *value = data->child; value; value = value->next) {
        if (cJSON_IsArray(value))
            list_leaves(value, leaves);
        else
            g_ptr_array_add(leaves, (void *)value);
    }
}

static GPtrArray *read_data(const cJSON *input, const struct tensor_shape *shape, GError **error)
{
    const cJSON *data = json_member(input, "data");
    if (!cJSON_IsArray(data))
        return FAIL_NULL(error, "the input needs a list as its data, or a binary_data_size");
    g_autoptr(GPtrArray) leaves = g_ptr_array_new();
    list_leaves(data, leaves);
    return leaves->len == shape->elements
               ? g_steal_pointer(&leaves)
               : FAIL_NULL(error, "the input has %u values, and its shape has %zu", leaves->len,
                           shape->elements);
}

/* A client that has its images as base64 strings may still send those as binary. */
static struct item item_from_element(GBytes *binary, size_t at, size_t size)
{
    const uint8_t *bytes = (const uint8_t *)g_bytes_get_data(binary, NULL) + at;
    if (size > 0 && !format_of(bytes, size) && !memchr(bytes, '\0', size)) {
        g_autofree char *text = g_strndup((const char *)bytes, size);
        struct item item = item_from_base64(text);
        if (item.bytes)
            return item;
        g_error_free(item.error);
    }
    return (struct item){.bytes = g_bytes_new_from_bytes(binary, at, size)};
}

static bool read_binary_files(Upload *upload, GBytes *binary, size_t count, GError **error)
{
    size_t size = 0;
    const uint8_t *bytes = g_bytes_get_data(binary, &size);
    size_t at = 0;
    for (uint32_t length = 0; upload->items->len < count && size - at >= sizeof length;
         at += length) {
        memcpy(&length, bytes + at, sizeof length);
        length = GUINT32_FROM_LE(length);
        at += sizeof length;
        if (length > size - at)
            break;
        struct item item = item_from_element(binary, at, length);
        g_array_append_val(upload->items, item);
    }
    return (upload->items->len == count && at == size) ||
           FAIL(error, "the binary data is not %zu images, each after its length in 4 bytes",
                count);
}

static bool read_files(Upload *upload, const cJSON *input, const struct tensor_shape *shape,
                       GBytes *binary, GError **error)
{
    if (!upload_check_count(upload, shape->elements, error))
        return false;
    if (binary)
        return read_binary_files(upload, binary, shape->elements, error);
    g_autoptr(GPtrArray) values = read_data(input, shape, error);
    for (size_t i = 0; values && i < values->len; i++) {
        const cJSON *value = values->pdata[i];
        struct item item = item_from_base64(cJSON_IsObject(value) ? json_string(value, "b64")
                                                                  : cJSON_GetStringValue(value));
        g_array_append_val(upload->items, item);
    }
    return values;
}

static GBytes *levels_from_json(const cJSON *input, const struct tensor_shape *shape,
                                GError **error)
{
    g_autoptr(GPtrArray) values = read_data(input, shape, error);
    if (!values)
        return NULL;
    g_autofree uint8_t *levels = g_malloc(values->len);
    for (size_t i = 0; i < values->len; i++) {
        size_t level = 0;
        if (!json_to_size(values->pdata[i], UINT8_MAX, &level))
            return FAIL_NULL(error, "value %zu of the input is not a whole number from 0 to 255",
                             i);
        levels[i] = (uint8_t)level;
    }
    return g_bytes_new_take(g_steal_pointer(&levels), values->len);
}

static bool is_channel_count(size_t size)
{
    return size == 1 || size == 3 || size == 4;
}

/* With fewer than three axes, each row is a file's bytes. Channels come last unless they cannot. */
static bool read_levels(Upload *upload, const cJSON *input, const struct tensor_shape *shape,
                        GBytes *binary, GError **error)
{
    size_t count = shape->elements == 0                   ? 0
                   : shape->rank == 2 || shape->rank == 4 ? shape->sizes[0]
                                                          : 1;
    struct raw_form raw = {0};
    if (shape->rank >= 3) {
        const size_t *sizes = shape->sizes + shape->rank - 3;
        raw = is_channel_count(sizes[2]) ? (struct raw_form){sizes[1], sizes[0], sizes[2]}
                                         : (struct raw_form){sizes[2], sizes[1], sizes[0], true};
        if (!is_channel_count(raw.channels))
            return FAIL(error,
                        "UINT8 pixels need the shape [N, HEIGHT, WIDTH, 3] or [N, 3, HEIGHT, "
                        "WIDTH]");
    }
    if (!upload_check_count(upload, count, error))
        return false;
    g_autoptr(GBytes) levels = binary ? g_bytes_ref(binary) : levels_from_json(input, shape, error);
    if (!levels)
        return false;
    if (g_bytes_get_size(levels) != shape->elements)
        return FAIL(error, "the input has %zu bytes, and its shape has %zu",
                    g_bytes_get_size(levels), shape->elements);
    for (size_t i = 0; i < count; i++) {
        size_t each = shape->elements / count;
        struct item item = {.bytes = g_bytes_new_from_bytes(levels, i * each, each), .raw = raw};
        g_array_append_val(upload->items, item);
    }
    return true;
}

/* There is one input, so its name does not matter. `tail` is what follows the JSON. */
static bool read_input(Upload *upload, const cJSON *request, GBytes *tail, GError **error)
{
    const cJSON *inputs = json_member(request, "inputs");
    if (!cJSON_IsArray(inputs) || cJSON_GetArraySize(inputs) != 1)
        return FAIL(error, "\"inputs\" must be a list of one input, the images");
    const cJSON *input = inputs->child;
    const cJSON *declared = json_member(json_member(input, "parameters"), "binary_data_size");
    size_t size = 0;
    if ((declared && !json_to_size(declared, UINT32_MAX, &size)) || size != g_bytes_get_size(tail))
        return FAIL(error, "binary_data_size is not %zu, which is how many bytes follow the JSON",
                    g_bytes_get_size(tail));
    const char *type = json_string(input, "datatype");
    bool files = g_strcmp0(type, "BYTES") == 0;
    if (!files && g_strcmp0(type, "UINT8") != 0)
        return FAIL(error, "the input's datatype must be BYTES, for image files, or UINT8, for "
                           "pixels; purifyd does the resizing and normalising");
    struct tensor_shape shape;
    return read_shape(input, &shape, error) &&
           (files ? read_files : read_levels)(upload, input, &shape, declared ? tail : NULL, error);
}

static bool read_outputs(struct inference *inference, const cJSON *request, size_t offered,
                         GError **error)
{
    bool binary =
        cJSON_IsTrue(json_member(json_member(request, "parameters"), "binary_data_output"));
    const cJSON *listed = json_member(request, "outputs");
    unsigned seen = 0;
    for (const cJSON *asked = listed ? listed->child : NULL; asked; asked = asked->next) {
        size_t output = 0;
        while (output < offered && g_strcmp0(json_string(asked, "name"), output_names[output]) != 0)
            output++;
        if (output == offered || seen >> output & 1)
            return FAIL(error, "the outputs are %s, once each",
                        offered == OUTPUT_COUNT ? "index, label, probability and diagnostics"
                                                : "index and label");
        seen |= 1U << output;
        const cJSON *own = json_member(json_member(asked, "parameters"), "binary_data");
        inference->outputs[inference->output_count++] =
            (struct wanted_output){output, own ? cJSON_IsTrue(own) : binary};
    }
    for (size_t output = 0; !seen && output < offered; output++)
        inference->outputs[inference->output_count++] = (struct wanted_output){output, binary};
    return true;
}

static void read_parameters(struct inference *inference, const cJSON *request, struct query *query)
{
    const char *const keys[] = {[QUERY_DEFENSE] = "defense", [QUERY_TOP] = "top"};
    for (size_t key = 0; key < G_N_ELEMENTS(keys); key++) {
        const cJSON *value = json_member(json_member(request, "parameters"), keys[key]);
        if (!value)
            continue;
        inference->parameters[key] =
            cJSON_IsString(value) ? g_strdup(value->valuestring) : cJSON_PrintUnformatted(value);
        query_add(query, keys[key], inference->parameters[key]);
    }
}

bool inference_read(struct inference *inference, Upload *upload, GBytes *body,
                    const char *json_length, bool label_only, struct query *query, GError **error)
{
    size_t size = 0;
    const char *bytes = g_bytes_get_data(body, &size);
    guint64 length = size;
    if (json_length && !g_ascii_string_to_unsigned(json_length, 10, 0, size, &length, NULL))
        return FAIL(error, JSON_LENGTH_HEADER " must be a number, up to the body's %zu bytes",
                    size);
    if (length == 0 || is_picture((const uint8_t *)bytes, size))
        return FAIL(error,
                    "this route takes JSON with \"inputs\"; a bare image goes to /v1/classify");
    g_autoptr(cJSON) request = upload_parse_json(bytes, length, MAX_JSON_VALUES, error);
    g_autoptr(GBytes) tail = g_bytes_new_from_bytes(body, length, size - length);
    if (!request || !read_input(upload, request, tail, error))
        return false;
    upload->is_batch = upload->items->len > 1;
    const char *id = json_string(request, "id");
    if (id && strlen(id) > MAX_ID_BYTES)
        return FAIL(error, "the id is longer than %d bytes", MAX_ID_BYTES);
    inference->id = g_strdup(id);
    read_parameters(inference, request, query);
    return read_outputs(inference, request, outputs_offered(label_only), error);
}

void inference_clear(struct inference *inference)
{
    g_free(inference->id);
    for (size_t key = 0; key < QUERY_KEYS; key++)
        g_free(inference->parameters[key]);
    *inference = (struct inference){0};
}
