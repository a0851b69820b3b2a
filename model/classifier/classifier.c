#include "model/classifier/classifier.h"

#include "model/base/memory.h"
#include "model/base/paths.h"
#include "model/classifier/labels.h"
#include "model/classifier/resnet.h"

#include <inttypes.h>

static void compile_weights(void *context, const Graph *graph, size_t position)
{
    Classifier *classifier = context;
    if (!classifier->network)
        classifier->network = network_outline(graph, classifier->precision);
    network_load(classifier->network, graph, position);
}

static Graph *read_graph(Classifier *classifier, const char *folder, bool keeps_weights,
                         GError **error)
{
    g_autofree char *path = g_build_filename(folder, "model.safetensors", NULL);
    g_autoptr(TensorFile) file = tensor_file_open_header(path, error);
    uint64_t fingerprint = 0;
    const struct weight_taker taker = {compile_weights, classifier, keeps_weights};
    Graph *graph =
        file ? resnet_build(file, classifier->description, taker, &fingerprint, error) : NULL;
    if (!graph)
        g_prefix_error(error, "model.safetensors: ");
    classifier->fingerprint = g_strdup_printf("%016" PRIx64, fingerprint);
    return graph;
}

static bool apply_hints(Description *description, const struct classifier_source *source,
                        GError **error)
{
    enum hint bad = 0;
    return hints_apply(description, source->hints, source->base, &bad, error);
}

/* With nothing said of the resize, the whole picture is squeezed into the input. */
static bool settle_framing(struct framing *framing, GError **error)
{
    if (!framing->scaled_width) {
        framing->scaled_width = framing->width;
        framing->scaled_height = framing->height;
    }
    return (framing->scaled_width >= framing->width && framing->scaled_height >= framing->height) ||
           FAIL(error, "resize must be at least the input's size, which is %zux%zu", framing->width,
                framing->height);
}

static bool load_resnet(Classifier *classifier, const char *folder,
                        const struct classifier_source *source, GError **error)
{
    for (size_t hint = HINT_LAYOUT; hint < HINT_COUNT; hint++)
        if (source->hints[hint])
            return FAIL(error, "%s is only for ONNX classifiers", hint_keys[hint]);
    classifier->description = description_read(folder, error);
    if (!classifier->description || !apply_hints(classifier->description, source, error))
        return false;
    const Graph *graph = classifier->graph =
        read_graph(classifier, folder, !source->forward_only, error);
    if (!graph)
        return false;
    classifier->classes = graph_node(graph, graph_last(graph))->shape.channels;
    return true;
}

static bool read_metadata(Classifier *classifier, GError **error)
{
    const char *texts[HINT_COUNT] = {0};
    for (size_t hint = 0; hint < HINT_LABELS; hint++)
        texts[hint] = onnx_metadata(classifier->onnx, hint_keys[hint]);
    const char *labels = onnx_metadata(classifier->onnx, "labels");
    labels = labels ? labels : onnx_metadata(classifier->onnx, "names");
    enum hint bad = 0;
    if (hints_apply(classifier->description, texts, NULL, &bad, error) &&
        (!labels || labels_parse(classifier->description->labels, labels, error)))
        return true;
    g_prefix_error(error, "in its metadata: ");
    return false;
}

static bool load_onnx(Classifier *classifier, const char *path,
                      const struct classifier_source *source, GError **error)
{
    uint64_t fingerprint = 0;
    classifier->onnx = onnx_open(path, &fingerprint, error);
    classifier->fingerprint = g_strdup_printf("%016" PRIx64, fingerprint);
    classifier->description = classifier->onnx ? description_read_beside(path, error) : NULL;
    if (!classifier->description || !read_metadata(classifier, error) ||
        !apply_hints(classifier->description, source, error))
        return false;
    classifier->classes = onnx_bind(classifier->onnx, classifier->description, error);
    if (classifier->classes && classifier->description->takes_levels && source->hints[HINT_MEAN])
        return FAIL(error,
                    "its input is uint8, so it normalises by itself; leave out mean and std");
    return classifier->classes;
}

/* The file that is named, or a folder's model.onnx if it has no other weights. NULL for neither. */
static char *find_onnx(const char *path)
{
    if (!g_file_test(path, G_FILE_TEST_IS_DIR))
        return g_file_test(path, G_FILE_TEST_EXISTS) || g_str_has_suffix(path, ".onnx")
                   ? g_strdup(path)
                   : NULL;
    g_autofree char *weights = g_build_filename(path, "model.safetensors", NULL);
    g_autofree char *onnx = g_build_filename(path, "model.onnx", NULL);
    return g_file_test(onnx, G_FILE_TEST_EXISTS) && !g_file_test(weights, G_FILE_TEST_EXISTS)
               ? g_steal_pointer(&onnx)
               : NULL;
}

