#include "model/detection/grain.h"

#include <math.h>

enum {
    MOST_SAMPLES = 2048
};

/* The second difference across, of the second difference down, scaled so that white noise keeps its
 * size. It is blind to edges along either axis. */
static float finest_detail(const uint8_t *centre, ptrdiff_t line)
{
    int sum = 0;
    for (ptrdiff_t down = -1; down <= 1; down++) {
        const uint8_t *row = centre + down * line;
        sum += (down ? 1 : -2) * (row[-3] - 2 * row[0] + row[3]);
    }
    return (float)sum / 6;
}

float colour_grain(const Image *image)
{
    const float least = 0.25F; /* about what rounding to 8 bits leaves */
    size_t width = image->width - MIN(image->width, 2);
    size_t inner = width * (image->height - MIN(image->height, 2));
    size_t samples = MIN(inner, MOST_SAMPLES);
    ptrdiff_t line = (ptrdiff_t)image->width * 3;
    double sum = 0;
    for (size_t s = 0; s < samples; s++) {
        size_t place = s * inner / samples;
        const uint8_t *pixel = image->pixels + (place / width + 1) * line + (place % width + 1) * 3;
        float red = finest_detail(pixel, line);
        float green = finest_detail(pixel + 1, line);
        float blue = finest_detail(pixel + 2, line);
        sum += logf((least + fabsf(red - green)) * (least + fabsf((red + green) / 2 - blue)));
    }
    return (float)(sum / 2 / (double)MAX(samples, 1));
}
