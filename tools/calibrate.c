#include "model/detection/calibration.h"
#include "tools/commands.h"
#include "tools/learning.h"

#include <stdio.h>

bool command_calibrate(int argc, char **argv, GError **error)
{
    g_auto(Learning) learning = {0};
    const struct option options[] = {LEARNING_OPTIONS(learning), {0}};
    const struct usage usage = {
        .summary = "Measures clean images, so that the daemon can say how unusual an input is.",
        .example = "purify calibrate --classifier microsoft/resnet-50 --data photos --out "
                   "clean.calibration.safetensors",
        .options = options};
    if (!learning_begin(&learning, &usage, argc, argv, error))
        return false;
    g_autoptr(GPtrArray) images = learning_load_images(&learning, error);
    if (!images || !calibration_write(learning.out, images, &learning.origin, error))
        return false;
    fprintf(stderr, "wrote %s\n", learning.out);
    return true;
}
