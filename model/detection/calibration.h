/* The colour grain of clean images, against which an input's is ranked. */
#pragma once

#include "model/files/weights_file.h"
#include "model/image/image.h"

#define CALIBRATION_KIND "calibration"

/* Well under the 5% of false alarms that we allow, since served images differ from those measured.
 */
#define SUSPICIOUS_P_VALUE 0.02

enum {
    LEAST_CALIBRATION_IMAGES = 50, /* with fewer, no p-value could be that low */
    MAX_CALIBRATION_SCORES = 2000,
};

typedef struct calibration {
    TensorFile *file;
    struct origin origin;
    size_t count;
    const float *scores;
} Calibration;

Calibration *calibration_open(const char *path, GError **error);
void calibration_free(Calibration *calibration);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Calibration, calibration_free)

/* `images` holds Image pointers. */
bool calibration_write(const char *path, const GPtrArray *images, const struct origin *origin,
                       GError **error);

/* The share of clean images, counting this one among them, that have as much grain. */
double calibration_p_value(const Calibration *calibration, const Image *image);
