/* Only the pixels that survive the crop are computed. Each pass resamples along a view's x axis
 * and writes its result transposed, so one routine serves both axes and every EXIF orientation,
 * and its inner loop always runs along memory. */
#include "model/image/resize.h"

#include "model/base/crew.h"
#include "model/base/memory.h"
#include "model/kernels/kernels.h"

#include <math.h>
#include <string.h>

enum {
    STRIP_PIXELS = BLEND_ROW_BYTES / 3
};

/* For each output along one axis, the run of inputs that it blends. */
typedef struct taps {
    size_t outputs, widest;
    size_t begin, end; /* the inputs that any output uses */
    struct run {
        size_t first, count; /* `first` counts from `begin` */
    } *runs;
    int32_t *weights; /* [outputs][widest] */
} Taps;

static void taps_clear(Taps *taps)
{
    g_free(taps->runs);
    g_free(taps->weights);
}

G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Taps, taps_clear)

static double filter_value(enum filter filter, double x)
{
    const double a = -0.5;
    x = fabs(x);
    if (filter == FILTER_BILINEAR)
        return x < 1 ? 1 - x : 0;
    if (x < 1)
        return ((a + 2) * x - (a + 3)) * x * x + 1;
    return x < 2 ? (((x - 5) * x + 8) * x - 4) * a : 0;
}

/* Taps for outputs [skipped, skipped + outputs) of an axis resized from `inputs` to `scaled`. */
static Taps taps_new(enum filter filter, size_t inputs, size_t scaled, size_t skipped,
                     size_t outputs)
{
    double scale = (double)inputs / (double)scaled;
    double stretch = MAX(scale, 1);
    double reach = filter == FILTER_BILINEAR ? stretch : 2 * stretch;
    Taps taps = {.outputs = outputs, .widest = 2 * (size_t)ceil(reach) + 1};
    taps.runs = g_new(struct run, outputs);
    taps.weights = g_new(int32_t, (outputs * taps.widest));
    g_autofree double *values = g_new0(double, taps.widest);
    for (size_t i = 0; i < outputs; i++) {
        double centre = ((double)(skipped + i) + 0.5) * scale;
        size_t first = (size_t)MAX(centre - reach + 0.5, 0);
        taps.begin = i == 0 ? first : taps.begin;
        taps.end = MIN((size_t)(centre + reach + 0.5), inputs);
        taps.runs[i] = (struct run){first - taps.begin, taps.end - first};

        double sum = 0;
        for (size_t j = 0; j < taps.runs[i].count; j++) {
            values[j] = filter_value(filter, ((double)(first + j) - centre + 0.5) * (1 / stretch));
            sum += values[j];
        }
        for (size_t j = 0; j < taps.runs[i].count; j++) {
            double weight = values[j] / sum * (1 << BLEND_WEIGHT_BITS);
            taps.weights[i * taps.widest + j] = (int32_t)(weight + copysign(0.5, weight));
        }
    }
    return taps;
}

struct resampling {
    struct view view;
    const Taps *taps;
    Image *out;
};

static void resample_strip(void *context, size_t part)
{
    const struct resampling *job = context;
    const struct kernels *kernels = kernels_active();
    const struct view view = job->view;
    const Taps *taps = job->taps;
    uint8_t *strip = crew_scratch(view.width * BLEND_ROW_BYTES);
    size_t top = part * STRIP_PIXELS;
    size_t count = MIN(view.height - top, STRIP_PIXELS);
    if (count < STRIP_PIXELS)
        memset(strip, 0, view.width * BLEND_ROW_BYTES);
    for (size_t x = 0; x < view.width; x++)
        for (size_t y = 0; y < count; y++)
            memcpy(strip + x * BLEND_ROW_BYTES + y * 3, view_at(view, x, top + y), 3);
    for (size_t i = 0; i < taps->outputs; i++) {
        uint8_t blended[BLEND_ROW_BYTES];
        kernels->blend_rows(blended, strip + taps->runs[i].first * BLEND_ROW_BYTES,
                            taps->weights + i * taps->widest, taps->runs[i].count);
        memcpy(job->out->pixels + (i * view.height + top) * 3, blended, count * 3);
    }
}

/* out(y, i) = the blend of view(x, y) over output i's run. The view starts at taps->begin. */
static Image *resample_transposed(struct view view, const Taps *taps)
{
    Image *out = image_new(view.height, taps->outputs);
    crew_share(divide_up(view.height, STRIP_PIXELS), resample_strip,
               &(struct resampling){view, taps, out});
    return out;
}

/* Each pass rounds to 8 bits, so their order shows in the result. */
static Image *resample_x_then_y(struct view view, const Taps *along_x, const Taps *along_y)
{
    g_autoptr(Image) halfway = resample_transposed(view, along_x);
    return resample_transposed(image_view(halfway), along_y);
}

static size_t crop_offset(size_t scaled, size_t kept, bool to_even)
{
    return (size_t)(to_even ? nearbyint : floor)((double)(scaled - kept) / 2);
}

Image *image_frame(struct view view, const struct framing *framing)
{
    if (view.width == framing->width && view.height == framing->height)
        return image_from_view(view);

    size_t width = framing->scaled_width;
    size_t height = framing->scaled_height;
    if (framing->keep_shape && view.width > view.height)
        width = height * view.width / view.height;
    else if (framing->keep_shape)
        height = width * view.height / view.width;
    size_t left = crop_offset(width, framing->width, framing->crop_rounds_to_even);
    size_t top = crop_offset(height, framing->height, framing->crop_rounds_to_even);
    g_auto(Taps) across = taps_new(framing->filter, view.width, width, left, framing->width);
    g_auto(Taps) down = taps_new(framing->filter, view.height, height, top, framing->height);
    struct view used =
        view_crop(view, across.begin, down.begin, across.end - across.begin, down.end - down.begin);

    /* From version 12.2, Pillow shrinks a very tall image's height first. */
    if (view.height > 100 * view.width && height < view.height) {
        g_autoptr(Image) transposed = resample_x_then_y(view_transposed(used), &down, &across);
        return image_from_view(view_transposed(image_view(transposed)));
    }
    return resample_x_then_y(used, &across, &down);
}
