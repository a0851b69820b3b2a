#include "tools/learning.h"

#include "defense/config/config.h"
#include "tools/image_folder.h"
#include "tools/output.h"

static Classifier *open_classifier(const Learning *learning, GError **error)
{
    const char *name = learning->classifier_name;
    enum precision precision = learning->is_as_served ? PRECISION_AUTO : precision_for_learning();
    if (!g_str_has_suffix(name, ".conf"))
        return classifier_open(&(struct classifier_source){name, NULL, precision}, error);
    g_autoptr(Config) config = config_read(name, error);
    if (!config)
        return NULL;
    enum precision *configured = &config->models[0].classifier.precision;
    if (*configured == PRECISION_AUTO)
        *configured = precision;
    return classifier_open(&config->models[0].classifier, error);
}

bool learning_begin(Learning *learning, const struct usage *usage, int argc, char **argv,
                    GError **error)
{
    g_auto(GStrv) operands = options_parse(usage, argc, argv, error);
    if (!operands)
        return false;
    learning->classifier = open_classifier(learning, error);
    if (!learning->classifier)
        return false;
    learning->command = options_command_line(argc, argv);
    learning->origin = (struct origin){.command = learning->command,
                                       .input_side = classifier_input_side(learning->classifier),
                                       .is_public = learning->is_public};
    const char *out = learning->out;
    if (learning->out_is_folder) {
        g_autofree char *inside = g_build_filename(out, "any", NULL);
        return output_prepare("out", inside, error);
    }
    if (g_file_test(out, G_FILE_TEST_EXISTS) && !g_file_test(out, G_FILE_TEST_IS_REGULAR))
        return FAIL(error, "--out must name a regular file, and '%s' does not", out);
    return output_prepare("out", out, error);
}

void learning_clear(Learning *learning)
{
    g_free(learning->classifier_name);
    g_free(learning->data);
    g_free(learning->out);
    g_free(learning->command);
    classifier_free(learning->classifier);
}

GPtrArray *learning_load_images(const Learning *learning, GError **error)
{
    return image_folder_load(learning->data, &learning->classifier->description->framing, error);
}
