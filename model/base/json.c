#include "model/base/json.h"

#include <math.h>

cJSON *json_parse_object(const char *text, size_t size)
{
    const char *end = NULL;
    g_autoptr(cJSON) json = cJSON_ParseWithLengthOpts(text, size, &end, false);
    if (!cJSON_IsObject(json))
        return NULL;
    while (end < text + size && g_ascii_isspace(*end))
        end++;
    return end == text + size ? g_steal_pointer(&json) : NULL;
}

cJSON *json_read_object(const char *path, GError **error)
{
    g_autofree char *text = NULL;
    size_t size = 0;
    if (!g_file_get_contents(path, &text, &size, error))
        return NULL;
    cJSON *json = json_parse_object(text, size);
    return json ? json : FAIL_NULL(error, "%s is not a JSON object in UTF-8", path);
}

const cJSON *json_member(const cJSON *object, const char *key)
{
    return cJSON_GetObjectItemCaseSensitive(object, key);
}

const char *json_string(const cJSON *object, const char *key)
{
    return cJSON_GetStringValue(json_member(object, key));
}

double json_number(const cJSON *object, const char *key)
{
    return cJSON_GetNumberValue(json_member(object, key));
}

bool json_to_size(const cJSON *item, size_t limit, size_t *value)
{
    double number = cJSON_GetNumberValue(item); /* NaN for other types */
    if (!(number >= 0 && number <= (double)limit && number == floor(number)))
        return false;
    *value = (size_t)number;
    return true;
}

void json_add_size(cJSON *object, const char *key, size_t value)
{
    cJSON_AddNumberToObject(object, key, (double)value);
}

void json_add_rounded(cJSON *object, const char *key, double value, int decimals)
{
    double scale = pow(10, decimals);
    cJSON_AddNumberToObject(object, key, round(value * scale) / scale);
}

void json_add_text(cJSON *object, const char *key, const char *text)
{
    g_autofree char *valid = g_utf8_make_valid(text, -1);
    cJSON_AddStringToObject(object, key, valid);
}

cJSON *json_append_object(cJSON *array)
{
    cJSON *object = cJSON_CreateObject();
    cJSON_AddItemToArray(array, object);
    return object;
}
