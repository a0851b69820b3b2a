#include "model/pixelcnn/pixelcnn.h"

#include "model/base/memory.h"
#include "model/kernels/kernels.h"
#include "model/kernels/mixture.h"
#include "model/pixelcnn/context.h"
#include "model/pixelcnn/encoder_plan.h"

bool pixelcnn_shape_check(const struct pixelcnn_shape *shape, GError **error)
{
    if (shape->window % 2 == 0)
        return FAIL(error, "the window's side must be odd, and is %zu", shape->window);
    if (shape->hidden % WIDEST_VECTOR != 0)
        return FAIL(error, "the hidden width must be a multiple of %d, and is %zu", WIDEST_VECTOR,
                    shape->hidden);
    if (shape->fine_width % WIDEST_VECTOR != 0 || shape->coarse_width % WIDEST_VECTOR != 0)
        return FAIL(error, "the encoder's widths must be multiples of %d, and are %zu and %zu",
                    WIDEST_VECTOR, shape->fine_width, shape->coarse_width);
    return true;
}

static PixelCnn outline(const struct pixelcnn_shape *shape)
{
    PixelCnn net = {.shape = *shape, .layer_count = 2 * shape->blocks + 2};
    for (size_t i = 0; i < net.layer_count; i++)
        net.layers[i] = (struct dense_layer){.inputs = shape->hidden, .outputs = shape->hidden};
    net.layers[0].inputs = context_inputs(shape->window);
    net.layers[net.layer_count - 1].outputs =
        round_up(MIXTURE_FIELDS * shape->components, WIDEST_VECTOR);
    net.all_layer_count = net.layer_count;
    if (pixelcnn_is_guided(&net)) {
        net.layers[0].inputs += GUIDE_CHANNELS;
        encoder_outline(shape, net.layers + net.layer_count);
        net.all_layer_count += ENCODER_LAYERS;
    }
    return net;
}

PixelCnn pixelcnn_over(const struct pixelcnn_shape *shape, const float *parameters)
{
    PixelCnn net = outline(shape);
    for (struct dense_layer *layer = net.layers; layer < net.layers + net.all_layer_count;
         layer++) {
        layer->weights = parameters;
        layer->bias = layer->weights + layer->inputs * layer->outputs;
        parameters = layer->bias + layer->outputs;
    }
    return net;
}

size_t pixelcnn_parameter_count(const struct pixelcnn_shape *shape)
{
    PixelCnn net = outline(shape);
    size_t count = 0;
    for (size_t i = 0; i < net.all_layer_count; i++)
        count += (net.layers[i].inputs + 1) * net.layers[i].outputs;
    return count;
}

/* Two tensors for each layer. */
struct tensor_list {
    struct tensor tensors[2 * (MAX_LAYERS + ENCODER_LAYERS)];
    char names[2 * (MAX_LAYERS + ENCODER_LAYERS)][32];
};

static void list_tensors(const PixelCnn *net, struct tensor_list *list)
{
    for (size_t i = 0; i < net->all_layer_count; i++) {
        const struct dense_layer *layer = &net->layers[i];
        g_snprintf(list->names[2 * i], sizeof list->names[0], "layers.%zu.weights", i);
        g_snprintf(list->names[2 * i + 1], sizeof list->names[0], "layers.%zu.bias", i);
        list->tensors[2 * i] = (struct tensor){
            list->names[2 * i], "F32", 2, {layer->inputs, layer->outputs}, layer->weights};
        list->tensors[2 * i + 1] =
            (struct tensor){list->names[2 * i + 1], "F32", 1, {layer->outputs}, layer->bias};
    }
}

static bool read_shape(const TensorFile *file, struct pixelcnn_shape *shape, GError **error)
{
    const char *kind = json_string(file->metadata, "kind");
    bool guided = g_str_equal(kind, GUIDED_PIXELCNN_KIND);
    if (!guided && !g_str_equal(kind, PIXELCNN_KIND))
        return FAIL(error, "it is a %s file, where a %s file is needed", kind, PIXELCNN_KIND);
    if (guided &&
        !(weights_file_size(file, "fine_width", 1, MAX_ENCODER_WIDTH, &shape->fine_width, error) &&
          weights_file_size(file, "coarse_width", 1, MAX_ENCODER_WIDTH, &shape->coarse_width,
                            error)))
        return false;
    shape->turns_window = g_strcmp0(json_string(file->metadata, "turns_window"), "true") == 0;
    return weights_file_size(file, "window", 3, MAX_WINDOW, &shape->window, error) &&
           weights_file_size(file, "hidden", 1, MAX_HIDDEN, &shape->hidden, error) &&
           weights_file_size(file, "blocks", 0, MAX_BLOCKS, &shape->blocks, error) &&
           weights_file_size(file, "components", 1, MIXTURE_MAX_COMPONENTS, &shape->components,
                             error) &&
           pixelcnn_shape_check(shape, error);
}

