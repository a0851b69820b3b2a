/* Shows the Python oracles what no public interface does, as a safetensors file on stdout.
 *
 *   probe decode IMAGE...                 upright pixels, named 0, 1, ...
 *   probe frame CLASSIFIER IMAGE...       the same after the checkpoint's resize and crop
 *   probe verdict CONFIG IMAGE            every purified image and its probabilities
 *   probe attack CONFIG IMAGE LABEL       the cross entropy's gradient, as BPDA takes it
 *   probe backward CONFIG IMAGE           every purified image, and the gradient through the
 *                                         purifier of the sum of sin(n) times their nth level
 *   probe head PIXELCNN IMAGE EPSILON     a guided net's image on one curve, and that sum's
 *                                         gradient by the parameters before the encoder's
 *   probe map CLASSIFIER IMAGE            the robust activation map
 *   probe gradient PIXELCNN ORDER TILE    the tile's loss and its gradient
 */
#include "defense/attack/target.h"
#include "model/base/memory.h"
#include "model/image/decode.h"
#include "model/pixelcnn/context.h"
#include "model/training/backward.h"

#include <math.h>
#include <stdio.h>

static bool emit(const struct tensor *tensors, size_t count)
{
    g_autoptr(cJSON) metadata = cJSON_CreateObject();
    g_autoptr(GByteArray) bytes = tensor_file_encode(tensors, count, metadata);
    return fwrite(bytes->data, 1, bytes->len, stdout) == bytes->len;
}

static struct tensor image_tensor(size_t number, const Image *image)
{
    g_autofree char *name = g_strdup_printf("%zu", number);
    return (struct tensor){
        g_intern_string(name), "U8", 3, {image->height, image->width, 3}, image->pixels};
}

static Image *read_image(const char *path, const struct framing *framing, GError **error)
{
    g_autofree char *bytes = NULL;
    size_t size = 0;
    if (!g_file_get_contents(path, &bytes, &size, error))
        return NULL;
    g_autoptr(Picture) picture =
        picture_decode((uint8_t *)bytes, size, (struct pixel_limit){DEFAULT_MAX_PIXELS}, error);
    if (!picture)
        return NULL;
    return framing ? image_frame(picture_upright(picture), framing)
                   : image_from_view(picture_upright(picture));
}

static bool show_images(char **paths, const struct framing *framing, GError **error)
{
    g_autoptr(GPtrArray) images = g_ptr_array_new_with_free_func(g_free);
    g_autofree struct tensor *tensors = g_new0(struct tensor, g_strv_length(paths));
    for (size_t i = 0; paths[i]; i++) {
        Image *image = read_image(paths[i], framing, error);
        if (!image)
            return false;
        g_ptr_array_add(images, image);
        tensors[i] = image_tensor(i, image);
    }
    return emit(tensors, images->len);
}

static bool show_verdict(const char *config_path, const char *path, GError **error)
{
    g_autoptr(Config) config = config_read(config_path, error);
    g_autoptr(Pipeline) pipeline =
        config ? pipeline_open(config, config->models, (struct pipeline_options){0}, error) : NULL;
    g_autofree char *bytes = NULL;
    size_t size = 0;
    if (!pipeline || !g_file_get_contents(path, &bytes, &size, error))
        return false;
    g_autoptr(Workspace) workspace = workspace_new(pipeline, false);
    g_autoptr(GBytes) file = g_bytes_new_static(bytes, size);
    g_autoptr(Verdict) verdict = verdict_reach(workspace, pipeline->defenses, file, NULL, error);
    if (!verdict)
        return false;
    size_t voters = verdict->vote.voters;
    struct tensor tensors[1 + TURN_COUNT] = {{"probabilities",
                                              "F32",
                                              2,
                                              {voters, pipeline->classifier->classes},
                                              verdict->probabilities}};
    for (size_t i = 0; i < voters; i++)
        tensors[1 + i] = image_tensor(i, verdict->purified.images[i]);
    return emit(tensors, 1 + voters);
}

static struct tensor gradient_tensor(const Image *image, const float *gradient)
{
    return (struct tensor){"gradient", "F32", 3, {image->height, image->width, 3}, gradient};
}

static float *sines(size_t count)
{
    float *values = floats_new(count);
    for (size_t n = 0; n < count; n++)
        values[n] = (float)sin((double)n);
    return values;
}

static bool show_head_gradient(const char *weights, const char *path, int epsilon, GError **error)
{
    g_autoptr(PixelCnn) net = pixelcnn_open(weights, error);
    g_autoptr(Image) image = net ? read_image(path, NULL, error) : NULL;
    if (!image)
        return false;
    g_autoptr(Encoder) encoder =
        encoder_new(net, image->width, image->height, PRECISION_FP32, false);
    g_autoptr(NetworkSession) session = network_session_new(encoder->network);
    g_autoptr(Curve) curve = curve_new(ORDER_HILBERT, image->width);
    g_autoptr(Image) purified = NULL;
    g_autoptr(Scan) scan =
        scan_run(net, NULL, curve, epsilon,
                 &(struct scan_job){image, 0, encoder_run(session, image)}, 1, &purified);
    size_t count = pixelcnn_parameter_count(&net->shape);
    g_autofree float *d_result = sines(image_bytes(image));
    g_autofree float *unused = g_new0(float, image_bytes(image) * GUIDE_CHANNELS);
    g_autofree float *gradient = g_new0(float, count);
    scan_backward(scan, &(struct scan_derivatives){d_result, unused, unused}, gradient);
    const struct tensor tensors[] = {{"gradient", "F32", 1, {count}, gradient},
                                     image_tensor(0, purified)};
    return emit(tensors, G_N_ELEMENTS(tensors));
}

