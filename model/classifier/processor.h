/* Preprocessing, as timm and transformers write it down. */
#pragma once

#include "model/base/json.h"
#include "model/classifier/description.h"

/* From timm's `pretrained_cfg`. */
bool processor_read_timm(Description *description, const cJSON *settings, GError **error);

/* From preprocessor_config.json. Old ones name no processor, which `model_type` then decides. */
bool processor_read_transformers(Description *description, const cJSON *processor,
                                 const char *model_type, GError **error);
