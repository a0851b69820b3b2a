/* Stands in for onnx.c in a build without ONNX Runtime. */
#include "model/classifier/onnx.h"

#pragma GCC diagnostic ignored "-Wunused-parameter"
// NOLINTBEGIN(misc-unused-parameters,readability-non-const-parameter)

OnnxModel *onnx_open(const char *path, uint64_t *fingerprint, GError **error)
{
    return FAIL_NULL(error, "this build has no ONNX Runtime; run deploy/install-onnxruntime, then "
                            "`deploy/configure build`, and build again");
}

void onnx_free(OnnxModel *model)
{
}

const char *onnx_metadata(OnnxModel *model, const char *key)
{
    g_assert_not_reached();
}

size_t onnx_bind(OnnxModel *model, Description *description, GError **error)
{
    g_assert_not_reached();
}

void onnx_run(const OnnxModel *model, const Image *image, float *logits)
{
    g_assert_not_reached();
}

// NOLINTEND(misc-unused-parameters,readability-non-const-parameter)
