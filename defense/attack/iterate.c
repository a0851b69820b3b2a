#include "defense/attack/iterate.h"

#include "model/base/memory.h"

Iterate *iterate_new(const Image *clean, size_t epsilon)
{
    size_t size = image_bytes(clean);
    Iterate *iterate = g_new(Iterate, 1);
    *iterate = (Iterate){
        clean, size, (float)epsilon, g_new0(float, size), floats_new(size), image_copy(clean)};
    return iterate;
}

void iterate_free(Iterate *iterate)
{
    if (!iterate)
        return;
    g_free(iterate->change);
    g_free(iterate->gradient);
    g_free(iterate->image);
    g_free(iterate);
}

void iterate_settle(Iterate *iterate)
{
    const uint8_t *restrict clean = iterate->clean->pixels;
    uint8_t *restrict pixels = iterate->image->pixels;
    float *restrict change = iterate->change;
    const float epsilon = iterate->epsilon;
    const size_t size = iterate->size;
    for (size_t i = 0; i < size; i++) {
        float level = clean[i];
        float value = MIN(MAX(change[i], MAX(-epsilon, -level)), MIN(epsilon, 255 - level));
        change[i] = value;
        /* Halves round away from the clean level, so that neither direction is favoured. */
        pixels[i] = (uint8_t)(clean[i] + (int)(value + (value < 0 ? -0.5F : 0.5F)));
    }
}

void iterate_randomise(Iterate *iterate, GRand *random)
{
    int epsilon = (int)iterate->epsilon;
    for (size_t i = 0; i < iterate->size; i++)
        iterate->change[i] = (float)g_rand_int_range(random, -epsilon, epsilon + 1);
    iterate_settle(iterate);
}

void iterate_step(Iterate *iterate, const float *direction, float levels)
{
    for (size_t i = 0; i < iterate->size; i++)
        iterate->change[i] += direction[i] > 0 ? levels : direction[i] < 0 ? -levels : 0;
    iterate_settle(iterate);
}
