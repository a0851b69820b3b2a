/* Runs the other commands in turn, each with a share of the time. */
#include "defense/pipeline.h"
#include "model/base/clock.h"
#include "tools/commands.h"
#include "tools/options.h"
#include "tools/output.h"

#include <stdio.h>

#define CALIBRATION "clean.calibration.safetensors"
#define IMAGE_CODEBOOK "image.codebook.safetensors"
#define STEM_CODEBOOK "stem.codebook.safetensors"
#define LIKELIHOOD "likelihood.pixelcnn.safetensors"
#define GUIDED "guided.pixelcnn.safetensors"
#define CONFIG "purifyd.conf"

typedef struct preparation {
    char *classifier, *data, *out, *name;
    double minutes, ends_ms;
    size_t seed;
} Preparation;

static void preparation_clear(Preparation *preparation)
{
    g_free(preparation->classifier);
    g_free(preparation->data);
    g_free(preparation->out);
    g_free(preparation->name);
}

G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Preparation, preparation_clear)

/* `format` gives the command's name and its own options, between spaces. A file that is already
 * there is kept, so that a stopped run resumes. */
G_GNUC_PRINTF(5, 6)
static bool make(const Preparation *preparation, const char *file, command *run, GError **error,
                 const char *format, ...)
{
    g_autofree char *path = g_build_filename(preparation->out, file, NULL);
    if (g_file_test(path, G_FILE_TEST_EXISTS)) {
        fprintf(stderr, "keeping %s; delete it to make it again\n", path);
        return true;
    }
    va_list values;
    va_start(values, format);
    g_autofree char *own = g_strdup_vprintf(format, values);
    va_end(values);
    g_auto(GStrv) words = g_strsplit(own, " ", -1);
    g_autofree char *seed = g_strdup_printf("%zu", preparation->seed);
    g_autoptr(GStrvBuilder) builder = g_strv_builder_new();
    g_strv_builder_addv(builder, (const char **)words);
    g_strv_builder_add_many(builder, "--classifier", preparation->classifier, "--data",
                            preparation->data, "--seed", seed, "--out", path, NULL);
    g_auto(GStrv) arguments = g_strv_builder_end(builder);
    return run((int)g_strv_length(arguments), arguments, error);
}

static bool make_weights(const Preparation *preparation, GError **error)
{
    /* k-means then takes about a twentieth of the time, on two cores. */
    size_t samples = (size_t)CLAMP(preparation->minutes * 40000, 8000, 1e6);
    double started_ms = clock_ms();
    if (!make(preparation, CALIBRATION, command_calibrate, error, "calibrate"))
        return false;
    double loading_ms = clock_ms() - started_ms; /* which each command spends again */
    if (!make(preparation, IMAGE_CODEBOOK, command_fit, error, "fit --samples %zu", samples) ||
        !make(preparation, STEM_CODEBOOK, command_fit, error,
              "fit --layer stem --patch 1 --codewords 256 --samples %zu", samples / 16) ||
        !make(preparation, LIKELIHOOD, command_train, error, "train --minutes %g",
              preparation->minutes / 20))
        return false;
    double left = (preparation->ends_ms - clock_ms() - 2 * loading_ms) / 60000;
    if (left < preparation->minutes / 2)
        fprintf(stderr, "less than half the time is left for the purifier; give more --minutes\n");
    return make(preparation, GUIDED, command_train, error, "train --objective guided --minutes %g",
                0.97 * MAX(left, preparation->minutes / 10));
}

/* `folder` is what the files' paths start with. */
static char *describe_model(const Preparation *preparation, const char *folder)
{
    const char *name = preparation->classifier;
    g_autofree char *classifier = g_file_test(name, G_FILE_TEST_IS_DIR)
                                      ? g_canonicalize_filename(name, NULL)
                                      : g_strdup(name);
    return g_strdup_printf("[model %s]\n"
                           "classifier = %s\n"
                           "defense = hpd\n"
                           "guided = %s" GUIDED "\n"
                           "pixelcnn = %s" LIKELIHOOD "\n"
                           "codebooks = %s" IMAGE_CODEBOOK ", %s" STEM_CODEBOOK "\n"
                           "calibration = %s" CALIBRATION "\n",
                           preparation->name, classifier, folder, folder, folder, folder, folder);
}

