#include "defense/training/example.h"

#include "defense/attack/iterate.h"
#include "defense/attack/target.h"
#include "model/base/random.h"
#include "model/training/augment.h"

#include <cblas.h>
#include <math.h>

#define OVERSHOOT 0.8F /* of an attack, beyond undoing it */

/* The same change, scaled so that its largest is `epsilon`. */
static Image *rescaled(const Image *clean, const Image *attacked, size_t epsilon)
{
    g_autoptr(Iterate) iterate = iterate_new(clean, epsilon);
    float scale = (float)epsilon / (float)MAX(image_distance(clean, attacked).linf, 1);
    for (size_t i = 0; i < iterate->size; i++)
        iterate->change[i] = scale * (float)(attacked->pixels[i] - clean->pixels[i]);
    iterate_settle(iterate);
    return g_steal_pointer(&iterate->image);
}

static Image *along(const Image *clean, const float *pull, size_t epsilon, double rms)
{
    g_autoptr(Iterate) iterate = iterate_new(clean, epsilon);
    int size = (int)iterate->size;
    cblas_saxpy(size, (float)(rms * sqrt(size)) / (cblas_snrm2(size, pull, 1) + 1e-20F), pull, 1,
                iterate->change, 1);
    iterate_settle(iterate);
    return g_steal_pointer(&iterate->image);
}

Example example_draw(Workspace *workspace, const GPtrArray *images, const struct defense *defense,
                     size_t most)
{
    static const size_t step_counts[] = {2, 3, 5, 8, 14};
    GRand *random = workspace->random;
    Image *clean = image_varied(images->pdata[random_below(random, images->len)],
                                &workspace->pipeline->classifier->description->framing, random);
    Example example = {likeness_new(workspace, clean), {clean}};
    const struct target target = {workspace, defense, likeness_class(example.likeness)};
    const struct objective objective = {LOSS_CROSS_ENTROPY,
                                        g_rand_boolean(random) ? ROUTE_THROUGH : ROUTE_AROUND};
    size_t epsilon = 1 + random_below(random, most);
    size_t steps = step_counts[random_below(random, G_N_ELEMENTS(step_counts))];
    size_t midway = 1 + random_below(random, steps - 1);
    float step_size =
        (float)(g_rand_double_range(random, 0.7, 2.4) * (double)epsilon / (double)steps);
    g_autoptr(Iterate) iterate = iterate_new(clean, epsilon);
    g_autoptr(Image) halfway = image_copy(clean);
    int size = (int)iterate->size;
    size_t pull_bytes = iterate->size * sizeof(float);
    float *pull = example.pulls[3] = g_malloc0(pull_bytes);
    for (size_t step = 0; step < steps; step++) {
        target_gradient(&target, iterate->image, objective, iterate->gradient);
        cblas_saxpy(size, 1 / (cblas_snrm2(size, iterate->gradient, 1) + 1e-20F), iterate->gradient,
                    1, pull, 1);
        if (step == 0) {
            example.pulls[1] = g_memdup2(pull, pull_bytes);
            g_autoptr(Iterate) single = iterate_new(clean, most);
            iterate_step(single, iterate->gradient, (float)(1 + random_below(random, most)));
            example.forms[1] = g_steal_pointer(&single->image);
            if (g_rand_boolean(random))
                iterate_randomise(iterate, random);
        }
        iterate_step(iterate, iterate->gradient, step_size);
        if (step + 1 == midway) {
            memcpy(halfway->pixels, iterate->image->pixels, iterate->size);
            example.pulls[2] = g_memdup2(pull, pull_bytes);
        }
    }
    example.forms[2] = image_copy(halfway);
    example.forms[3] = image_copy(iterate->image);
    example.forms[4] = rescaled(clean, iterate->image, 1 + random_below(random, most));
    example.forms[5] = rescaled(clean, halfway, 1 + random_below(random, MIN(most, 4)));
    example.forms[6] = along(clean, example.pulls[2], most, g_rand_double_range(random, 0.3, 1.5));
    example.pulls[4] = g_memdup2(pull, pull_bytes);
    example.pulls[5] = g_memdup2(example.pulls[2], pull_bytes);
    example.pulls[6] = g_memdup2(example.pulls[2], pull_bytes);
    return example;
}

double example_reversal_loss(const Example *example, size_t form, const Image *purified,
                             float weight, float *gradient)
{
    const float *pull = example->pulls[form];
    const uint8_t *clean = example->forms[0]->pixels;
    size_t size = image_bytes(purified);
    float before = 0;
    float after = 0;
    for (size_t i = 0; pull && i < size; i++) {
        before += pull[i] * (float)(example->forms[form]->pixels[i] - clean[i]);
        after += pull[i] * (float)(purified->pixels[i] - clean[i]);
    }
    if (before <= 1e-6F)
        return 0;
    float shortfall = CLAMP(after / before + OVERSHOOT, 0, 3);
    cblas_saxpy((int)size, 2 * weight * shortfall / before, pull, 1, gradient, 1);
    return weight * shortfall * shortfall;
}

void example_clear(Example *example)
{
    likeness_free(example->likeness);
    for (size_t i = 0; i < EXAMPLE_FORMS; i++) {
        g_free(example->forms[i]);
        g_free(example->pulls[i]);
    }
}
