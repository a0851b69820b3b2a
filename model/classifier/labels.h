/* The names of a classifier's classes, as an array of strings by index. */
#pragma once

#include "model/base/json.h"

/* From a list, or an object from indices to names or back. Of an item that is a list, as in Keras's
 * and TorchServe's files, the last string counts. NULL gives no labels. */
bool labels_from_json(GPtrArray *labels, const cJSON *json, GError **error);

/* From such JSON, from a Python dict or list, from a table with a heading, or from a name on each
 * line, perhaps after its index. */
bool labels_parse(GPtrArray *labels, const char *text, GError **error);
bool labels_read(GPtrArray *labels, const char *path, GError **error);

/* Checks them against the classifier's class count, or supplies them if there are none: ImageNet's
 * for 1,000 classes, as timm does, and otherwise the indices. */
bool labels_complete(GPtrArray *labels, size_t classes, GError **error);
