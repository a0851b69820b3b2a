/* The distribution that the PixelCNN gives one pixel: a mixture of discretised logistics over R,
 * then G given R, then B given both. A row of network outputs holds these fields, each with one
 * value for each component:
 *
 *   logit | mean R, G, B | log scale R, G, B | coupling G<-R, B<-R, B<-G
 *
 * A channel's base is anchor + MIXTURE_LEVELS_PER_UNIT * mean. Its centre is that base plus, for
 * each earlier channel, coupling * (that channel's level - its base). Levels 0 and 255 take the
 * tails. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

enum {
    MIXTURE_LOGIT = 0,
    MIXTURE_MEAN = 1,
    MIXTURE_LOG_SCALE = 4,
    MIXTURE_COUPLING = 7,
    MIXTURE_FIELDS = 10,
    MIXTURE_MAX_COMPONENTS = 16,
};

#define MIXTURE_LEVELS_PER_UNIT 32.0F
#define MIXTURE_MIN_LOG_SCALE (-3.0F)
#define MIXTURE_MAX_LOG_SCALE 5.0F

/* The field that couples `channel` to an `earlier` one. */
static inline size_t mixture_coupling_field(size_t channel, size_t earlier)
{
    return MIXTURE_COUPLING + channel - 1 + earlier;
}

/* The negative log-likelihood, in nats, of the first `channels` levels of a pixel. If `gradient`
 * is not NULL, it receives the derivative by each of the MIXTURE_FIELDS * components outputs. */
float mixture_loss(const float *outputs, size_t components, const float anchor[3],
                   const float levels[3], size_t channels, float *gradient);

/* The way back through a greedy choice of `levels`. A channel that is `free` lies at a mode, and
 * moves with the centres of the components that make that mode; others are held by their range.
 * `d_levels` gains what later channels owe to earlier ones. `d_outputs` and `d_anchor` are written.
 */
void mixture_choice_backward(const float *outputs, size_t components, const float anchor[3],
                             const float levels[3], const bool free[3], float d_levels[3],
                             float *d_outputs, float d_anchor[3]);
