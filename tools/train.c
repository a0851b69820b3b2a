#include "defense/attack/attack.h"
#include "defense/training/guided.h"
#include "model/base/clock.h"
#include "model/base/memory.h"
#include "model/base/paths.h"
#include "model/kernels/mixture.h"
#include "model/pixelcnn/context.h"
#include "model/training/likelihood.h"
#include "tools/commands.h"
#include "tools/learning.h"
#include "tools/progress.h"

#include <math.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>

static atomic_bool interrupted;

static void interrupt(G_GNUC_UNUSED int signal_number)
{
    interrupted = true;
}

static bool run_lesson(Trainer *trainer, Lesson *lesson, const char *checkpoint,
                       double checkpoint_seconds, const struct origin *origin, GError **error)
{
    const double total = 1e6;
    size_t first = trainer->steps_done;
    struct progress progress = progress_start("training", total * trainer_progress(trainer), total);
    double saved_ms = clock_ms();
    double recent_loss = 0;
    while (trainer_progress(trainer) < 1) {
        size_t before = trainer->steps_done;
        double loss = lesson->advance(lesson);
        size_t step = trainer->steps_done;
        if (!isfinite(loss) || !floats_are_finite(trainer->state, trainer->parameter_count))
            return FAIL(error, "training diverged at step %zu; lower --learning-rate", step);
        recent_loss +=
            (loss - recent_loss) * (double)(step - before) / (double)MIN(step - first, 500);
        progress_show(&progress, total * trainer_progress(trainer), "step %zu, %.3f %s", step,
                      recent_loss, lesson->loss_name);

        bool stopping = interrupted;
        if (stopping || clock_ms() - saved_ms >= 1000 * checkpoint_seconds) {
            if (!trainer_save(trainer, checkpoint, origin, error))
                return false;
            saved_ms = clock_ms();
        }
        if (stopping) {
            progress_erase();
            return FAIL(error, "stopped at step %zu; the same command resumes from %s", step,
                        checkpoint);
        }
    }
    return true;
}

static bool train(const Learning *learning, const struct training_plan *plan,
                  const struct guided_plan *guided, double checkpoint_seconds, GError **error)
{
    g_autoptr(GPtrArray) images = learning_load_images(learning, error);
    if (!images)
        return false;
    g_autoptr(Trainer) trainer = trainer_new(plan, images);
    g_autofree char *checkpoint = g_strconcat(learning->out, ".checkpoint", NULL);
    if (g_file_test(checkpoint, G_FILE_TEST_EXISTS)) {
        if (!trainer_resume(trainer, checkpoint, error)) {
            g_prefix_error(error, "%s: ", checkpoint);
            return false;
        }
        fprintf(stderr, "resuming from step %zu\n", trainer->steps_done);
    }
    g_autoptr(Lesson) lesson =
        guided ? guided_lesson(trainer, learning->classifier, guided) : likelihood_lesson(trainer);
    memory_settle();
    signal(SIGINT, interrupt);
    signal(SIGTERM, interrupt);
    bool done =
        run_lesson(trainer, lesson, checkpoint, checkpoint_seconds, &learning->origin, error) &&
        pixelcnn_write(learning->out, &trainer->net, &learning->origin, error);
    signal(SIGINT, SIG_DFL);
    signal(SIGTERM, SIG_DFL);
    if (done) {
        remove(checkpoint);
        fprintf(stderr, "wrote %s\n", learning->out);
    }
    return done;
}

static void fall_back(size_t *value, size_t usual)
{
    *value = *value ? *value : usual;
}

static bool take_shape(struct training_plan *plan, const PixelCnn *start, bool guided,
                       GError **error)
{
    const struct pixelcnn_shape *given = &plan->shape;
    if (given->window || given->hidden || given->components || given->fine_width ||
        given->coarse_width || given->blocks <= MAX_BLOCKS)
        return FAIL(error, "--from sets the network's shape, so leave out the options for that");
    if (pixelcnn_is_guided(start) != guided)
        return FAIL(error, "--from names a PixelCNN for --objective %s",
                    guided ? "likelihood" : "guided");
    plan->shape = start->shape;
    plan->start = start;
    return true;
}

/* Fills in what the options left open. */
static bool settle_plan(struct training_plan *plan, bool guided, size_t side, GError **error)
{
    struct pixelcnn_shape *shape = &plan->shape;
    fall_back(&plan->steps, plan->seconds ? INT32_MAX : guided ? 10000 : 100000);
    if (plan->learning_rate == 0)
        plan->learning_rate = (guided ? 0.03 : 2e-3) / (plan->start ? 2 : 1);
    if (plan->start)
        return true;
    if (guided ? shape->components : shape->fine_width || shape->coarse_width)
        return FAIL(error, guided ? "--components is only for the likelihood objective"
                                  : "the encoder's widths are only for --objective guided");
    bool small = side <= SMALL_IMAGE_SIDE;
    shape->turns_window = !guided;
    fall_back(&shape->window, guided ? 3 : 5);
    fall_back(&shape->hidden, guided ? 32 : 64);
    fall_back(&shape->components, guided ? 1 : 3);
    fall_back(&shape->fine_width, !guided ? 0 : small ? 32 : 16);
    fall_back(&shape->coarse_width, !guided ? 0 : small ? 96 : 80);
    if (shape->blocks > MAX_BLOCKS)
        shape->blocks = guided ? 1 : 2;
    return pixelcnn_shape_check(shape, error);
}

