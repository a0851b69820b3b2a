#pragma once

#include "model/base/error.h"

#include <cJSON.h>

G_DEFINE_AUTOPTR_CLEANUP_FUNC(cJSON, cJSON_Delete)

/* Parses one JSON object that fills `text`, give or take white space. NULL if it is not one. */
cJSON *json_parse_object(const char *text, size_t size);

cJSON *json_read_object(const char *path, GError **error);

/* These accept a NULL object, and give NULL for a missing member or one of another type. */
const cJSON *json_member(const cJSON *object, const char *key);
const char *json_string(const cJSON *object, const char *key);

/* Over the items of a member that must be there. */
#define JSON_FOR_EACH(item, object, key)                                                           \
    for (const cJSON *(item) = json_member(object, key)->child; (item); (item) = (item)->next)

/* NaN for a missing member or one of another type. */
double json_number(const cJSON *object, const char *key);

/* True if `item` is a whole number from 0 to `limit`, which must be below 2^53. */
bool json_to_size(const cJSON *item, size_t limit, size_t *value);

void json_add_size(cJSON *object, const char *key, size_t value);

/* Adds `value` with no more than `decimals` places. */
void json_add_rounded(cJSON *object, const char *key, double value, int decimals);

/* Adds text from outside, with bytes that are not UTF-8 replaced. */
void json_add_text(cJSON *object, const char *key, const char *text);

/* Appends a new, empty object to `array` and returns it. */
cJSON *json_append_object(cJSON *array);
