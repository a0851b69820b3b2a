/* The greedy step, with one row in each lane. It compares masses, not their logs, which takes one
 * exponential for each level and component. Masses are scaled so that the best is near 1, however
 * far the allowed range is from every centre. mixture.c has the formula. */
#include "model/base/memory.h"
#include "model/kernels/mixture.h"
#include "model/kernels/vector.h"

/* Exponents are kept above this, in powers of 2, so that no product becomes denormal. */
#define LEAST_EXPONENT (-40.0F)

/* factor * 2^exponent. The exponent takes what may underflow, and the factor the rest. */
struct mass {
    vec factor, exponent;
};

/* One component's logistic for the channel being chosen. With h for half a level in scales, t for a
 * level's distance from the centre in scales, and u = exp(h - |t|), an inner level's mass is
 * width * u / ((1 + u) * (1 + u * narrowing)). */
struct logistic {
    vec centre;
    vec slope;     /* of t, in powers of 2 */
    vec narrowing; /* exp(-2h) */
    vec width;     /* 1 - exp(-2h) */
};

INLINE vec bounded_exp2(vec x)
{
    return vec_exp2(vec_max(x, vec_all(LEAST_EXPONENT)));
}

INLINE vec scale_of(vec log_scale, float power)
{
    return vec_exp2(vec_clamp(log_scale, MIXTURE_MIN_LOG_SCALE, MIXTURE_MAX_LOG_SCALE) *
                    (power * LOG2_E));
}

INLINE struct logistic logistic_new(vec per_level)
{
    vec narrowing = vec_exp2(per_level * -LOG2_E);
    /* For a wide logistic, 1 - exp(-x) cancels; its series does not. */
    vec series =
        per_level * (1 - per_level * (0.5F - per_level * (1.0F / 6 - per_level * (1.0F / 24))));
    return (struct logistic){.slope = per_level * LOG2_E,
                             narrowing,
                             vec_if_less(per_level, vec_all(0.2F), series, 1 - narrowing)};
}

/* An end level takes a whole tail, which is sigmoid(h + t) for t counted outwards. */
INLINE struct mass weigh_end(struct mass weight, const struct logistic *logistic, vec outwards)
{
    vec x = (outwards + 0.5F) * logistic->slope;
    return (struct mass){weight.factor / (1 + bounded_exp2(-vec_abs(x))),
                         weight.exponent + vec_min(x, vec_all(0))};
}

INLINE struct mass weigh(struct mass weight, const struct logistic *logistic, vec level)
{
    vec log_u = (0.5F - vec_abs(level - logistic->centre)) * logistic->slope;
    vec u = bounded_exp2(log_u);
    struct mass mass = {weight.factor * logistic->width * vec_max(u, vec_all(1)) /
                            ((1 + u) * (1 + u * logistic->narrowing)),
                        weight.exponent + vec_min(log_u, vec_all(0))};
    vec from_middle = vec_abs(level - 127.5F);
    if (!vec_lanes_at_most(vec_all(127), from_middle))
        return mass;
    struct mass end =
        weigh_end(weight, logistic,
                  vec_if_less(level, vec_all(1), -logistic->centre, logistic->centre - 255));
    return (struct mass){vec_if_less(from_middle, vec_all(127), mass.factor, end.factor),
                         vec_if_less(from_middle, vec_all(127), mass.exponent, end.exponent)};
}

/* The mixture's mass at level 0 or 255, over 2^unit. */
INLINE vec end_mass(const struct logistic *logistics, const struct mass *weights, size_t components,
                    bool at_top, vec unit)
{
    vec total = {0};
    for (size_t k = 0; k < components; k++) {
        vec centre = logistics[k].centre;
        struct mass end = weigh_end(weights[k], &logistics[k], at_top ? centre - 255 : -centre);
        total += end.factor * bounded_exp2(vec_min(end.exponent - unit, vec_all(0)));
    }
    return total;
}

INLINE vec nearest_level(vec centre, vec low, vec high)
{
    vec allowed = vec_min(vec_max(centre, low), high);
    return __builtin_convertvector(__builtin_convertvector(allowed + 0.5F, ivec), vec);
}

