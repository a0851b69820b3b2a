#include "model/network/direct.h"

#include "model/base/crew.h"
#include "model/base/memory.h"
#include "model/kernels/short_layer.h"
#include "model/network/rounding.h"

enum {
    MAX_SHORT_CHANNELS = 16,
    MAX_QUICK_SHORT_CHANNELS = 64, /* more would leave too few bits for the weights */
    MAX_BYTE_INPUTS = INT32_MAX / UINT8_MAX / INT8_MAX,
    SHORT_BAND_PIXELS = 1800,
    BYTE_BAND_PIXELS = 400,
    LEAST_BAND_ROWS = 7, /* or rounding the lines above and below it costs too much */
    SHARED_COLUMNS = 4 * SHORT_RUN,
    LEAST_SHARED_PRODUCTS = 8 << 20,
};

struct direct_convolution {
    struct window_job job; /* for all rows and columns, and with no maps */
    size_t bands, column_shares;
};

bool direct_suits(const struct node *node, struct shape input, bool in_bytes)
{
    if (node->shape.channels % SHORT_RUN != 0)
        return false;
    bool is_quick = kernels_active()->convolves_bytes; /* and so also in 16 bits */
    if (!in_bytes)
        return input.channels <= (is_quick ? MAX_QUICK_SHORT_CHANNELS : MAX_SHORT_CHANNELS);
    return is_quick && input.channels % WIDEST_VECTOR == 0 &&
           input.channels * node->kernel * node->kernel <= MAX_BYTE_INPUTS;
}

static struct short_layer round_to_shorts(const struct node *node, size_t channels)
{
    const size_t outputs = node->shape.channels;
    size_t area = node->kernel * node->kernel;
    size_t line = round_up(node->kernel * channels, 2);
    g_autofree float *weights = g_new0(float, (node->kernel * line * outputs));
    for (size_t o = 0; o < outputs; o++)
        for (size_t c = 0; c < channels; c++)
            for (size_t tap = 0; tap < area; tap++)
                weights[(tap / node->kernel * line + tap % node->kernel * channels + c) * outputs +
                        o] = node->weights[(o * channels + c) * area + tap];
    return short_layer_new(weights, node->kernel * line, outputs, WINDOW_LARGEST);
}

struct byte_packing {
    const struct node *node;
    const struct window_job *job;
    float *totals;
};

static void round_run_to_bytes(void *context, size_t run)
{
    const struct byte_packing *packing = context;
    const struct window_job *job = packing->job;
    const size_t area = job->kernel * job->kernel;
    const size_t inputs = area * job->channels;
    const size_t column = run * SHORT_RUN;
    const float *from = packing->node->weights + column * inputs;
    float (*restrict weights)[SHORT_RUN] = crew_scratch(inputs * sizeof *weights);
    float largest[SHORT_RUN] = {0};
    for (size_t c = 0; c < job->channels; c++) {
        const float per_gain = 1 / job->gains[c];
        for (size_t tap = 0; tap < area; tap++) {
#pragma omp simd
            for (size_t o = 0; o < SHORT_RUN; o++) {
                float weight = from[o * inputs + c * area + tap] * per_gain;
                weights[tap * job->channels + c][o] = weight;
                largest[o] = MAX(largest[o], fabsf(weight));
            }
        }
    }
    float scales[SHORT_RUN];
    for (size_t o = 0; o < SHORT_RUN; o++) {
        job->layer.steps[column + o] = MAX(largest[o] / (INT8_MAX - 1), 1e-15F);
        scales[o] = 1 / job->layer.steps[column + o];
    }
    float owed[SHORT_RUN] = {0};
    int totals[SHORT_RUN] = {0};
    for (size_t first = 0; first < inputs; first += 4) {
        uint32_t words[SHORT_RUN] = {0};
        for (size_t i = 0; i < 4; i++) {
#pragma omp simd
            for (size_t o = 0; o < SHORT_RUN; o++) {
                int weight = round_leaning(weights[first + i][o] * scales[o], &owed[o]);
                words[o] |= ((uint32_t)weight & UINT8_MAX) << 8 * i;
                totals[o] += weight;
            }
        }
        memcpy(job->layer.weights + short_weight_offset(job->layer.inputs, first / 2, column),
               words, sizeof words);
    }
    for (size_t o = 0; o < SHORT_RUN; o++)
        packing->totals[column + o] = (float)totals[o];
}

