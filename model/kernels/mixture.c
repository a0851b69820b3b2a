#include "model/kernels/mixture.h"

#include <glib.h>
#include <math.h>
#include <string.h>

/* Returns log(sigmoid(x)) and its derivative. */
static float log_sigmoid(float x, float *derivative)
{
    float small = expf(-MIN(fabsf(x), 30.0F));
    *derivative = (x < 0 ? 1 : small) / (1 + small);
    return MIN(x, 0) - logf(1 + small);
}

struct bin {
    float log_mass, d_centre, d_log_scale;
};

/* With t the level's distance from the centre and h half a level, both in scales, the mass is
 * sigmoid(t + h) * sigmoid(h - t) * (1 - exp(-2h)). Unlike the difference of two sigmoids, this
 * product stays accurate far from the centre. An end level keeps one factor. */
static struct bin logistic_bin(float level, float centre, float log_scale)
{
    float clamped = CLAMP(log_scale, MIXTURE_MIN_LOG_SCALE, MIXTURE_MAX_LOG_SCALE);
    float per_level = expf(-clamped);
    float t = (level - centre) * per_level;
    float h = per_level / 2;
    float log_mass = 0;
    float d_upper = 0;
    float d_lower = 0;
    float d_width = 0;
    if (level < 255)
        log_mass += log_sigmoid(t + h, &d_upper);
    if (level > 0)
        log_mass += log_sigmoid(h - t, &d_lower);
    if (level > 0 && level < 255) {
        float width = -expm1f(-2 * h);
        log_mass += logf(width);
        d_width = 2 * (1 - width) / width;
    }
    float d_log_scale = -(d_upper * (t + h) + d_lower * (h - t) + d_width * h);
    return (struct bin){log_mass, (d_lower - d_upper) * per_level,
                        clamped == log_scale ? d_log_scale : 0};
}

/* Turns logs into shares that sum to 1, and returns the log of their former sum. */
static float normalise_logs(float *values, size_t count)
{
    if (count == 1) {
        float only = *values;
        *values = 1;
        return only;
    }
    float largest = -INFINITY;
    for (size_t k = 0; k < count; k++)
        largest = MAX(largest, values[k]);
    float sum = 0;
    for (size_t k = 0; k < count; k++) {
        values[k] = expf(MAX(values[k] - largest, -30.0F)); /* denormals would slow training */
        sum += values[k];
    }
    for (size_t k = 0; k < count; k++)
        values[k] /= sum;
    return largest + logf(sum);
}

static void gather_fields(const float *outputs, size_t components, size_t k, float *field)
{
    for (size_t f = 0; f < MIXTURE_FIELDS; f++)
        field[f] = outputs[f * components + k];
}

/* Channel c's centre under one component. Sets surprise[c], its level less its base. */
static float channel_centre(const float *field, const float anchor[3], const float levels[3],
                            size_t c, float surprise[3])
{
    float centre = anchor[c] + MIXTURE_LEVELS_PER_UNIT * field[MIXTURE_MEAN + c];
    surprise[c] = levels[c] - centre;
    for (size_t earlier = 0; earlier < c; earlier++)
        centre += field[mixture_coupling_field(c, earlier)] * surprise[earlier];
    return centre;
}

/* Adds what a derivative by channel c's centre gives the means and the couplings. */
static void centre_backward(const float *field, const float surprise[3], size_t c, float d_centre,
                            float *d_field)
{
    d_field[MIXTURE_MEAN + c] += d_centre * MIXTURE_LEVELS_PER_UNIT;
    for (size_t earlier = 0; earlier < c; earlier++) {
        size_t coupling = mixture_coupling_field(c, earlier);
        d_field[coupling] += d_centre * surprise[earlier];
        d_field[MIXTURE_MEAN + earlier] -= d_centre * MIXTURE_LEVELS_PER_UNIT * field[coupling];
    }
}

