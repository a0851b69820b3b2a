#include "model/training/likelihood.h"

#include "model/base/memory.h"
#include "model/base/random.h"
#include "model/training/backward.h"
#include "model/training/optimiser.h"

#include <cblas.h>

#define MUON_TIMES_RATE 15

enum {
    SHARDS = 8, /* a batch is cut the same way for any number of cores */
    SHARD_PIXELS = 256,
    PIXELS_PER_TILE = 16,
    RASTER_EVERY = 4, /* tiles, so that one network serves PD as well as HPD */
};

struct shard {
    PixelBatch *batch;
    Activations *deltas;
    float *gradient;
    double loss;
};

struct likelihood {
    Lesson lesson;
    Trainer *trainer;
    Curve *curves[2]; /* by scan order */
    struct shard shards[SHARDS];
};

/* In any of the eight turns, since the ensemble turns the image. */
static Image *random_tile(const GPtrArray *images, GRand *random)
{
    struct view view = image_view(images->pdata[random_below(random, images->len)]);
    size_t width = MIN(view.width, TRAINING_TILE);
    size_t height = MIN(view.height, TRAINING_TILE);
    size_t left = random_below(random, view.width - width + 1);
    size_t top = random_below(random, view.height - height + 1);
    view = view_crop(view, left, top, width, height);
    return image_extended(view_turned(view, random_below(random, TURN_COUNT)), TRAINING_TILE,
                          TRAINING_TILE);
}

static void run_shard(struct likelihood *self, const Transposed *transposed, size_t number)
{
    const Trainer *trainer = self->trainer;
    struct shard *shard = &self->shards[number];
    g_autoptr(GRand) random = trainer_random(trainer, number);
    shard->batch->count = 0;
    for (size_t t = 0; t < SHARD_PIXELS / PIXELS_PER_TILE; t++) {
        g_autoptr(Image) tile = random_tile(trainer->images, random);
        const Curve *curve = self->curves[t % RASTER_EVERY == 0 ? ORDER_RASTER : ORDER_HILBERT];
        for (size_t p = 0; p < PIXELS_PER_TILE; p++)
            pixel_batch_add(shard->batch, tile, curve,
                            random_below(random, curve->side * curve->side));
    }
    shard->loss = pixel_batch_gradient(shard->batch, transposed, shard->deltas, shard->gradient);
}

static double advance(Lesson *lesson)
{
    struct likelihood *self = (struct likelihood *)lesson;
    Trainer *trainer = self->trainer;
    g_autoptr(Transposed) transposed = transposed_new(&trainer->net);
#pragma omp parallel for schedule(dynamic)
    for (size_t s = 0; s < SHARDS; s++)
        run_shard(self, transposed, s);

    float *gradient = self->shards[0].gradient;
    double loss = self->shards[0].loss;
    for (size_t s = 1; s < SHARDS; s++) {
        cblas_saxpy((int)trainer->parameter_count, 1, self->shards[s].gradient, 1, gradient, 1);
        loss += self->shards[s].loss;
    }
    gradient_normalise(gradient, trainer->parameter_count);
    double rate = trainer->plan.learning_rate;
#pragma omp parallel for schedule(dynamic)
    for (size_t layer = 0; layer < trainer->net.layer_count; layer++)
        layer_update(trainer, gradient, layer, MUON_TIMES_RATE * rate, rate);
    trainer->steps_done++;
    return loss / (SHARDS * SHARD_PIXELS * 3 * G_LN2);
}

static void release(Lesson *lesson)
{
    struct likelihood *self = (struct likelihood *)lesson;
    for (size_t s = 0; s < SHARDS; s++) {
        pixel_batch_free(self->shards[s].batch);
        activations_free(self->shards[s].deltas);
        g_free(self->shards[s].gradient);
    }
    curve_free(self->curves[ORDER_HILBERT]);
    curve_free(self->curves[ORDER_RASTER]);
    g_free(self);
}

Lesson *likelihood_lesson(Trainer *trainer)
{
    struct likelihood *self = g_new(struct likelihood, 1);
    *self = (struct likelihood){{advance, release, "bits/dim"}, trainer};
    self->curves[ORDER_HILBERT] = curve_new(ORDER_HILBERT, TRAINING_TILE);
    self->curves[ORDER_RASTER] = curve_new(ORDER_RASTER, TRAINING_TILE);
    for (size_t s = 0; s < SHARDS; s++)
        self->shards[s] = (struct shard){.batch = pixel_batch_new(&trainer->net, SHARD_PIXELS),
                                         .deltas = activations_new(&trainer->net, SHARD_PIXELS),
                                         .gradient = floats_new(trainer->parameter_count)};
    return &self->lesson;
}