bool command_train(int argc, char **argv, GError **error)
{
    g_auto(Learning) learning = {0};
    g_autofree char *objective = NULL;
    struct training_plan plan = {.shape.blocks = SIZE_MAX};
    g_autofree char *from = NULL;
    struct guided_plan guided_plan = {
        .epsilon = 16, .encoder_share = -1, .class_share = -1, .reversal = 0.6};
    double minutes = 0;
    double checkpoint_seconds = 30;
    const struct option options[] = {
        LEARNING_OPTIONS(learning),
        {"objective", "NAME", "likelihood (the default), or guided", .text = &objective},
        {"from", "FILE", "a PixelCNN to go on from, which also sets the shape", .text = &from},
        {"steps", "N", "steps to take (default 100,000; guided 10,000; none with --minutes)",
         .size = &plan.steps, .least = 1, .most = INT32_MAX},
        {"minutes", "M", "hurry the schedule to end within this time", .real = &minutes,
         .least = 1e-4, .most = 1e6},
        {"window", "SIDE", "the first layer's window, which is odd (default 5; guided 3)",
         .size = &plan.shape.window, .least = 3, .most = MAX_WINDOW},
        {"hidden", "N", "a layer's width, a multiple of 16 (default 64; guided 32)",
         .size = &plan.shape.hidden, .least = 16, .most = MAX_HIDDEN},
        {"blocks", "N", "residual blocks (default 2; guided 1)", .size = &plan.shape.blocks,
         .most = MAX_BLOCKS},
        {"components", "N", "likelihood: logistics in the mixture (default 3)",
         .size = &plan.shape.components, .least = 1, .most = MIXTURE_MAX_COMPONENTS},
        {"fine-width", "N",
         "guided: the encoder's channels at full size (default 16; 32 on small images)",
         .size = &plan.shape.fine_width, .least = 16, .most = MAX_ENCODER_WIDTH},
        {"coarse-width", "N",
         "guided: its channels at quarter size (default 80; 96 on small images)",
         .size = &plan.shape.coarse_width, .least = 16, .most = MAX_ENCODER_WIDTH},
        {"epsilon", "N", "guided: the defense's range, and the attacks' that it learns from",
         .size = &guided_plan.epsilon, .least = 1, .most = 254},
        {"adaptive-share", "P", "guided: the share of those attacks that know the purifier",
         .real = &guided_plan.adaptive_share, .most = 1},
        {"encoder-share", "P",
         "guided: the share of the training without the head (default 0.7; 0 with --from)",
         .real = &guided_plan.encoder_share, .most = 1},
        {"class-share", "P",
         "guided: how much the class counts, beside the logits (default 0; 0.7 on small images)",
         .real = &guided_plan.class_share, .most = 1},
        {"reversal", "WEIGHT", "guided: how much it counts to undo more than all of an attack",
         .real = &guided_plan.reversal, .most = 100},
        {"learning-rate", "RATE", "the highest rate (default 0.002; guided 0.03; half with --from)",
         .real = &plan.learning_rate, .least = 1e-9, .most = 1},
        {"checkpoint-every", "SECONDS", "time between checkpoints", .real = &checkpoint_seconds,
         .most = 1e6},
        {0},
    };
    const struct usage usage = {
        .summary = "Trains a PixelCNN: by likelihood, or guided by the classifier, which defends "
                   "far better.\nIt keeps a checkpoint in FILE.checkpoint, and the same command "
                   "resumes from it.",
        .example = "purify train --objective guided --classifier microsoft/resnet-50 --data photos "
                   "--minutes 60 --out guided.pixelcnn.safetensors",
        .options = options};
    if (!learning_begin(&learning, &usage, argc, argv, error))
        return false;
    bool guided = g_strcmp0(objective, "guided") == 0;
    if (objective && !guided && !g_str_equal(objective, "likelihood"))
        return FAIL(error, "--objective must be likelihood or guided, not '%s'", objective);
    if (guided && !classifier_check_insides(learning.classifier, "guided training", error))
        return false;
    g_autofree char *start_path = from ? paths_resolve(from, NULL) : NULL;
    g_autoptr(PixelCnn) start = from ? pixelcnn_open(start_path, error) : NULL;
    if (from && !(start && take_shape(&plan, start, guided, error)))
        return false;
    if (guided_plan.encoder_share < 0)
        guided_plan.encoder_share = from ? 0 : 0.7;
    if (guided_plan.class_share < 0) /* a crop of a large image seldom has a clear class */
        guided_plan.class_share = learning.origin.input_side <= SMALL_IMAGE_SIDE ? 0.7 : 0;
    g_autofree char *settings = g_strdup_printf(
        "guided by %s, epsilon %zu, adaptive share %g, encoder share %g, reversal %g, class share "
        "%g",
        learning.classifier->fingerprint, guided_plan.epsilon, guided_plan.adaptive_share,
        guided_plan.encoder_share, guided_plan.reversal, guided_plan.class_share);
    plan.objective = guided ? settings : NULL;
    plan.seed = learning.seed;
    plan.seconds = 60 * minutes;
    return settle_plan(&plan, guided, learning.origin.input_side, error) &&
           train(&learning, &plan, guided ? &guided_plan : NULL, checkpoint_seconds, error);
}
