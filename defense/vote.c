#include "defense/vote.h"

#include <math.h>
#include <stdlib.h>

size_t index_of_largest(const float *values, size_t count, size_t step)
{
    size_t best = 0;
    for (size_t i = 1; i < count; i++)
        if (values[i * step] > values[best * step])
            best = i;
    return best;
}

void softmax(const float *logits, size_t classes, float *probabilities)
{
    float largest = logits[index_of_largest(logits, classes, 1)];
    double sum = 0;
    for (size_t i = 0; i < classes; i++) {
        probabilities[i] = expf(logits[i] - largest);
        sum += probabilities[i];
    }
    for (size_t i = 0; i < classes; i++)
        probabilities[i] /= (float)sum;
}

static int compare_tallies(const void *first, const void *second)
{
    const struct tally *a = first;
    const struct tally *b = second;
    if (a->count != b->count)
        return a->count > b->count ? -1 : 1;
    if (a->probability_sum != b->probability_sum)
        return a->probability_sum > b->probability_sum ? -1 : 1;
    return a->index < b->index ? -1 : 1;
}

struct vote vote_count(const float *probabilities, size_t voters, size_t classes)
{
    struct vote vote = {.voters = voters};
    for (size_t voter = 0; voter < voters; voter++) {
        size_t index = index_of_largest(probabilities + voter * classes, classes, 1);
        size_t t = 0;
        while (t < vote.tally_count && vote.tallies[t].index != index)
            t++;
        vote.tally_count = MAX(vote.tally_count, t + 1);
        vote.tallies[t].index = index;
        vote.tallies[t].count++;
    }
    for (size_t t = 0; t < vote.tally_count; t++)
        for (size_t voter = 0; voter < voters; voter++)
            vote.tallies[t].probability_sum +=
                probabilities[voter * classes + vote.tallies[t].index];
    qsort(vote.tallies, vote.tally_count, sizeof *vote.tallies, compare_tallies);
    vote.chosen = index_of_largest(probabilities + vote.tallies[0].index, voters, classes);
    return vote;
}
