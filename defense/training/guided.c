/* Training goes in rounds. A round attacks a pool of images, and then learns once from each form of
 * each. The encoder learns alone at first, which is quicker, and then with the head, on all eight
 * curves. */
#include "defense/training/guided.h"

#include "defense/training/example.h"
#include "model/base/memory.h"
#include "model/base/random.h"
#include "model/pixelcnn/context.h"
#include "model/training/backward.h"
#include "model/training/optimiser.h"

#include <cblas.h>
#include <omp.h>
#include <string.h>

#define ADAM_SHARE_OF_RATE 0.15

enum {
    SHARDS = 4,           /* a batch is cut the same way for any number of cores */
    MAX_SHARD_IMAGES = 4, /* small images share a shard, so that their curves advance together */
    SHARD_PIXELS = 4096,
    CROP_SIDE = 96, /* many small steps learn faster than few large ones */
    ROUND_STEPS = 48,
};

struct worker {
    Workspace *workspace;
    Tape *tapes[MAX_SHARD_IMAGES]; /* on the encoder */
};

struct guided {
    Lesson lesson;
    Trainer *trainer;
    struct guided_plan plan;
    Pipeline bare; /* just the classifier */
    Encoder *encoder;
    Curve *curve;
    size_t shard_images;
    size_t worker_count;
    struct worker *workers; /* by thread */
    float *gradients[SHARDS];
};

/* One form of one example. */
struct sample {
    const Example *example;
    size_t form;
    unsigned turn;
};

static struct worker *own_worker(struct guided *self)
{
    struct worker *worker = &self->workers[omp_get_thread_num()];
    if (!worker->workspace)
        worker->workspace = workspace_new(&self->bare, true);
    return worker;
}

static Example draw_example(struct guided *self, size_t number)
{
    const struct defense so_far = {.method = METHOD_HPD,
                                   .pixelcnn = &self->trainer->net,
                                   .encoder = self->encoder,
                                   .scan = {.epsilon = self->plan.epsilon, .encoder_alone = true}};
    Workspace *workspace = own_worker(self)->workspace;
    g_autoptr(GRand) random = workspace->random = trainer_random(self->trainer, 1 + number);
    bool adaptive = g_rand_double(random) < self->plan.adaptive_share;
    Example example = example_draw(workspace, self->trainer->images,
                                   adaptive ? &so_far : &no_defense, self->plan.epsilon + 1);
    workspace->random = NULL;
    return example;
}

struct gathering {
    const struct guided *self;
    float *gradient;
};

static void gather_gradient(void *context, size_t node, const float *input, const float *d_result)
{
    const struct gathering *gathering = context;
    const Trainer *trainer = gathering->self->trainer;
    const Graph *graph = gathering->self->encoder->graph;
    size_t layer = trainer->net.layer_count;
    for (size_t earlier = 0; earlier < node; earlier++)
        layer += graph_node(graph, earlier)->operation == OP_CONVOLUTION;
    convolution_add_gradient(graph, node, input, d_result,
                             gathering->gradient + trainer_offset(trainer, layer));
}

/* Writes the gradient of the samples' summed loss, and returns that loss. */
static double run_shard(struct guided *self, const struct sample *samples, bool with_head,
                        float *gradient)
{
    struct worker *worker = own_worker(self);
    size_t count = self->shard_images;
    size_t size = image_bytes(samples->example->forms[0]);
    size_t guide_size = size / 3 * GUIDE_CHANNELS;
    int epsilon = (int)self->plan.epsilon;
    struct scan_job jobs[MAX_SHARD_IMAGES];
    Image *purified[MAX_SHARD_IMAGES];
    for (size_t i = 0; i < count; i++) {
        if (!worker->tapes[i])
            worker->tapes[i] = tape_new(self->encoder->reverse);
        const Image *image = samples[i].example->forms[samples[i].form];
        jobs[i] = (struct scan_job){image, samples[i].turn,
                                    encoder_run(tape_session(worker->tapes[i]), image)};
        purified[i] = with_head ? NULL : guide_follow(jobs[i].guide, image, epsilon);
    }
    g_autoptr(Scan) scan =
        with_head ? scan_run(&self->trainer->net, NULL, self->curve, epsilon, jobs, count, purified)
                  : NULL;

    g_autofree float *d_purified = floats_new(count * size);
    g_autofree float *d_guides = g_new0(float, (count * guide_size));
    g_autofree float *unused = g_new0(float, size);
    struct scan_derivatives derivatives[MAX_SHARD_IMAGES];
    double loss = 0;
    for (size_t i = 0; i < count; i++) {
        loss += likeness_loss(samples[i].example->likeness, worker->workspace, purified[i],
                              (float)self->plan.class_share, d_purified + i * size);
        loss += example_reversal_loss(samples[i].example, samples[i].form, purified[i],
                                      (float)self->plan.reversal, d_purified + i * size);
        derivatives[i] =
            (struct scan_derivatives){d_purified + i * size, unused, d_guides + i * guide_size};
        if (!scan)
            guide_follow_backward(jobs[i].image, purified[i], epsilon, derivatives[i].result,
                                  derivatives[i].guide, unused);
        g_free(purified[i]);
    }
    memset(gradient, 0, self->trainer->parameter_count * sizeof *gradient);
    if (scan)
        scan_backward(scan, derivatives, gradient);
    const struct watch watch = {.convolution = gather_gradient,
                                .context = &(struct gathering){self, gradient}};
    for (size_t i = 0; i < count; i++)
        encoder_backward(worker->tapes[i], jobs[i].image, derivatives[i].guide, NULL, &watch);
    return loss;
}

