/* The kernels as plainly as they can be written. */
#include "model/base/memory.h"
#include "model/kernels/kernels.h"
#include "model/kernels/mixture.h"

#include <glib.h>
#include <math.h>
#include <string.h>

static void dense(const struct dense_job *job)
{
    for (size_t r = 0; r < job->rows; r++) {
        float *y = job->y + r * job->outputs;
        for (size_t o = 0; o < job->outputs; o++)
            y[o] = job->bias[o] + (job->residual ? job->residual[r * job->outputs + o] : 0);
        for (size_t i = 0; i < job->inputs; i++) {
            float x = job->x[r * job->row_step + i * job->input_step];
            size_t weight_row = job->weight_rows ? job->weight_rows[i] : i;
            for (size_t o = 0; o < job->outputs; o++)
                y[o] += x * job->weights[weight_row * job->outputs + o];
        }
        for (size_t o = 0; job->relu && o < job->outputs; o++)
            y[o] = MAX(y[o], 0);
    }
}

static void list_nonzeros(const float *source, const uint32_t *origins, const float *gains,
                          size_t channels, const struct nonzeros *list)
{
    const size_t together = list->in_pairs ? 2 : 1;
    uint32_t count = 0;
    for (size_t p = 0; p < list->pixels; p++) {
        const float *pixel = source + origins[p];
        float total = SCATTER_LEAST_TOTAL;
        for (size_t c = 0; c < channels; c++)
            total += powf(fabsf(pixel[c] * gains[c]), (float)together);
        list->steps[p] = list->in_pairs ? sqrtf(total) / PAIRS_LENGTH : total / SCATTER_TOTAL;
        for (size_t first = 0; first < channels; first += together) {
            long value = 0;
            for (size_t c = MIN(first + together, channels); c-- > first;)
                value = value * 256 + lrintf(pixel[c] * gains[c] / list->steps[p]);
            list->values[count][0] = list->values[count][1] = (int16_t)value;
            list->rows[count] = (uint8_t)(first / together);
            count += value != 0;
        }
        list->ends[p] = count;
    }
}

static int multiply(int16_t value, int16_t weight, bool in_pairs)
{
    if (in_pairs)
        return (uint8_t)value * (int8_t)weight + (uint8_t)(value >> 8) * (weight >> 8);
    return (value * weight + SCATTER_ONE / 2) >> 15;
}

static void scatter(const struct scatter_job *job)
{
    const struct nonzeros *list = job->nonzeros;
    for (size_t p = 0; p < list->pixels; p++) {
        for (size_t i = 0; i < job->units * SCATTER_UNIT; i++) {
            size_t unit = i / SCATTER_UNIT;
            int sum = 0;
            for (size_t n = p ? list->ends[p - 1] : 0; n < list->ends[p]; n++)
                sum += multiply(list->values[n][0],
                                job->weights[(list->rows[n] * job->units + unit) * SCATTER_UNIT +
                                             scatter_lane(i % SCATTER_UNIT)],
                                list->in_pairs);
            size_t at = job->places[p] + job->offsets[unit] + i % SCATTER_UNIT;
            float total = (float)sum * 0x1p16F * job->steps[i] * list->steps[p];
            total += !job->bias ? job->sums[at] : job->bias[i] + (job->base ? job->base[at] : 0);
            job->sums[at] = job->relu ? MAX(total, 0) : total;
        }
    }
}

static int16_t to_short(float value)
{
    return (int16_t)lrintf(CLAMP(value, INT16_MIN, INT16_MAX));
}

static void list_inputs(const struct short_job *job, size_t row, int16_t *x)
{
    size_t count = job->layers[0].inputs;
    memset(x, 0, count * sizeof *x);
    for (size_t t = 0; t <= job->taps; t++) {
        int16_t *quad = x + (size_t)(t ? job->quads[t - 1] : 0) * SHORT_QUAD;
        for (size_t c = 0; c < 3; c++) {
            int level = t ? job->canvas[((size_t)job->positions[t - 1] * 3 + c) * job->rows + row]
                          : SHORT_GREY;
            int anchor = to_short(job->anchors[c * job->rows + row] * SHORT_PER_LEVEL);
            quad[c] = to_short((float)(level * SHORT_PER_LEVEL - anchor));
        }
        quad[3] = SHORT_ONE;
    }
    for (size_t c = 0; job->guides && c < SHORT_RUN; c++)
        x[count - SHORT_RUN + c] = to_short(job->guides[row][c] * SHORT_PER_GUIDE);
}