static bool show_purifier_gradient(Workspace *workspace, const Image *image)
{
    const struct defense *defense = workspace->pipeline->defenses;
    g_autoptr(Verdict) verdict = verdict_begin(workspace, defense, image);
    size_t size = image_bytes(image);
    size_t count = verdict->purified.count;
    g_autofree float *weights = sines(count * size);
    g_autofree float *gradient = g_new0(float, size);
    struct tensor tensors[1 + TURN_COUNT] = {gradient_tensor(image, gradient)};
    const float *d_images[TURN_COUNT] = {0};
    for (size_t i = 0; i < count; i++) {
        d_images[i] = weights + i * size;
        tensors[1 + i] = image_tensor(i, verdict->purified.images[i]);
    }
    purification_backward(workspace, &verdict->purified, defense, image, d_images, gradient);
    return emit(tensors, 1 + count);
}

/* With no label, the purifier's gradient alone. */
static bool show_input_gradient(const char *config_path, const char *path, const char *label,
                                GError **error)
{
    g_autoptr(Config) config = config_read(config_path, error);
    g_autoptr(Pipeline) pipeline =
        config ? pipeline_open(config, config->models, (struct pipeline_options){.gradients = true},
                               error)
               : NULL;
    g_autoptr(Image) image = pipeline ? read_image(path, NULL, error) : NULL;
    if (!image)
        return false;
    g_autoptr(Workspace) workspace = workspace_new(pipeline, true);
    if (!label)
        return show_purifier_gradient(workspace, image);
    g_autofree float *gradient = floats_new(image_bytes(image));
    const struct target target = {workspace, pipeline->defenses, strtoul(label, NULL, 10)};
    for (int run = 0; run < 2; run++) /* the second shows anything left over from the first */
        target_gradient(&target, image, (struct objective){LOSS_CROSS_ENTROPY, ROUTE_CHOSEN},
                        gradient);
    struct tensor tensor = gradient_tensor(image, gradient);
    return emit(&tensor, 1);
}

static bool show_map(const char *folder, const char *path, GError **error)
{
    g_autoptr(Classifier) classifier =
        classifier_open(&(struct classifier_source){folder, NULL, PRECISION_FP32}, error);
    g_autoptr(Image) image = classifier ? read_image(path, NULL, error) : NULL;
    if (!image)
        return false;
    g_autoptr(ActivationMapper) mapper = activation_mapper_new(classifier);
    g_autoptr(ClassifierSession) session = classifier_session_new(classifier, false);
    g_autofree float *map = activation_map(mapper, session, image);
    return emit(&(struct tensor){"map", "F32", 2, {image->height, image->width}, map}, 1);
}

static bool show_gradient(const char *weights, const char *order, const char *path, GError **error)
{
    g_autoptr(PixelCnn) net = pixelcnn_open(weights, error);
    g_autoptr(Image) tile = net ? read_image(path, NULL, error) : NULL;
    if (!tile)
        return false;
    size_t pixels = tile->width * tile->height;
    g_autoptr(Curve) curve =
        curve_new(g_str_equal(order, "raster") ? ORDER_RASTER : ORDER_HILBERT, tile->width);
    g_autoptr(PixelBatch) batch = pixel_batch_new(net, pixels);
    for (size_t step = 0; step < pixels; step++)
        pixel_batch_add(batch, tile, curve, step);
    size_t count = pixelcnn_parameter_count(&net->shape);
    g_autoptr(Activations) deltas = activations_new(net, pixels);
    g_autofree float *gradient = floats_new(count);
    g_autoptr(Transposed) transposed = transposed_new(net);
    float loss = (float)pixel_batch_gradient(batch, transposed, deltas, gradient);
    const struct tensor tensors[] = {{"loss", "F32", 1, {1}, &loss},
                                     {"gradient", "F32", 1, {count}, gradient}};
    return emit(tensors, G_N_ELEMENTS(tensors));
}

static bool run(int argc, char **argv, GError **error)
{
    if (argc > 2 && g_str_equal(argv[1], "decode"))
        return show_images(argv + 2, NULL, error);
    if (argc > 3 && g_str_equal(argv[1], "frame")) {
        g_autoptr(Description) description = description_read(argv[2], error);
        return description && show_images(argv + 3, &description->framing, error);
    }
    if (argc == 4 && g_str_equal(argv[1], "verdict"))
        return show_verdict(argv[2], argv[3], error);
    if ((argc == 5 && g_str_equal(argv[1], "attack")) ||
        (argc == 4 && g_str_equal(argv[1], "backward")))
        return show_input_gradient(argv[2], argv[3], argv[4], error);
    if (argc == 5 && g_str_equal(argv[1], "head"))
        return show_head_gradient(argv[2], argv[3], (int)strtol(argv[4], NULL, 10), error);
    if (argc == 4 && g_str_equal(argv[1], "map"))
        return show_map(argv[2], argv[3], error);
    if (argc == 5 && g_str_equal(argv[1], "gradient"))
        return show_gradient(argv[2], argv[3], argv[4], error);
    return FAIL(error, "see tests/probe.c for the usage");
}

int main(int argc, char **argv)
{
    g_autoptr(GError) error = NULL;
    if (run(argc, argv, &error))
        return EXIT_SUCCESS;
    fprintf(stderr, "probe: %s\n", error ? error->message : "cannot write");
    return EXIT_FAILURE;
}
