#include "model/base/error.h"

const char *error_code_name(const GError *error)
{
    static const char *const names[] = {
        [ERROR_INVALID] = "invalid_input",
        [ERROR_NO_MEMORY] = "out_of_memory",
        [ERROR_IMAGE_EMPTY] = "image_empty",
        [ERROR_IMAGE_UNSUPPORTED] = "image_unsupported",
        [ERROR_IMAGE_TRUNCATED] = "image_truncated",
        [ERROR_IMAGE_CORRUPT] = "image_corrupt",
        [ERROR_IMAGE_TOO_LARGE] = "image_too_large",
        [ERROR_TOO_MANY_IMAGES] = "too_many_images",
        [ERROR_CLASSIFIER_FAILED] = "classifier_failed",
    };
    return error->domain == PURIFYD_ERROR ? names[error->code] : "system_error";
}
