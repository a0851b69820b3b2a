#include "daemon/inference_reply.h"

#include "build_config.h"

#include <microhttpd.h>

static const char *const output_types[OUTPUT_COUNT] = {"INT64", "BYTES", "FP32", "BYTES"};

static cJSON *add_tensor(cJSON *list, const char *name, const char *type, int count)
{
    cJSON *tensor = json_append_object(list);
    cJSON_AddStringToObject(tensor, "name", name);
    cJSON_AddStringToObject(tensor, "datatype", type);
    cJSON_AddItemToObject(tensor, "shape", cJSON_CreateIntArray(&count, 1));
    return tensor;
}

struct reply inference_describe_server(void)
{
    g_autoptr(cJSON) json = cJSON_CreateObject();
    cJSON_AddStringToObject(json, "name", "purifyd");
    cJSON_AddStringToObject(json, "version", PURIFYD_VERSION);
    cJSON_AddItemToObject(json, "extensions",
                          cJSON_CreateStringArray(KEYS("binary_tensor_data"), 1));
    return reply_json(MHD_HTTP_OK, json);
}

struct reply inference_describe_model(const char *name, bool label_only)
{
    g_autoptr(cJSON) json = cJSON_CreateObject();
    cJSON_AddStringToObject(json, "name", name);
    cJSON_AddItemToObject(json, "versions", cJSON_CreateStringArray(KEYS(MODEL_VERSION), 1));
    cJSON_AddStringToObject(json, "platform", "purifyd");
    add_tensor(cJSON_AddArrayToObject(json, "inputs"), "image", "BYTES", -1);
    cJSON *outputs = cJSON_AddArrayToObject(json, "outputs");
    for (size_t output = 0; output < outputs_offered(label_only); output++)
        add_tensor(outputs, output_names[output], output_types[output], -1);
    return reply_json(MHD_HTTP_OK, json);
}

static cJSON *value_of(const struct item *item, enum output output)
{
    const cJSON *prediction = json_member(item->answer, "prediction");
    if (output == OUTPUT_DIAGNOSTICS) {
        g_autofree char *text = cJSON_PrintUnformatted(item->answer);
        return cJSON_CreateString(text);
    }
    if (prediction)
        return cJSON_Duplicate(json_member(prediction, output_names[output]), false);
    return output == OUTPUT_LABEL ? cJSON_CreateString("")
                                  : cJSON_CreateNumber(output == OUTPUT_INDEX ? -1 : 0);
}

static void append_binary(GString *binary, const cJSON *value, enum output output)
{
    union {
        float real;
        uint32_t bits;
    } probability = {(float)value->valuedouble};
    const char *text = cJSON_GetStringValue(value);
    uint64_t word = GUINT64_TO_LE(text                     ? strlen(text)
                                  : output == OUTPUT_INDEX ? (uint64_t)value->valueint
                                                           : probability.bits);
    g_string_append_len(binary, (const char *)&word, output == OUTPUT_INDEX ? 8 : 4);
    g_string_append(binary, text ? text : "");
}

struct reply inference_reply(const struct inference *inference, const Upload *upload,
                             const char *model)
{
    g_autoptr(cJSON) json = cJSON_CreateObject();
    cJSON_AddStringToObject(json, "model_name", model);
    cJSON_AddStringToObject(json, "model_version", MODEL_VERSION);
    if (inference->id)
        json_add_text(json, "id", inference->id);
    cJSON *outputs = cJSON_AddArrayToObject(json, "outputs");
    g_autoptr(GString) binary = g_string_new(NULL);
    for (size_t o = 0; o < inference->output_count; o++) {
        enum output output = inference->outputs[o].output;
        cJSON *tensor = add_tensor(outputs, output_names[output], output_types[output],
                                   (int)upload->items->len);
        g_autoptr(cJSON) data = cJSON_CreateArray();
        for (size_t i = 0; i < upload->items->len; i++)
            cJSON_AddItemToArray(data, value_of(upload_item(upload, i), output));
        if (!inference->outputs[o].binary) {
            cJSON_AddItemToObject(tensor, "data", g_steal_pointer(&data));
            continue;
        }
        size_t before = binary->len;
        for (const cJSON *value = data->child; value; value = value->next)
            append_binary(binary, value, output);
        json_add_size(cJSON_AddObjectToObject(tensor, "parameters"), "binary_data_size",
                      binary->len - before);
    }
    if (binary->len == 0)
        return reply_json(MHD_HTTP_OK, json);
    g_autofree char *text = cJSON_PrintUnformatted(json);
    g_string_prepend(binary, text);
    return (struct reply){MHD_HTTP_OK, "application/octet-stream",
                          .body = g_string_free_to_bytes(g_steal_pointer(&binary)),
                          .json_length = strlen(text)};
}
