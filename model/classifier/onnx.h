/* A classifier of any family, run by ONNX Runtime. One model serves all threads, a core each. */
#pragma once

#include "model/classifier/description.h"

typedef struct onnx_model OnnxModel;

/* Fails in a build without ONNX Runtime, where no other function is then reached. `fingerprint` is
 * a hash of the model's files. */
OnnxModel *onnx_open(const char *path, uint64_t *fingerprint, GError **error);
void onnx_free(OnnxModel *model);

/* The model's own metadata, or NULL. It lives as long as the model. */
const char *onnx_metadata(OnnxModel *model, const char *key);

/* Fills in what the description leaves open from the model's input, checks the rest against it, and
 * tries the model out. Returns the number of classes, or 0. The description must outlive the model.
 */
size_t onnx_bind(OnnxModel *model, Description *description, GError **error);

/* For an image of the input size. If the model fails, the logits are NaN. */
void onnx_run(const OnnxModel *model, const Image *image, float *logits);
