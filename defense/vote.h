/* The Hilbert paper's Algorithm 2, over the classifier's answers to the purified images. */
#pragma once

#include "model/image/image.h"

struct vote {
    size_t voters;
    /* The classes that got votes. The first is the winner: it has the most, and among those with
     * as many, the largest summed probability. */
    size_t tally_count;
    struct tally {
        size_t index, count;
        double probability_sum;
    } tallies[TURN_COUNT];
    size_t chosen; /* the voter with the least cross entropy against the winner */
};

/* Among values[0], values[step], ...; the first, if several are as large. */
size_t index_of_largest(const float *values, size_t count, size_t step);

void softmax(const float *logits, size_t classes, float *probabilities);

/* probabilities is [voters][classes], with 1 to TURN_COUNT voters. */
struct vote vote_count(const float *probabilities, size_t voters, size_t classes);