/* One component's log-probability of the levels. Adds its derivative by each field. */
static float component_log_mass(const float *field, const float anchor[3], const float levels[3],
                                size_t channels, float *d_field)
{
    float log_mass = 0;
    float surprise[3];
    for (size_t c = 0; c < channels; c++) {
        float centre = channel_centre(field, anchor, levels, c, surprise);
        struct bin bin = logistic_bin(levels[c], centre, field[MIXTURE_LOG_SCALE + c]);
        log_mass += bin.log_mass;
        d_field[MIXTURE_LOG_SCALE + c] = bin.d_log_scale;
        centre_backward(field, surprise, c, bin.d_centre, d_field);
    }
    return log_mass;
}

float mixture_loss(const float *outputs, size_t components, const float anchor[3],
                   const float levels[3], size_t channels, float *gradient)
{
    float prior[MIXTURE_MAX_COMPONENTS];
    float posterior[MIXTURE_MAX_COMPONENTS];
    float d_fields[MIXTURE_MAX_COMPONENTS][MIXTURE_FIELDS];
    for (size_t k = 0; k < components; k++) {
        float field[MIXTURE_FIELDS];
        gather_fields(outputs, components, k, field);
        memset(d_fields[k], 0, sizeof d_fields[k]);
        prior[k] = field[MIXTURE_LOGIT];
        posterior[k] = prior[k] + component_log_mass(field, anchor, levels, channels, d_fields[k]);
    }
    float loss = normalise_logs(prior, components) - normalise_logs(posterior, components);
    for (size_t k = 0; gradient && k < components; k++) {
        for (size_t f = 0; f < MIXTURE_FIELDS; f++)
            gradient[f * components + k] = -posterior[k] * d_fields[k][f];
        gradient[MIXTURE_LOGIT * components + k] = prior[k] - posterior[k];
    }
    return loss;
}

void mixture_choice_backward(const float *outputs, size_t components, const float anchor[3],
                             const float levels[3], const bool free[3], float d_levels[3],
                             float *d_outputs, float d_anchor[3])
{
    /* A component pulls on a mode by its posterior share over its squared scale. */
    float fields[MIXTURE_MAX_COMPONENTS][MIXTURE_FIELDS];
    float surprises[MIXTURE_MAX_COMPONENTS][3];
    float pulls[3][MIXTURE_MAX_COMPONENTS];
    for (size_t k = 0; k < components; k++) {
        gather_fields(outputs, components, k, fields[k]);
        float log_share = fields[k][MIXTURE_LOGIT];
        for (size_t c = 0; c < 3; c++) {
            float centre = channel_centre(fields[k], anchor, levels, c, surprises[k]);
            if (components > 1)
                log_share +=
                    logistic_bin(levels[c], centre, fields[k][MIXTURE_LOG_SCALE + c]).log_mass;
            pulls[c][k] = log_share - 2 * CLAMP(fields[k][MIXTURE_LOG_SCALE + c],
                                                MIXTURE_MIN_LOG_SCALE, MIXTURE_MAX_LOG_SCALE);
        }
    }

    float d_fields[MIXTURE_MAX_COMPONENTS][MIXTURE_FIELDS];
    memset(d_fields, 0, components * sizeof d_fields[0]);
    for (size_t c = 3; c-- > 0;) {
        if (!free[c])
            continue;
        normalise_logs(pulls[c], components);
        for (size_t k = 0; k < components; k++) {
            float d_centre = pulls[c][k] * d_levels[c];
            centre_backward(fields[k], surprises[k], c, d_centre, d_fields[k]);
            for (size_t earlier = 0; earlier < c; earlier++)
                d_levels[earlier] += d_centre * fields[k][mixture_coupling_field(c, earlier)];
        }
    }
    memset(d_anchor, 0, 3 * sizeof *d_anchor);
    for (size_t k = 0; k < components; k++) {
        for (size_t f = 0; f < MIXTURE_FIELDS; f++)
            d_outputs[f * components + k] = d_fields[k][f];
        for (size_t c = 0; c < 3; c++)
            d_anchor[c] += d_fields[k][MIXTURE_MEAN + c] / MIXTURE_LEVELS_PER_UNIT;
    }
}
