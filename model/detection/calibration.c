#include "model/detection/calibration.h"

#include "model/detection/grain.h"

static struct tensor scores_tensor(const float *scores, size_t count)
{
    return (struct tensor){"scores", "F32", 1, {count}, scores};
}

Calibration *calibration_open(const char *path, GError **error)
{
    g_autoptr(Calibration) calibration = g_new0(Calibration, 1);
    const TensorFile *file = calibration->file =
        weights_file_open(path, CALIBRATION_KIND, &calibration->origin, error);
    if (file && weights_file_size(file, "count", LEAST_CALIBRATION_IMAGES, MAX_CALIBRATION_SCORES,
                                  &calibration->count, error)) {
        struct tensor wanted = scores_tensor(NULL, calibration->count);
        calibration->scores = weights_file_bind(file, &wanted, error);
    }
    if (calibration->scores)
        return g_steal_pointer(&calibration);
    g_prefix_error(error, "%s: ", path);
    return NULL;
}

void calibration_free(Calibration *calibration)
{
    if (calibration)
        tensor_file_free(calibration->file);
    g_free(calibration);
}

bool calibration_write(const char *path, const GPtrArray *images, const struct origin *origin,
                       GError **error)
{
    if (images->len < LEAST_CALIBRATION_IMAGES)
        return FAIL(error, "a calibration needs at least %d images, and there are %u",
                    LEAST_CALIBRATION_IMAGES, images->len);
    size_t count = MIN(images->len, MAX_CALIBRATION_SCORES);
    float scores[MAX_CALIBRATION_SCORES];
    for (size_t i = 0; i < count; i++)
        scores[i] = colour_grain(images->pdata[i * images->len / count]);
    g_autoptr(cJSON) metadata = weights_metadata_new(CALIBRATION_KIND, origin);
    weights_metadata_add_size(metadata, "count", count);
    struct tensor tensor = scores_tensor(scores, count);
    return weights_file_write(path, metadata, &tensor, 1, error);
}

double calibration_p_value(const Calibration *calibration, const Image *image)
{
    float score = colour_grain(image);
    unsigned as_high = 1;
    for (size_t i = 0; i < calibration->count; i++)
        as_high += calibration->scores[i] >= score;
    return as_high / ((double)calibration->count + 1);
}
