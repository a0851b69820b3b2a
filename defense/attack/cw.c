/* Carlini and Wagner's L-infinity attack at a fixed bound: Adam on the margin, until the answer is
 * wrong. Their penalty on passing the bound is a projection here. */
#include "defense/attack/forgers.h"
#include "defense/attack/iterate.h"

#include <math.h>

struct forgery forge_cw(const struct target *target, const Image *clean,
                        const struct budget *budget)
{
    const struct objective objective = {LOSS_MARGIN, ROUTE_CHOSEN};
    const float mean_decay = 0.9F;
    const float square_decay = 0.999F;
    g_autoptr(Iterate) iterate = iterate_new(clean, budget->epsilon);
    g_autofree float *mean = g_new0(float, iterate->size);
    g_autofree float *square = g_new0(float, iterate->size);
    struct forgery forgery = forgery_start(budget);
    for (size_t step = 0; step < budget->steps; step++) {
        struct reading reading =
            target_gradient(target, iterate->image, objective, iterate->gradient);
        forgery_note(&forgery, reading, step);
        if (reading.broken)
            break;
        float taken = (float)step + 1;
        float rate = budget->step_size * sqrtf(1 - powf(square_decay, taken)) /
                     (1 - powf(mean_decay, taken));
        for (size_t i = 0; i < iterate->size; i++) {
            float gradient = iterate->gradient[i];
            mean[i] += (1 - mean_decay) * (gradient - mean[i]);
            square[i] += (1 - square_decay) * (gradient * gradient - square[i]);
            iterate->change[i] += rate * mean[i] / (sqrtf(square[i]) + 1e-12F);
        }
        iterate_settle(iterate);
    }
    forgery_keep(&forgery, iterate->image);
    return forgery;
}
