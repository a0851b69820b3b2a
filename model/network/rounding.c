#include "model/network/rounding.h"

#include "model/base/crew.h"
#include "model/base/memory.h"

#include <math.h>

struct weighing {
    const struct node *node;
    size_t fan_in;
    float *lengths; /* of each output's weights */
    float *shares;  /* [2][fan_in]: of those, squared, added up over each half of the outputs */
};

static void weigh_half(void *context, size_t half)
{
    const struct weighing *weighing = context;
    const size_t count = weighing->fan_in;
    const size_t outputs = weighing->node->shape.channels;
    float *restrict shares = weighing->shares + half * count;
    for (size_t o = half * outputs / 2; o < (half + 1) * outputs / 2; o++) {
        const float *weights = weighing->node->weights + o * count;
        float total = 1e-24F;
#pragma omp simd reduction(+ : total)
        for (size_t i = 0; i < count; i++)
            total += weights[i] * weights[i];
        weighing->lengths[o] = sqrtf(total);
        for (size_t i = 0; i < count; i++)
            shares[i] += weights[i] * weights[i] * (1 / total);
    }
}

float *choose_gains(const struct node *node, size_t inputs, enum direction direction, bool in_bytes)
{
    size_t area = node->kernel * node->kernel;
    size_t fan_in = inputs * area;
    g_autofree float *lengths = floats_new(node->shape.channels);
    g_autofree float *shares = g_new0(float, 2 * fan_in);
    crew_share(2, weigh_half, &(struct weighing){node, fan_in, lengths, shares});
    if (direction == BACKWARD)
        return g_steal_pointer(&lengths);
    float *gains = floats_new(inputs);
    for (size_t c = 0; c < inputs; c++) {
        float share = 1e-8F;
        for (size_t i = c * area; i < (c + 1) * area; i++)
            share += shares[i] + shares[fan_in + i];
        gains[c] = in_bytes ? sqrtf(sqrtf(share)) : sqrtf(share);
    }
    return gains;
}
