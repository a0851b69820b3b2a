/* Every kind of tensor file, opened and then used. This build does not compare checksums. */
#include "defense/patch_replacement.h"
#include "model/classifier/resnet.h"
#include "model/detection/calibration.h"
#include "model/pixelcnn/batch.h"
#include "model/pixelcnn/scan.h"
#include "tests/fuzz/fuzz.h"

enum {
    SIDE = 4
};

static void use_codebook(const Codebook *codebook)
{
    struct shape shape = {codebook->shape.slices * codebook->shape.depth, SIDE, SIDE};
    g_autofree float *features = g_new(float, shape_elements(shape));
    for (size_t i = 0; i < shape_elements(shape); i++)
        features[i] = (float)(i * 37 % 256);
    replace_patches(codebook, &(struct replacement_settings){.stride = 1}, features, shape);
}

static void use_pixelcnn(const PixelCnn *net, const Image *image)
{
    if (pixelcnn_is_guided(net))
        return;
    pixelcnn_bits_per_dim(net, image, SIDE);
    g_autoptr(Curve) curve = curve_new(ORDER_HILBERT, SIDE);
    g_autoptr(Image) purified = NULL;
    g_autoptr(Folded) folded = folding_pays(net) ? folded_new(net) : NULL;
    scan_free(scan_run(net, folded, curve, 16, &(struct scan_job){image}, 1, &purified));
    g_assert_true(image_distance(image, purified).linf <= 16);
}

static void ignore_weights(G_GNUC_UNUSED void *context, G_GNUC_UNUSED const Graph *graph,
                           G_GNUC_UNUSED size_t position)
{
}

static void build_classifier(const TensorFile *file)
{
    GError *error = NULL;
    g_autoptr(GPtrArray) labels = g_ptr_array_new();
    const Description description = {.framing = {16, 16}, .labels = labels};
    uint64_t fingerprint = 0;
    Graph *graph = resnet_build(file, &description, (struct weight_taker){ignore_weights},
                                &fingerprint, &error);
    explained(graph, &error);
    graph_free(graph);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    GError *error = NULL;
    g_autofree char *path = as_file("input.safetensors", data, size);
    g_autoptr(TensorFile) file = tensor_file_open_header(path, &error);
    if (!explained(file, &error))
        return 0;
    build_classifier(file);

    g_autoptr(Image) image = image_new(SIDE, SIDE);
    for (size_t i = 0; i < image_bytes(image); i++)
        image->pixels[i] = (uint8_t)(i * 37);
    g_autoptr(Codebook) codebook = codebook_open(path, &error);
    if (explained(codebook, &error))
        use_codebook(codebook);
    g_autoptr(PixelCnn) net = pixelcnn_open(path, &error);
    if (explained(net, &error))
        use_pixelcnn(net, image);
    g_autoptr(Calibration) calibration = calibration_open(path, &error);
    if (explained(calibration, &error))
        g_assert_true(calibration_p_value(calibration, image) <= 1);
    return 0;
}
