/* Fixed steps along the sign of the cross entropy's gradient. FGSM is one such step. */
#include "defense/attack/forgers.h"
#include "defense/attack/iterate.h"

/* An attack on the bare classifier takes every step, since a defense that it cannot see may undo a
 * narrow win. */
static struct forgery take_steps(const struct target *target, Iterate *iterate,
                                 const struct budget *budget, bool stop_when_broken)
{
    const struct objective objective = {LOSS_CROSS_ENTROPY, ROUTE_CHOSEN};
    struct forgery forgery = forgery_start(budget);
    for (size_t step = 0; step < budget->steps; step++) {
        struct reading reading =
            target_gradient(target, iterate->image, objective, iterate->gradient);
        forgery_note(&forgery, reading, step);
        if (reading.broken && stop_when_broken)
            break;
        iterate_step(iterate, iterate->gradient, budget->step_size);
    }
    forgery_keep(&forgery, iterate->image);
    return forgery;
}

struct forgery forge_bim(const struct target *target, const Image *clean,
                         const struct budget *budget)
{
    g_autoptr(Iterate) iterate = iterate_new(clean, budget->epsilon);
    return take_steps(target, iterate, budget, false);
}

struct forgery forge_pgd(const struct target *target, const Image *clean,
                         const struct budget *budget)
{
    g_autoptr(Iterate) iterate = iterate_new(clean, budget->epsilon);
    iterate_randomise(iterate, target->workspace->random);
    return take_steps(target, iterate, budget, false);
}

struct forgery forge_bpda(const struct target *target, const Image *clean,
                          const struct budget *budget)
{
    g_autoptr(Iterate) iterate = iterate_new(clean, budget->epsilon);
    return take_steps(target, iterate, budget, true);
}