/* A lone logistic peaks at its centre, unless an end level's tail outweighs that. A tail does not
 * if it starts ten scales away, since even the widest logistic gives its peak more than that. */
INLINE bool peaks_at_centre(vec centre, vec log_scale, vec low, vec high)
{
    unsigned at_bottom = vec_lanes_at_most(low, vec_all(0));
    unsigned at_top = vec_lanes_at_most(vec_all(255), high);
    vec reach = 10 * scale_of(log_scale, 1) + 2;
    vec nearest = vec_min(vec_max(centre, low), high);
    return !((at_bottom & vec_lanes_at_most(nearest, reach)) |
             (at_top & vec_lanes_at_most(255 - nearest, reach)));
}

INLINE vec likeliest_level(const struct logistic *logistics, const struct mass *weights,
                           size_t components, vec low, vec high)
{
    /* `peak` is log2(u) at the allowed level nearest the centre, or 0 if that is less. */
    struct {
        vec offset, exp_peak, height;
    } terms[MIXTURE_MAX_COMPONENTS];
    /* An end level stands for all that lies past it. */
    vec tail_low = vec_if_less(low, vec_all(1), vec_all(-1e30F), low);
    vec tail_high = vec_if_less(high, vec_all(255), high, vec_all(1e30F));
    vec unit = vec_all(-FLT_MAX);
    for (size_t k = 0; k < components; k++) {
        const struct logistic *l = &logistics[k];
        vec outside = vec_max(low - l->centre, l->centre - high);
        vec peak = vec_min((0.5F - outside) * l->slope, vec_all(0));
        terms[k].exp_peak = bounded_exp2(peak);
        terms[k].offset = 0.5F * l->slope - peak;
        terms[k].height = weights[k].exponent + peak;
        vec beyond = vec_max(tail_low - l->centre, l->centre - tail_high);
        unit = vec_max(unit, weights[k].exponent + vec_min((0.5F - beyond) * l->slope, vec_all(0)));
    }
    for (size_t k = 0; k < components; k++)
        terms[k].height =
            weights[k].factor * logistics[k].width * bounded_exp2(terms[k].height - unit);

    vec best_level = low;
    vec best_mass = {0};
    if (vec_lanes_at_most(low, vec_all(0)))
        best_mass = vec_if_less(low, vec_all(1),
                                end_mass(logistics, weights, components, false, unit), best_mass);

    /* Outside the centres every component falls away, so only the levels between them matter. */
    vec first = high;
    vec last = low;
    for (size_t k = 0; k < components; k++) {
        vec nearest = nearest_level(logistics[k].centre, low, high);
        first = vec_min(nearest, first);
        last = vec_max(nearest, last);
    }
    int span = (int)vec_largest(last - first);
    for (int step = 0; step <= span; step++) {
        vec level = vec_min(first + (float)step, last);
        vec mass = {0};
        for (size_t k = 0; k < components; k++) {
            vec relative = bounded_exp2(terms[k].offset -
                                        vec_abs(level - logistics[k].centre) * logistics[k].slope);
            vec u = relative * terms[k].exp_peak;
            mass += terms[k].height * relative / ((1 + u) * (1 + u * logistics[k].narrowing));
        }
        best_level = vec_if_less(best_mass, mass, level, best_level);
        best_mass = vec_max(mass, best_mass);
    }

    if (vec_lanes_at_most(vec_all(255), high)) {
        vec mass = end_mass(logistics, weights, components, true, unit);
        best_level = vec_if_less(high, vec_all(255), best_level,
                                 vec_if_less(best_mass, mass, high, best_level));
    }
    return best_level;
}

