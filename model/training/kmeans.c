/* Lloyd's algorithm, with two changes. Samples find their centres through the pruned search that
 * also serves requests. And centres are added in rounds, each drawing samples in proportion to
 * their squared error: that starts as well as k-means++ without its pass for every centre, and the
 * same step replaces centres that end up empty. */
#include "model/training/kmeans.h"

#include "model/base/memory.h"
#include "model/codebook/index.h"

#include <string.h>

enum {
    CHUNK = 1 << 14 /* samples in one search: enough for patches that sort together to be alike */
};

struct clustering {
    const struct kmeans_job *job;
    float *centres;
    size_t centre_count;
    uint32_t *winners; /* for each sample */
    float *errors;     /* for each sample, squared */
};

static void assign_chunk(struct clustering *state, const struct search_index *index, size_t first,
                         size_t count)
{
    size_t dimension = state->job->dimension;
    const float *samples = state->job->samples + first * dimension;
    g_autofree uint32_t *origins = g_new(uint32_t, count);
    for (size_t s = 0; s < count; s++)
        origins[s] = (uint32_t)(s * dimension);
    kernels_active()->nearest(
        index, &(struct patch_set){samples, origins, (const uint32_t[]){0}, count, dimension},
        state->winners + first);
    for (size_t s = 0; s < count; s++) {
        const float *centre = index->words + state->winners[first + s] * dimension;
        float error = 0;
        for (size_t d = 0; d < dimension; d++) {
            float gap = samples[s * dimension + d] - centre[d];
            error += gap * gap;
        }
        state->errors[first + s] = error;
    }
}

/* Moves each centre to the mean of its samples, and drops those that have none. */
static void move_centres(struct clustering *state, size_t slots)
{
    const struct kmeans_job *job = state->job;
    size_t dimension = job->dimension;
    g_autofree double *sums = g_new0(double, (slots * dimension));
    g_autofree size_t *members = g_new0(size_t, slots);
    for (size_t s = 0; s < job->count; s++) {
        members[state->winners[s]]++;
        for (size_t d = 0; d < dimension; d++)
            sums[state->winners[s] * dimension + d] += job->samples[s * dimension + d];
    }
    state->centre_count = 0;
    for (size_t slot = 0; slot < slots; slot++) {
        if (members[slot] == 0)
            continue;
        float *centre = state->centres + state->centre_count++ * dimension;
        for (size_t d = 0; d < dimension; d++)
            centre[d] = (float)(sums[slot * dimension + d] / (double)members[slot]);
    }
}

/* Returns the total squared error before the centres moved. */
static double lloyd_step(struct clustering *state)
{
    const struct kmeans_job *job = state->job;
    struct search_index index =
        index_build(state->centres, state->centre_count, job->dimension, false);
#pragma omp parallel for schedule(dynamic)
    for (size_t first = 0; first < job->count; first += CHUNK)
        assign_chunk(state, &index, first, MIN(job->count - first, CHUNK));
    move_centres(state, state->centre_count);
    index_clear(&index);

    double total = 0;
    for (size_t s = 0; s < job->count; s++)
        total += state->errors[s];
    return total;
}

/* Walks the samples' running error, and takes one sample from each of `wanted` equal spans. */
static void add_centres(struct clustering *state, size_t wanted, double total_error, GRand *random)
{
    const struct kmeans_job *job = state->job;
    double span = total_error / (double)wanted;
    double next = span * g_rand_double(random);
    double running = 0;
    for (size_t s = 0, added = 0; s < job->count && added < wanted; s++) {
        running += state->errors[s];
        if (running <= next || state->errors[s] == 0)
            continue;
        memcpy(state->centres + state->centre_count++ * job->dimension,
               job->samples + s * job->dimension, job->dimension * sizeof(float));
        next = span * ((double)++added + g_rand_double(random));
    }
}

float *kmeans_fit(const struct kmeans_job *job, double *mean_squared_error)
{
    size_t centre_bytes = job->dimension * sizeof(float);
    g_autoptr(GRand) random = g_rand_new_with_seed(job->seed);
    g_autofree uint32_t *winners = g_new0(uint32_t, job->count);
    g_autofree float *errors = g_new0(float, job->count);
    struct clustering state = {job, floats_new(job->centres * job->dimension), 1, winners, errors};
    memcpy(state.centres, job->samples, centre_bytes);

    double total_error = lloyd_step(&state);
    size_t target = 1;
    for (size_t iteration = 0; iteration < job->iterations; iteration += target == job->centres) {
        target = MIN(target + target / 2 + 1, job->centres);
        if (state.centre_count < target)
            add_centres(&state, target - state.centre_count, total_error, random);
        total_error = lloyd_step(&state);
    }
    for (size_t spare = state.centre_count; spare < job->centres; spare++)
        memcpy(state.centres + spare * job->dimension, state.centres, centre_bytes);
    *mean_squared_error = total_error / (double)(job->count * job->dimension);
    return state.centres;
}