/* Written first, so that a name that cannot stand in a config is found before the work. */
static Config *write_config(const Preparation *preparation, const char *path, GError **error)
{
    g_autofree char *text = describe_model(preparation, "");
    g_autofree char *earlier = NULL;
    if (g_file_get_contents(path, &earlier, NULL, NULL) && !g_str_equal(earlier, text))
        return FAIL_NULL(error, "%s is another model's, or has been edited; give a new --out",
                         path);
    if (!output_prepare("out", path, error) || !output_write_text(path, text, error))
        return NULL;
    Config *config = config_read(path, error);
    if (!config)
        remove(path);
    return config;
}

static bool check_classifier(const char *name, GError **error)
{
    bool is_resnet = !g_str_has_suffix(name, ".onnx") && !g_str_has_suffix(name, ".conf");
    g_autoptr(Classifier) classifier =
        is_resnet ? classifier_open(&(struct classifier_source){name}, error) : NULL;
    if (is_resnet && !(classifier && classifier->onnx))
        return classifier;
    return FAIL(error, "a purifier learns from a ResNet's gradients, which an ONNX model does not "
                       "give. Prepare with a ResNet of a like input size, such as "
                       "microsoft/resnet-50, on your own images; then name its image codebook, "
                       "guided, pixelcnn and calibration files in your model's section");
}

bool command_prepare(int argc, char **argv, GError **error)
{
    g_auto(Preparation) preparation = {.minutes = 60};
    const struct option options[] = {
        {"classifier", "NAME", "the classifier to defend: a folder, or a pulled hub name",
         .text = &preparation.classifier, .required = true},
        {"data", "DIR", "50 or more clean images, in any subfolders; no labels are needed",
         .text = &preparation.data, .required = true},
        {"out", "DIR", "where to write the weights and the config", .text = &preparation.out,
         .required = true},
        {"minutes", "M", "the time to spend", .real = &preparation.minutes, .least = 0.01,
         .most = 1e6},
        {"name", "NAME", "the model's name in the config (default: mine)",
         .text = &preparation.name},
        {"seed", "N", "the random seed", .size = &preparation.seed, .most = UINT32_MAX},
        {0},
    };
    const struct usage usage = {
        .summary = "Makes a private purifier, codebooks, a calibration and a config for a "
                   "classifier, and prints\nthe config's section. If it is stopped, the same "
                   "command resumes.",
        .example = "purify prepare --classifier timm/resnet18.a1_in1k --data photos --out mine",
        .options = options};
    g_auto(GStrv) operands = options_parse(&usage, argc, argv, error);
    if (!operands)
        return false;
    preparation.ends_ms = clock_ms() + 60000 * preparation.minutes;
    if (!preparation.name)
        preparation.name = g_strdup("mine");
    if (!check_classifier(preparation.classifier, error))
        return false;

    g_autofree char *path = g_build_filename(preparation.out, CONFIG, NULL);
    g_autoptr(Config) config = write_config(&preparation, path, error);
    g_autoptr(Pipeline) pipeline =
        config && make_weights(&preparation, error)
            ? pipeline_open(config, config->models, (struct pipeline_options){0}, error)
            : NULL;
    if (!pipeline)
        return false;
    g_autofree char *absolute = g_canonicalize_filename(preparation.out, NULL);
    g_autofree char *folder = g_build_filename(absolute, "/", NULL);
    g_autofree char *section = describe_model(&preparation, folder);
    fputs(section, stdout);
    fprintf(stderr,
            "ready: serve it with `purifyd --config %s`, and measure it with `purify eval`\n",
            path);
    return true;
}