/* `components` is a constant where it is usual. */
INLINE void choose_rows(const struct greedy_job *job, size_t first, size_t components)
{
    uint32_t offsets[LANES];
    for (uint32_t lane = 0; lane < LANES; lane++)
        offsets[lane] = lane * (uint32_t)job->output_step;
    vec fields[MIXTURE_FIELDS * MIXTURE_MAX_COMPONENTS];
    for (size_t f = 0; f < MIXTURE_FIELDS * components; f += 4)
        vec_load_across(job->outputs + first * job->output_step + f, offsets, fields + f);

    struct mass weights[MIXTURE_MAX_COMPONENTS];
    struct logistic logistics[3][MIXTURE_MAX_COMPONENTS];
    for (size_t k = 0; k < components; k++)
        weights[k] = (struct mass){vec_all(1), fields[MIXTURE_LOGIT * components + k] * LOG2_E};
    /* All at once, since each is a long chain that waits on nothing else. */
    vec per_level[3 * MIXTURE_MAX_COMPONENTS];
    for (size_t i = 0; components > 1 && i < 3 * components; i++)
        per_level[i] = scale_of(fields[MIXTURE_LOG_SCALE * components + i], -1);
    for (size_t c = 0; components > 1 && c < 3; c++)
        for (size_t k = 0; k < components; k++)
            logistics[c][k] = logistic_new(per_level[c * components + k]);

    vec surprises[3][MIXTURE_MAX_COMPONENTS]; /* a level less its base */
    UNROLLED_FOR (size_t c = 0; c < 3; c++) {
        uint8_t *pixels = job->pixels + c * job->rows + first;
        vec level = vec_load_bytes(pixels);
        vec low = vec_max(level - (float)job->epsilon, vec_all(0));
        vec high = vec_min(level + (float)job->epsilon, vec_all(255));
        vec bases[MIXTURE_MAX_COMPONENTS];
        for (size_t k = 0; k < components; k++) {
            vec centre = bases[k] =
                vec_load(job->anchors + c * job->rows + first) +
                MIXTURE_LEVELS_PER_UNIT * fields[(MIXTURE_MEAN + c) * components + k];
            for (size_t earlier = 0; earlier < c; earlier++)
                centre += fields[mixture_coupling_field(c, earlier) * components + k] *
                          surprises[earlier][k];
            logistics[c][k].centre = centre;
        }
        vec centre = logistics[c][0].centre;
        if (components == 1 && peaks_at_centre(centre, fields[MIXTURE_LOG_SCALE + c], low, high)) {
            level = nearest_level(centre, low, high);
        } else {
            if (components == 1) {
                logistics[c][0] = logistic_new(scale_of(fields[MIXTURE_LOG_SCALE + c], -1));
                logistics[c][0].centre = centre;
            }
            level = likeliest_level(logistics[c], weights, components, low, high);
        }
        for (size_t k = 0; c < 2 && k < components; k++) {
            surprises[c][k] = level - bases[k];
            if (components > 1)
                weights[k] = weigh(weights[k], &logistics[c][k], level);
        }
        vec_store_bytes(pixels, level);
    }
}

static void choose_vector(const struct greedy_job *job, size_t first)
{
    if (job->components == 1)
        choose_rows(job, first, 1);
    else if (job->components == 3)
        choose_rows(job, first, 3);
    else
        choose_rows(job, first, job->components);
}

/* In a copy where the last row fills the vector. */
static void choose_rest(const struct greedy_job *job, size_t first)
{
    float outputs[LANES * MIXTURE_FIELDS * MIXTURE_MAX_COMPONENTS];
    float anchors[3][LANES];
    uint8_t pixels[3][LANES];
    struct greedy_job whole = {
        LANES,      job->components, outputs,  round_up(MIXTURE_FIELDS * job->components, 4),
        anchors[0], job->epsilon,    pixels[0]};
    for (size_t lane = 0; lane < LANES; lane++) {
        size_t row = MIN(first + lane, job->rows - 1);
        for (size_t f = 0; f < whole.output_step; f += 4)
            memcpy(outputs + lane * whole.output_step + f,
                   job->outputs + row * job->output_step + f, 4 * sizeof *outputs);
        for (size_t c = 0; c < 3; c++) {
            anchors[c][lane] = job->anchors[c * job->rows + row];
            pixels[c][lane] = job->pixels[c * job->rows + row];
        }
    }
    choose_vector(&whole, 0);
    for (size_t c = 0; c < 3; c++)
        for (size_t row = first; row < job->rows; row++)
            job->pixels[c * job->rows + row] = pixels[c][row - first];
}

void OF_VARIANT(greedy)(const struct greedy_job *job)
{
    size_t first = 0;
    for (; first + LANES <= job->rows; first += LANES)
        choose_vector(job, first);
    if (first < job->rows)
        choose_rest(job, first);
}