static double take_step(struct guided *self, const struct sample *samples)
{
    Trainer *trainer = self->trainer;
    bool with_head = trainer_progress(trainer) >= self->plan.encoder_share;
    double losses[SHARDS];
#pragma omp parallel for schedule(dynamic)
    for (size_t s = 0; s < SHARDS; s++)
        losses[s] =
            run_shard(self, samples + s * self->shard_images, with_head, self->gradients[s]);

    float *gradient = self->gradients[0];
    for (size_t s = 1; s < SHARDS; s++) {
        cblas_saxpy((int)trainer->parameter_count, 1, self->gradients[s], 1, gradient, 1);
        losses[0] += losses[s];
    }
    gradient_normalise(gradient, trainer->parameter_count);
    double rate = trainer->plan.learning_rate;
#pragma omp parallel for schedule(dynamic)
    for (size_t layer = with_head ? 0 : trainer->net.layer_count;
         layer < trainer->net.all_layer_count; layer++) {
        /* The head's last layer counts in larger units, over a stream that nothing scales. */
        double share = ADAM_SHARE_OF_RATE / (layer + 1 == trainer->net.layer_count ? 8 : 1);
        layer_update(trainer, gradient, layer, rate, share * rate);
    }
    encoder_reload(self->encoder, &trainer->net);
    trainer->steps_done++;
    return losses[0] / (double)(SHARDS * self->shard_images);
}

static double advance(Lesson *lesson)
{
    struct guided *self = (struct guided *)lesson;
    Trainer *trainer = self->trainer;
    size_t batch = SHARDS * self->shard_images;
    size_t steps = MIN(trainer->plan.steps - trainer->steps_done, ROUND_STEPS);
    if (trainer->plan.seconds) { /* attacking a pool that there is no time to learn from is waste */
        double progress = MAX(trainer_progress(trainer), 1e-9);
        double fitting = (double)trainer->steps_done * MIN((1 - progress) / progress, 1);
        steps = MIN(steps, (size_t)fitting + 1);
    }
    size_t count = divide_up(steps * batch, EXAMPLE_FORMS);
    g_autofree Example *pool = g_new(Example, count);
#pragma omp parallel for schedule(dynamic)
    for (size_t i = 0; i < count; i++)
        pool[i] = draw_example(self, i);

    g_autoptr(GRand) random = trainer_random(trainer, 0);
    g_autofree struct sample *samples = g_new0(struct sample, steps * batch);
    for (size_t i = 0; i < steps * batch; i++) { /* shuffled as they are listed */
        size_t place = random_below(random, i + 1);
        samples[i] = samples[place];
        samples[place] = (struct sample){&pool[i / EXAMPLE_FORMS], i % EXAMPLE_FORMS,
                                         random_below(random, TURN_COUNT)};
    }
    double loss = 0;
    size_t taken = 0;
    do
        loss += take_step(self, samples + taken * batch);
    while (++taken < steps && trainer_progress(trainer) < 1);
    for (size_t i = 0; i < count; i++)
        example_clear(&pool[i]);
    return loss / (double)taken;
}

static void release(Lesson *lesson)
{
    struct guided *self = (struct guided *)lesson;
    for (struct worker *w = self->workers; w < self->workers + self->worker_count; w++) {
        workspace_free(w->workspace);
        for (size_t i = 0; i < MAX_SHARD_IMAGES; i++)
            tape_free(w->tapes[i]);
    }
    for (size_t s = 0; s < SHARDS; s++)
        g_free(self->gradients[s]);
    g_free(self->workers);
    encoder_free(self->encoder);
    curve_free(self->curve);
    g_free(self);
}

Lesson *guided_lesson(Trainer *trainer, Classifier *classifier, const struct guided_plan *plan)
{
    const struct framing *crop = &classifier->description->framing;
    classifier_resize(classifier, MIN(crop->width, CROP_SIDE), MIN(crop->height, CROP_SIDE));
    classifier_add_gradients(classifier);
    /* The weights' gradients are taken from floats. */
    enum precision precision =
        classifier->precision == PRECISION_INT16 ? PRECISION_INT16 : PRECISION_FP32;
    struct guided *self = g_new(struct guided, 1);
    *self = (struct guided){
        .lesson = {advance, release, "loss"},
        .trainer = trainer,
        .plan = *plan,
        .bare.classifier = classifier,
        .encoder = encoder_new(&trainer->net, crop->width, crop->height, precision, true),
        .curve = pixel_defend_curve(&(struct pixel_defend_settings){ORDER_HILBERT, TRAINING_TILE},
                                    classifier_input_side(classifier)),
        .shard_images = CLAMP(SHARD_PIXELS / (crop->width * crop->height), 1, MAX_SHARD_IMAGES),
        .worker_count = (size_t)omp_get_max_threads(),
    };
    self->workers = g_new0(struct worker, self->worker_count);
    for (size_t s = 0; s < SHARDS; s++)
        self->gradients[s] = floats_new(trainer->parameter_count);
    return &self->lesson;
}
