/* Our best attack on a defense whose weights are known. Each restart climbs one objective by sign
 * steps that shrink, along a running mean of gradients, which evens out a purifier's roughness. It
 * keeps the worst image that it meets, and stops once the defense is broken. */
#include "defense/attack/forgers.h"
#include "defense/attack/iterate.h"

#include <math.h>

enum {
    MAX_RIVALS = 9
};

#define MOMENTUM 0.6F
#define FIRST_STEP 1.0F /* of epsilon */
#define LAST_STEP 0.1F

struct search {
    const struct target *target;
    const struct budget *budget;
    struct forgery forgery;
    struct reading worst;
    size_t steps;
};

static bool is_worse(struct reading reading, struct reading than)
{
    if (reading.broken != than.broken)
        return reading.broken;
    return reading.fooled != than.fooled ? reading.fooled : reading.margin > than.margin;
}

/* Each gradient counts the same, whatever its size. */
static void add_to_mean(float *mean, const float *gradient, size_t size)
{
    double total = 1e-30;
    for (size_t i = 0; i < size; i++)
        total += fabsf(gradient[i]);
    float scale = (float)((double)size / total);
    for (size_t i = 0; i < size; i++)
        mean[i] = MOMENTUM * mean[i] + scale * gradient[i];
}

/* Returns the largest margin that it met. */
static float climb(struct search *search, Iterate *iterate, struct objective objective)
{
    size_t steps = search->budget->steps;
    g_autofree float *direction = g_new0(float, iterate->size);
    float largest = -INFINITY;
    for (size_t step = 0; step <= steps && !search->worst.broken; step++) {
        struct reading reading =
            target_gradient(search->target, iterate->image, objective, iterate->gradient);
        forgery_note(&search->forgery, reading, search->steps);
        search->steps += step < steps; /* the last look takes no step */
        largest = MAX(largest, reading.margin);
        if (!search->forgery.image || is_worse(reading, search->worst)) {
            search->worst = reading;
            forgery_keep(&search->forgery, iterate->image);
        }
        add_to_mean(direction, iterate->gradient, iterate->size);
        float left = (1 + cosf((float)G_PI * (float)step / (float)steps)) / 2;
        iterate_step(iterate, direction,
                     iterate->epsilon * (LAST_STEP + (FIRST_STEP - LAST_STEP) * left));
    }
    return largest;
}

/* The first two restarts try cross entropy through the purifier, then the margin around it. The
 * rest take the route that did better, towards each of the likeliest wrong classes in turn. */
struct forgery forge_adaptive(const struct target *target, const Image *clean,
                              const struct budget *budget)
{
    struct search search = {target, budget, forgery_start(budget)};
    size_t rival_count = MIN(target->workspace->pipeline->classifier->classes - 1, MAX_RIVALS);
    size_t rivals[MAX_RIVALS] = {0};
    float through = 0;
    float around = 0;
    for (size_t restart = 0; restart < budget->restarts && !search.worst.broken; restart++) {
        g_autoptr(Iterate) iterate = iterate_new(clean, budget->epsilon);
        if (restart == 0) {
            through =
                climb(&search, iterate, (struct objective){LOSS_CROSS_ENTROPY, ROUTE_THROUGH});
            continue;
        }
        iterate_randomise(iterate, target->workspace->random);
        if (restart == 1) {
            around = climb(&search, iterate, (struct objective){LOSS_MARGIN, ROUTE_AROUND});
            continue;
        }
        if (restart == 2)
            target_rivals(target, clean, rivals, rival_count);
        climb(&search, iterate,
              (struct objective){LOSS_TOWARDS, through >= around ? ROUTE_THROUGH : ROUTE_AROUND,
                                 rivals[(restart - 2) % MAX(rival_count, 1)]});
    }
    return search.forgery;
}