static PixelCnn *load(const char *path, GError **error)
{
    struct origin origin;
    struct pixelcnn_shape shape = {0};
    g_autoptr(TensorFile) file = weights_file_open(path, NULL, &origin, error);
    if (!file || !read_shape(file, &shape, error))
        return NULL;
    PixelCnn net = outline(&shape);
    struct tensor_list list;
    list_tensors(&net, &list);
    for (size_t i = 0; i < net.all_layer_count; i++) {
        struct dense_layer *layer = &net.layers[i];
        layer->weights = weights_file_bind(file, &list.tensors[2 * i], error);
        layer->bias =
            layer->weights ? weights_file_bind(file, &list.tensors[2 * i + 1], error) : NULL;
        if (!layer->bias)
            return NULL;
    }
    net.origin = origin;
    net.file = g_steal_pointer(&file);
    return g_memdup2(&net, sizeof net);
}

PixelCnn *pixelcnn_open(const char *path, GError **error)
{
    PixelCnn *net = load(path, error);
    if (!net)
        g_prefix_error(error, "%s: ", path);
    return net;
}

void pixelcnn_free(PixelCnn *net)
{
    if (net)
        tensor_file_free(net->file);
    g_free(net);
}

bool pixelcnn_write(const char *path, const PixelCnn *net, const struct origin *origin,
                    GError **error)
{
    g_autoptr(cJSON) metadata = weights_metadata_new(
        pixelcnn_is_guided(net) ? GUIDED_PIXELCNN_KIND : PIXELCNN_KIND, origin);
    if (pixelcnn_is_guided(net)) {
        weights_metadata_add_size(metadata, "fine_width", net->shape.fine_width);
        weights_metadata_add_size(metadata, "coarse_width", net->shape.coarse_width);
    }
    if (net->shape.turns_window) {
        cJSON_AddStringToObject(metadata, "turns_window", "true");
        weights_metadata_require_version(metadata, 2);
    }
    weights_metadata_add_size(metadata, "window", net->shape.window);
    weights_metadata_add_size(metadata, "hidden", net->shape.hidden);
    weights_metadata_add_size(metadata, "blocks", net->shape.blocks);
    weights_metadata_add_size(metadata, "components", net->shape.components);
    struct tensor_list list;
    list_tensors(net, &list);
    return weights_file_write(path, metadata, list.tensors, 2 * net->all_layer_count, error);
}

Activations *activations_new(const PixelCnn *net, size_t rows)
{
    Activations *activations = g_new0(Activations, 1);
    for (size_t i = 0; i < net->layer_count; i++)
        activations->layers[i] = floats_new(rows * net->layers[i].outputs);
    return activations;
}

void activations_free(Activations *activations)
{
    for (size_t i = 0; activations && i < MAX_LAYERS; i++)
        g_free(activations->layers[i]);
    g_free(activations);
}

void dense_layer_run(const struct dense_layer *layer, const float *x, size_t rows,
                     const float *residual, bool relu, float *y)
{
    struct dense_job job = {.rows = rows,
                            .inputs = layer->inputs,
                            .outputs = layer->outputs,
                            .x = x,
                            .row_step = layer->inputs,
                            .input_step = 1,
                            .weights = layer->weights,
                            .bias = layer->bias,
                            .residual = residual,
                            .relu = relu};
    job.y = y;
    kernels_active()->dense(&job);
}

void dense_add_gradient(const float *x, size_t inputs, size_t input_step, size_t sample_step,
                        const float *d_y, size_t outputs, size_t samples, float *d_weights)
{
    static const float no_bias[MAX_HIDDEN]; /* no layer is wider */
    struct dense_job job = {.rows = inputs,
                            .inputs = samples,
                            .outputs = outputs,
                            .x = x,
                            .row_step = input_step,
                            .input_step = sample_step,
                            .weights = d_y,
                            .bias = no_bias};
    job.residual = job.y = d_weights;
    kernels_active()->dense(&job);
}

const float *pixelcnn_finish(const PixelCnn *net, const Activations *activations, size_t rows)
{
    float *const *y = activations->layers;
    for (size_t i = 1; i < net->layer_count; i++)
        dense_layer_run(&net->layers[i], y[i - 1], rows,
                        pixelcnn_layer_is_outer(i) ? y[i - 2] : NULL,
                        pixelcnn_layer_is_inner(net, i), y[i]);
    return y[net->layer_count - 1];
}