static void predict(const struct short_job *job)
{
    int16_t *x = job->scratch;
    for (size_t r = 0; r < job->rows; r++) {
        list_inputs(job, r, x);
        for (size_t l = 0; l < job->layer_count; l++) {
            const struct short_layer *layer = &job->layers[l];
            for (size_t o = 0; o < layer->outputs; o++) {
                int32_t sum = 0;
                for (size_t i = 0; i < layer->inputs; i++)
                    sum += x[i] * layer->weights[short_weight_offset(layer->inputs, i, o)];
                float result = (float)sum * layer->steps[o];
                if (l + 1 < job->layer_count)
                    x[layer->inputs + o] = to_short(MAX(result, 0));
                else
                    job->y[r * layer->outputs + o] = result;
            }
        }
    }
}

/* Fills the scratch. */
static struct window_scale round_lines(const struct window_job *job)
{
    const size_t line = job->width * job->channels;
    const size_t top = job->first_row * job->stride - job->kernel / 2; /* may wrap */
    float least = 0;
    float most = SCATTER_LEAST_TOTAL;
    for (size_t l = 0; l < window_lines(job); l++) {
        for (size_t i = 0; top + l < job->height && i < line; i++) {
            float gain = job->gains ? job->gains[i % job->channels] : 1;
            least = MIN(least, job->source[(top + l) * line + i] * gain);
            most = MAX(most, job->source[(top + l) * line + i] * gain);
        }
    }
    const struct window_scale scale = window_scale(job, least, most);
    memset(job->scratch, (int)lrintf(scale.zero),
           window_lines(job) * window_line(job) * sizeof *job->scratch);
    for (size_t l = 0; l < window_lines(job); l++) {
        int16_t *to = job->scratch + l * window_line(job) + job->kernel / 2 * window_pixel(job);
        for (size_t i = 0; top + l < job->height && i < line; i++) {
            float value = job->source[(top + l) * line + i] / scale.step;
            if (job->gains)
                ((uint8_t *)to)[i] =
                    (uint8_t)lrintf(value * job->gains[i % job->channels] + scale.zero);
            else
                to[i] = to_short(value);
        }
    }
    return scale;
}

static void convolve(const struct window_job *job)
{
    const struct short_layer *layer = &job->layer;
    const size_t run = layer->inputs / job->kernel;
    const struct window_scale scale = round_lines(job);
    for (size_t p = 0; p < job->rows * job->y_width; p++) {
        const int16_t *x = job->scratch + (p / job->y_width * window_line(job) +
                                           p % job->y_width * window_pixel(job)) *
                                              job->stride;
        for (size_t o = job->first_column; o < job->end_column; o++) {
            int32_t sum = 0;
            for (size_t i = 0; i < layer->inputs; i++) {
                int16_t value = x[i / run * window_line(job) + i % run];
                int16_t weight = layer->weights[short_weight_offset(layer->inputs, i, o)];
                sum += job->gains ? multiply(value, weight, true) : value * weight;
            }
            size_t at = (job->first_row * job->y_width + p) * layer->outputs + o;
            float steps = (float)sum - (job->gains ? scale.zero * job->totals[o] : 0);
            float total = steps * (layer->steps[o] * scale.step) + job->bias[o] +
                          (job->addend ? job->addend[at] : 0);
            job->y[at] = job->relu ? MAX(total, 0) : total;
        }
    }
}

