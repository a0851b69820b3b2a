/* How the integer convolutions round their weights. */
#pragma once

#include "model/network/graph.h"

/* Folding a batch normalisation makes some channels' values far larger than others', and their
 * weights as much smaller. Gains even that out, or the small ones of either would round to nothing.
 * Bytes are as scarce for values as for weights, so there each takes half. */
float *choose_gains(const struct node *node, size_t inputs, enum direction direction,
                    bool in_bytes);

/* Values after a ReLU have a positive mean, so each weight of a column leans against what the
 * roundings before it have left `owed`. It never leans by more than a half. */
static inline int round_leaning(float exact, float *owed)
{
    const float lean = 0.15F;
    const float rounder = 0x1.8p23F; /* floats of this size are whole */
    float rounded = exact + *owed * lean + rounder - rounder;
    *owed += exact - rounded;
    return (int)rounded;
}
