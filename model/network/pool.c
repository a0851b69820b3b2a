#include "model/network/pool.h"

#include "model/base/crew.h"

enum {
    PARTS = 8
};

/* out = the largest of a run of `size` values and those beside it, among `count` runs. */
static inline void pool_runs(const float *runs, size_t size, size_t count, size_t centre,
                             float *restrict out)
{
    const float *start = runs + (centre - MIN(centre, 1)) * size;
    const float *middle = runs + centre * size;
    const float *end = runs + MIN(centre + 1, count - 1) * size;
    for (size_t i = 0; i < size; i++) {
        float outer = MAX(start[i], end[i]);
        out[i] = MAX(outer, middle[i]);
    }
}

static void pool_rows(void *context, size_t part)
{
    const struct pooling *pooling = context;
    const struct shape source = pooling->source_shape;
    const struct shape result = pooling->result_shape;
    const size_t line = source.width * source.channels;
    float *down = crew_scratch(line * sizeof *down);
    for (size_t y = part * result.height / PARTS; y < (part + 1) * result.height / PARTS; y++) {
        pool_runs(pooling->source, line, source.height, 2 * y, down);
        for (size_t x = 0; x < result.width; x++)
            pool_runs(down, source.channels, source.width, 2 * x,
                      pooling->result + (y * result.width + x) * result.channels);
    }
}

void pool_run(struct pooling pooling)
{
    crew_share(PARTS, pool_rows, &pooling);
}
