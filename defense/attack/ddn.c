/* Decoupled Direction and Norm (Rony and others). The gradient sets the change's direction, while
 * its length shrinks after each wrong answer and grows after each right one. */
#include "defense/attack/forgers.h"
#include "defense/attack/iterate.h"

#include <math.h>

/* Lengths are in levels, so 255 is the paper's 1. */
#define FIRST_LENGTH 255.0
#define LENGTH_CHANGE 0.05
#define FIRST_STEP 255.0
#define LAST_STEP 2.55

static double length_of(const float *values, size_t count)
{
    double squares = 1e-60;
    for (size_t i = 0; i < count; i++)
        squares += (double)values[i] * values[i];
    return sqrt(squares);
}

struct forgery forge_ddn(const struct target *target, const Image *clean,
                         const struct budget *budget)
{
    const struct objective objective = {LOSS_CROSS_ENTROPY, ROUTE_CHOSEN};
    g_autoptr(Iterate) iterate = iterate_new(clean, budget->epsilon);
    float *change = iterate->change;
    struct forgery forgery = forgery_start(budget);
    double length = FIRST_LENGTH;
    double shortest = INFINITY;
    for (size_t step = 0; step < budget->steps && shortest > 0; step++) {
        struct reading reading =
            target_gradient(target, iterate->image, objective, iterate->gradient);
        forgery_note(&forgery, reading, step);
        double distance = image_distance(clean, iterate->image).l2;
        if (reading.fooled && distance < shortest) {
            shortest = distance;
            forgery_keep(&forgery, iterate->image);
        }

        double annealed = (1 + cos(G_PI * (double)step / (double)budget->steps)) / 2;
        double scale = (LAST_STEP + (FIRST_STEP - LAST_STEP) * annealed) /
                       length_of(iterate->gradient, iterate->size);
        for (size_t i = 0; i < iterate->size; i++)
            change[i] += (float)(scale * iterate->gradient[i]);
        length *= reading.fooled ? 1 - LENGTH_CHANGE : 1 + LENGTH_CHANGE;
        scale = length / length_of(change, iterate->size);
        for (size_t i = 0; i < iterate->size; i++)
            change[i] = (float)(scale * change[i]);
        iterate_settle(iterate);
    }
    if (!forgery.image)
        forgery_keep(&forgery, iterate->image);
    return forgery;
}
