#include "model/training/trainer.h"

#include "model/base/clock.h"
#include "model/base/memory.h"
#include "model/kernels/mixture.h"

#include <cblas.h>
#include <inttypes.h>
#include <math.h>
#include <string.h>

/* Blocks and last layers start small, so that the first guess is the anchor. */
static double starting_gain(const PixelCnn *net, size_t layer)
{
    if (layer + 1 == net->layer_count)
        return pixelcnn_is_guided(net) ? 0 : 0.02;
    if (layer >= net->layer_count)
        return layer + 1 == net->all_layer_count ? 0.05 : 1.2;
    return pixelcnn_layer_is_outer(layer) ? 0.3 : 1;
}

/* For likelihood, channels start out moving together, and components have different widths. A
 * guided net only ever uses its centre, so its scale stays too narrow for the tails to win. */
static void initialise(Trainer *trainer)
{
    g_autoptr(GRand) random = g_rand_new_with_seed(trainer->plan.seed);
    const PixelCnn *net = &trainer->net;
    for (size_t i = 0; i < net->all_layer_count; i++) {
        const struct dense_layer *layer = &net->layers[i];
        double limit = starting_gain(net, i) * sqrt(3 / (double)layer->inputs);
        float *weights = trainer->state + trainer_offset(trainer, i);
        for (size_t w = 0; w < layer->inputs * layer->outputs; w++)
            weights[w] = (float)g_rand_double_range(random, -limit, limit);
    }
    size_t components = net->shape.components;
    bool guided = pixelcnn_is_guided(net);
    float *bias = trainer->state + (pixelcnn_head(net)->bias - trainer->state);
    for (size_t k = 0; k < components; k++) {
        for (size_t c = 0; c < 3; c++)
            bias[(MIXTURE_LOG_SCALE + c) * components + k] =
                guided ? -2 : (c ? 0.0F : 1.0F) + 2 * (float)k / (float)components;
        bias[mixture_coupling_field(1, 0) * components + k] = guided ? 0.0F : 1.0F;
        bias[mixture_coupling_field(2, 1) * components + k] = guided ? 0.0F : 1.0F;
    }
}

static void copy_start(Trainer *trainer)
{
    for (size_t i = 0; i < trainer->net.all_layer_count; i++) {
        const struct dense_layer *layer = &trainer->plan.start->layers[i];
        float *weights = trainer->state + trainer_offset(trainer, i);
        size_t count = layer->inputs * layer->outputs;
        memcpy(weights, layer->weights, count * sizeof *weights);
        memcpy(weights + count, layer->bias, layer->outputs * sizeof *weights);
    }
}

static char *describe_run(const struct training_plan *plan, const GPtrArray *images)
{
    const struct pixelcnn_shape *shape = &plan->shape;
    GString *text = g_string_new(NULL);
    g_string_printf(text,
                    "window %zu, hidden %zu, blocks %zu, components %zu, steps %zu, "
                    "learning rate %g, seed %u, %u images with hash %016" PRIx64,
                    shape->window, shape->hidden, shape->blocks, shape->components, plan->steps,
                    plan->learning_rate, plan->seed, images->len, images_hash(images, 0));
    if (shape->turns_window)
        g_string_append(text, ", turned window");
    if (plan->objective)
        g_string_append_printf(text, ", widths %zu and %zu, %s", shape->fine_width,
                               shape->coarse_width, plan->objective);
    if (plan->start)
        g_string_append_printf(text, ", from the weights with checksum %s",
                               json_string(plan->start->file->metadata, "checksum"));
    return g_string_free(text, false);
}

Trainer *trainer_new(const struct training_plan *plan, const GPtrArray *images)
{
    openblas_set_num_threads(1); /* a step's shards are the parallelism */
    Trainer *trainer = g_new(Trainer, 1);
    size_t count = pixelcnn_parameter_count(&plan->shape);
    *trainer = (Trainer){*plan, images,     describe_run(plan, images), 0,
                         count, clock_ms(), floats_new(3 * count)};
    memset(trainer->state, 0, 3 * count * sizeof(float));
    trainer->net = pixelcnn_over(&plan->shape, trainer->state);
    if (plan->start)
        copy_start(trainer);
    else
        initialise(trainer);
    return trainer;
}

void trainer_free(Trainer *trainer)
{
    if (!trainer)
        return;
    g_free(trainer->state);
    g_free(trainer->run);
    g_free(trainer);
}

GRand *trainer_random(const Trainer *trainer, size_t part)
{
    const uint32_t seeds[] = {trainer->plan.seed, trainer->steps_done, part};
    return g_rand_new_with_seed_array(seeds, G_N_ELEMENTS(seeds));
}

double trainer_progress(const Trainer *trainer)
{
    const struct training_plan *plan = &trainer->plan;
    double by_time = plan->seconds ? (clock_ms() - trainer->started_ms) / 1000 / plan->seconds : 0;
    return MIN(MAX((double)trainer->steps_done / (double)plan->steps, by_time), 1);
}

static struct tensor state_tensor(const Trainer *trainer)
{
    return (struct tensor){"state", "F32", 2, {3, trainer->parameter_count}, trainer->state};
}

bool trainer_save(const Trainer *trainer, const char *path, const struct origin *origin,
                  GError **error)
{
    g_autoptr(cJSON) metadata = weights_metadata_new(CHECKPOINT_KIND, origin);
    cJSON_AddStringToObject(metadata, "run", trainer->run);
    weights_metadata_add_size(metadata, "steps_done", trainer->steps_done);
    weights_metadata_add_size(metadata, "milliseconds", (size_t)(clock_ms() - trainer->started_ms));
    struct tensor state = state_tensor(trainer);
    return weights_file_write(path, metadata, &state, 1, error);
}

bool trainer_resume(Trainer *trainer, const char *path, GError **error)
{
    struct origin origin;
    g_autoptr(TensorFile) file = weights_file_open(path, CHECKPOINT_KIND, &origin, error);
    if (!file)
        return false;
    const char *run = json_string(file->metadata, "run");
    if (g_strcmp0(run, trainer->run) != 0)
        return FAIL(error,
                    "it is from another run (%s), and this one has %s; delete it to start afresh",
                    run ? run : "unknown", trainer->run);
    struct tensor wanted = state_tensor(trainer);
    const float *state = weights_file_bind(file, &wanted, error);
    if (!state ||
        !weights_file_size(file, "steps_done", 0, trainer->plan.steps, &trainer->steps_done, error))
        return false;
    size_t milliseconds = 0;
    weights_file_size(file, "milliseconds", 0, SIZE_MAX, &milliseconds, NULL); /* it is optional */
    trainer->started_ms = clock_ms() - (double)milliseconds;
    memcpy(trainer->state, state, tensor_bytes(&wanted));
    return true;
}