Classifier *classifier_open(const struct classifier_source *source, GError **error)
{
    g_autofree char *local = paths_resolve(source->name, source->base);
    g_autofree char *onnx = find_onnx(local);
    g_autofree char *folder = paths_resolve_classifier(source->name, source->base);
    g_autofree char *weights = g_build_filename(folder, "model.safetensors", NULL);
    bool pulled = !onnx && !g_str_equal(folder, local);
    if (pulled && !g_file_test(weights, G_FILE_TEST_EXISTS))
        return FAIL_NULL(error,
                         "classifier %s: there is no folder %s, and no pulled model in %s; "
                         "if it is on the model hub, run `purify pull %s`",
                         source->name, local, folder, source->name);
    if (onnx && g_regex_match_simple("\\.(safetensors|pth?|ckpt|bin|h5|keras|tflite|pb|json)$",
                                     onnx, G_REGEX_RAW, 0))
        return FAIL_NULL(
            error, "classifier %s: name a ResNet's folder, or a model exported to ONNX", onnx);
    g_autoptr(Classifier) classifier = g_new0(Classifier, 1);
    classifier->precision = source->precision;
    if (!precision_settle(&classifier->precision, error))
        return NULL;
    if ((onnx ? load_onnx(classifier, onnx, source, error)
              : load_resnet(classifier, folder, source, error)) &&
        settle_framing(&classifier->description->framing, error) &&
        labels_complete(classifier->description->labels, classifier->classes, error))
        return g_steal_pointer(&classifier);
    g_prefix_error(error, "classifier %s%s: ", onnx ? onnx : folder,
                   pulled ? " (delete it to pull it again)" : "");
    return NULL;
}

bool classifier_check_insides(const Classifier *classifier, const char *user, GError **error)
{
    return !classifier->onnx ||
           FAIL(error,
                "%s needs a classifier's inner layers or gradients, and ONNX Runtime gives only "
                "its answers",
                user);
}

void classifier_free(Classifier *classifier)
{
    if (!classifier)
        return;
    onnx_free(classifier->onnx);
    description_free(classifier->description);
    graph_free(classifier->graph);
    reverse_free(classifier->reverse);
    network_free(classifier->network);
    g_free(classifier->fingerprint);
    g_free(classifier);
}

void classifier_add_gradients(Classifier *classifier)
{
    classifier->reverse = reverse_compile(classifier->network, classifier->graph);
}

void classifier_resize(Classifier *classifier, size_t width, size_t height)
{
    classifier->description->framing.width = width;
    classifier->description->framing.height = height;
    graph_resize(classifier->graph, width, height);
    network_free(classifier->network);
    classifier->network = network_compile(classifier->graph, classifier->precision);
}

void classifier_drop_graph(Classifier *classifier)
{
    g_clear_pointer(&classifier->graph, graph_free);
}

ClassifierSession *classifier_session_new(const Classifier *classifier, bool taped)
{
    ClassifierSession *session = g_new0(ClassifierSession, 1);
    if (classifier->onnx) {
        session->logits = floats_new(classifier->classes);
    } else if (taped) {
        session->tape = tape_new(classifier->reverse);
        session->network = tape_session(session->tape);
    } else {
        session->network = network_session_new(classifier->network);
    }
    return session;
}

void classifier_session_free(ClassifierSession *session)
{
    if (!session)
        return;
    if (session->tape)
        tape_free(session->tape);
    else
        network_session_free(session->network);
    g_free(session->logits);
    g_free(session);
}

const float *classifier_run(const Classifier *classifier, ClassifierSession *session,
                            const Image *image, const struct hook *hooks, size_t hook_count)
{
    const Description *description = classifier->description;
    g_assert(image->width == description->framing.width &&
             image->height == description->framing.height);
    if (classifier->onnx) {
        g_assert(hook_count == 0);
        onnx_run(classifier->onnx, image, session->logits);
        return session->logits;
    }
    float normalised[3][256];
    for (size_t c = 0; c < 3; c++)
        description_normalise(description, c, normalised[c]);
    float *input = network_input(session->network);
    for (size_t i = 0; i < image_bytes(image); i += 3)
        for (size_t c = 0; c < 3; c++)
            input[i + c] = normalised[c][image->pixels[i + c]];
    return network_run(session->network, hooks, hook_count);
}

float *classifier_backward(const Classifier *classifier, ClassifierSession *session,
                           const float *d_logits, const struct watch *watch)
{
    const Description *description = classifier->description;
    const float per_level[3] = {1 / (255 * description->std[0]), 1 / (255 * description->std[1]),
                                1 / (255 * description->std[2])};
    float *gradient = tape_backward(session->tape, d_logits, watch);
    for (size_t p = 0; p < description->framing.width * description->framing.height; p++)
        for (size_t c = 0; c < 3; c++)
            gradient[3 * p + c] *= per_level[c];
    return gradient;
}

bool classifier_accepts(const Classifier *classifier, const struct origin *origin, GError **error)
{
    if (origin->classifier && !g_str_equal(origin->classifier, classifier->fingerprint))
        return FAIL(error,
                    "it was made for another classifier: fingerprint %s, where this one's is %s",
                    origin->classifier, classifier->fingerprint);
    size_t side = classifier_input_side(classifier);
    if (origin->input_side > 2 * side || side > 2 * origin->input_side)
        return FAIL(
            error,
            "it was made for another classifier: inputs of side %zu, where this one's are %zu",
            origin->input_side, side);
    return true;
}