static void round_to_bytes(const struct node *node, struct window_job *job)
{
    const size_t outputs = node->shape.channels;
    const size_t inputs = job->kernel * job->kernel * job->channels / 2;
    struct byte_packing packing = {node, job, floats_new(outputs)};
    job->gains = choose_gains(node, job->channels, FORWARD, true);
    job->totals = packing.totals;
    job->layer = (struct short_layer){
        inputs, outputs, aligned_new(inputs * outputs * sizeof(int16_t)), floats_new(outputs)};
    crew_share(outputs / SHORT_RUN, round_run_to_bytes, &packing);
}

DirectConvolution *direct_new(const struct node *node, struct shape input, bool in_bytes)
{
    const struct shape result = node->shape;
    DirectConvolution *convolution = g_new(DirectConvolution, 1);
    convolution->job = (struct window_job){
        .height = input.height,
        .width = input.width,
        .channels = input.channels,
        .kernel = node->kernel,
        .stride = node->stride,
        .rows = result.height,
        .y_width = result.width,
        .bias = g_memdup2(node->bias, result.channels * sizeof(float)),
        .relu = node->relu,
    };
    if (in_bytes)
        round_to_bytes(node, &convolution->job);
    else
        convolution->job.layer = round_to_shorts(node, input.channels);
    size_t bands = MIN(
        divide_up(result.height * result.width, in_bytes ? BYTE_BAND_PIXELS : SHORT_BAND_PIXELS),
        divide_up(result.height, LEAST_BAND_ROWS));
    convolution->bands = bands > 1 ? round_up(bands, 2) : 1; /* for two threads to share evenly */
    return convolution;
}

void direct_free(DirectConvolution *convolution)
{
    if (!convolution)
        return;
    short_layer_clear(&convolution->job.layer);
    g_free((void *)convolution->job.gains);
    g_free((void *)convolution->job.totals);
    g_free((void *)convolution->job.bias);
    g_free(convolution);
}

static void run_share(void *context, size_t index)
{
    const DirectConvolution *run = context;
    const size_t band = index / run->column_shares;
    const size_t share = index % run->column_shares;
    struct window_job job = run->job;
    const size_t groups = divide_up(job.layer.outputs, SHARED_COLUMNS);
    job.first_row = band * run->job.rows / run->bands;
    job.rows = (band + 1) * run->job.rows / run->bands - job.first_row;
    job.first_column = share * groups / run->column_shares * SHARED_COLUMNS;
    job.end_column =
        MIN((share + 1) * groups / run->column_shares * SHARED_COLUMNS, job.layer.outputs);
    job.scratch = crew_scratch(window_lines(&job) * window_line(&job) * sizeof *job.scratch);
    kernels_active()->convolve(&job);
}

void direct_run(const DirectConvolution *convolution, const float *source, const float *addend,
                float *result)
{
    DirectConvolution run = *convolution;
    run.job.source = source;
    run.job.addend = addend;
    run.job.y = result;
    const struct short_layer *layer = &run.job.layer;
    size_t products = run.job.rows * run.job.y_width * layer->outputs * run.job.kernel *
                      run.job.kernel * run.job.channels;
    size_t threads = products >= LEAST_SHARED_PRODUCTS ? crew_size() : 1;
    /* Threads that share a band each round all of it. */
    run.column_shares = CLAMP(threads / run.bands, 1, divide_up(layer->outputs, SHARED_COLUMNS));
    crew_share(run.bands * run.column_shares, run_share, &run);
}
