#include "defense/baselines/squeezing.h"

#include "model/base/memory.h"
#include "model/image/decode.h"

#include <string.h>

enum {
    RUN = 64 /* levels filtered at a time */
};

static Image *reduce_bits(const Image *image, size_t bits)
{
    unsigned top = (1U << bits) - 1;
    uint8_t reduced[256];
    for (unsigned level = 0; level < 256; level++)
        reduced[level] = ((level * top + 127) / 255 * 255 + top / 2) / top;
    Image *result = image_new(image->width, image->height);
    size_t count = image_bytes(image);
    for (size_t i = 0; i < count; i++)
        result->pixels[i] = reduced[image->pixels[i]];
    return result;
}

/* The place that tap `tap` of a window at `centre` reads. Past the border, the image is mirrored.
 */
static size_t tap_place(size_t centre, size_t tap, size_t window, size_t length)
{
    size_t place = (centre + tap + 2 * length * window - window / 2) % (2 * length);
    return place < length ? place : 2 * length - 1 - place;
}

/* The median is the largest value with at most half of the others below it: of an even count, the
 * upper one. Counting needs no branches, so this vectorises. */
static void median_run(const uint8_t *corner, size_t row_bytes, size_t window,
                       uint8_t medians[restrict RUN])
{
    const uint8_t *taps[MAX_MEDIAN_WINDOW * MAX_MEDIAN_WINDOW];
    const uint8_t count = window * window;
    for (size_t t = 0; t < count; t++)
        taps[t] = corner + t / window * row_bytes + t % window * 3;
    memset(medians, 0, RUN);
    for (size_t t = 0; t < count; t++) {
        uint8_t below[RUN] = {0};
        for (size_t other = 0; other < count; other++)
            for (size_t i = 0; i < RUN; i++)
                below[i] += taps[other][i] < taps[t][i];
        for (size_t i = 0; i < RUN; i++) {
            uint8_t candidate = taps[t][i] & (below[i] <= count / 2 ? 255 : 0);
            medians[i] = MAX(medians[i], candidate);
        }
    }
}

static Image *median_filter(const Image *image, size_t window)
{
    size_t line = image->width * 3;
    size_t row_bytes = round_up(line, RUN) + 3 * window;
    g_autofree uint8_t *padded = g_malloc0(row_bytes * (image->height + window));
    for (size_t y = 0; y < image->height + window - 1; y++) {
        const uint8_t *row = image->pixels + tap_place(0, y, window, image->height) * line;
        memcpy(padded + y * row_bytes + window / 2 * 3, row, line);
        for (size_t tap = 0; tap < window; tap++)
            for (size_t x = tap, side = 0; side < 2; side++, x += image->width - 1)
                memcpy(padded + y * row_bytes + x * 3,
                       row + tap_place(0, x, window, image->width) * 3, 3);
    }
    Image *result = image_new(image->width, image->height);
    for (size_t y = 0; y < image->height; y++) {
        for (size_t i = 0; i < line; i += RUN) {
            uint8_t medians[RUN];
            median_run(padded + y * row_bytes + i, row_bytes, window, medians);
            memcpy(result->pixels + y * line + i, medians, MIN(line - i, RUN));
        }
    }
    return result;
}

static Image *jpeg_round_trip(const Image *image, size_t quality)
{
    g_autoptr(GBytes) bytes = jpeg_encode(image, (int)quality);
    g_autoptr(GError) error = NULL;
    g_autoptr(Picture) picture =
        picture_decode(g_bytes_get_data(bytes, NULL), g_bytes_get_size(bytes),
                       (struct pixel_limit){SIZE_MAX}, &error);
    if (!picture)
        g_error("cannot read back a JPEG: %s", error->message);
    return g_steal_pointer(&picture->stored);
}

Image *squeeze(const struct squeeze_settings *settings, const Image *image)
{
    g_autoptr(Image) reduced = reduce_bits(image, settings->bits);
    g_autoptr(Image) filtered =
        settings->window > 1 ? median_filter(reduced, settings->window) : g_steal_pointer(&reduced);
    return settings->quality ? jpeg_round_trip(filtered, settings->quality)
                             : g_steal_pointer(&filtered);
}

void median_backward(const struct squeeze_settings *settings, const Image *image,
                     const float *d_filtered, float *gradient)
{
    size_t window = settings->window;
    g_autoptr(Image) reduced = reduce_bits(image, settings->bits);
    g_autoptr(Image) filtered = median_filter(reduced, window);
    for (size_t p = 0; p < image->width * image->height; p++) {
        size_t sources[MAX_MEDIAN_WINDOW * MAX_MEDIAN_WINDOW] = {0};
        for (size_t down = 0; down < window; down++)
            for (size_t across = 0; across < window; across++)
                sources[down * window + across] =
                    tap_place(p / image->width, down, window, image->height) * image->width +
                    tap_place(p % image->width, across, window, image->width);
        for (size_t c = 0; c < 3; c++) { /* shared among the taps that hold the median */
            uint8_t median = filtered->pixels[3 * p + c];
            size_t ties = 0;
            for (size_t t = 0; t < window * window; t++)
                ties += reduced->pixels[3 * sources[t] + c] == median;
            for (size_t t = 0; t < window * window; t++)
                if (reduced->pixels[3 * sources[t] + c] == median)
                    gradient[3 * sources[t] + c] += d_filtered[3 * p + c] / (float)ties;
        }
    }
}