static void greedy(const struct greedy_job *job)
{
    size_t rows = job->rows;
    for (size_t r = 0; r < rows; r++) {
        const float anchor[3] = {job->anchors[r], job->anchors[rows + r],
                                 job->anchors[2 * rows + r]};
        float levels[3] = {0};
        for (size_t c = 0; c < 3; c++) {
            uint8_t *pixel = &job->pixels[c * rows + r];
            int high = MIN(*pixel + job->epsilon, 255);
            float least_loss = INFINITY;
            for (int level = MAX(*pixel - job->epsilon, 0); level <= high; level++) {
                levels[c] = (float)level;
                float loss = mixture_loss(job->outputs + r * job->output_step, job->components,
                                          anchor, levels, c + 1, NULL);
                if (loss < least_loss) {
                    least_loss = loss;
                    *pixel = (uint8_t)level;
                }
            }
            levels[c] = *pixel;
        }
    }
}

static void nearest(const struct search_index *index, const struct patch_set *patches,
                    uint32_t *winners)
{
    for (size_t p = 0; p < patches->count; p++) {
        double patch[MAX_PATCH_VALUES];
        for (size_t d = 0; d < index->dimension; d++)
            patch[d] =
                patches->source[patches->origins[p] + patches->runs[d / patches->run_length] +
                                d % patches->run_length];
        double least_distance = INFINITY;
        winners[p] = 0;
        for (size_t word = 0; word < index->leaves * LEAF_WORDS; word++) {
            double distance = 0;
            for (size_t d = 0; d < index->dimension; d++) {
                double gap = patch[d] - index->words[word * index->dimension + d];
                distance += gap * gap;
            }
            if (distance < least_distance) {
                least_distance = distance;
                winners[p] = (uint32_t)word;
            }
        }
    }
}

static int32_t branch_key(const struct word_tree *tree, size_t node, size_t branch,
                          const uint8_t *patch)
{
    const uint32_t *column = tree_node(tree, node) + branch;
    uint32_t key = column[0];
    for (size_t d = 0; d < tree->dimension; d++)
        key -= 2 * TREE_KEY_UNIT * patch[d] *
               (column[(1 + d / 4) * TREE_BRANCHES] >> (d % 4 * 8) & UINT8_MAX);
    return (int32_t)key;
}

static int compare_keys(const void *first, const void *second)
{
    int32_t a = *(const int32_t *)first;
    int32_t b = *(const int32_t *)second;
    return (a > b) - (a < b);
}

static void descend(const struct word_tree *tree, const uint8_t *patches, size_t count,
                    uint32_t *winners)
{
    for (size_t p = 0; p < count; p++, patches += round_up(tree->dimension, 4)) {
        uint32_t beam[TREE_BEAM] = {0};
        for (size_t level = 0; level < tree->levels; level++) {
            size_t branches = (size_t)(level ? TREE_BEAM : 1) * TREE_BRANCHES;
            int32_t keys[TREE_BEAM * TREE_BRANCHES];
            for (size_t b = 0; b < branches; b++)
                keys[b] = branch_key(tree, beam[b / TREE_BRANCHES], b % TREE_BRANCHES, patches) |
                          (int32_t)b;
            qsort(keys, branches, sizeof *keys, compare_keys);
            uint32_t next[TREE_BEAM];
            for (size_t place = TREE_BEAM; place-- > 0;) {
                uint32_t b = (uint32_t)keys[place] % TREE_KEY_UNIT;
                winners[p] = beam[b / TREE_BRANCHES] * TREE_BRANCHES + b % TREE_BRANCHES;
                next[place] = tree_child(tree, beam[b / TREE_BRANCHES], b % TREE_BRANCHES);
            }
            memcpy(beam, next, sizeof beam);
        }
    }
}

static void blend_rows(uint8_t *out, const uint8_t *rows, const int32_t *weights, size_t taps)
{
    for (size_t i = 0; i < BLEND_ROW_BYTES; i++) {
        int32_t sum = 1 << (BLEND_WEIGHT_BITS - 1);
        for (size_t tap = 0; tap < taps; tap++)
            sum += weights[tap] * rows[tap * BLEND_ROW_BYTES + i];
        out[i] = (uint8_t)CLAMP(sum >> BLEND_WEIGHT_BITS, 0, 255);
    }
}

const struct kernels kernels_portable = {
    "portable", dense,      list_nonzeros,          scatter, predict, convolve, greedy, nearest,
    descend,    blend_rows, .convolves_bytes = true};
