/* The PixelCNN: a locally masked first layer (context.h), residual 1x1 layers, and a logistic
 * mixture (kernels/mixture.h).
 *
 *   stream = first(inputs);  for each block: stream += outer(relu(inner(stream)));  head(stream)
 *
 * Only the first layer looks at neighbours. So a step costs the same whatever came before, any
 * scan order works, and purifying a whole image costs one forward pass.
 *
 * A guided PixelCNN also has an encoder (encoder.h). The guide that it makes of the whole image
 * gives each pixel its anchor, and GUIDE_CHANNELS more inputs after those of the window. */
#pragma once

#include "model/files/weights_file.h"

#define PIXELCNN_KIND "pixelcnn"
#define GUIDED_PIXELCNN_KIND "guided-pixelcnn"

enum {
    MAX_HIDDEN = 1024,
    MAX_BLOCKS = 16,
    MAX_LAYERS = 2 * MAX_BLOCKS + 2,
    TRAINING_TILE = 32,
    ENCODER_LAYERS = 12,
    MAX_ENCODER_WIDTH = MAX_HIDDEN / 4,
};

struct pixelcnn_shape {
    size_t window, hidden, blocks, components;
    size_t fine_width, coarse_width; /* the encoder's, at full and at quarter size; 0 for none */
    bool turns_window;               /* see context.h */
};

bool pixelcnn_shape_check(const struct pixelcnn_shape *shape, GError **error);

struct dense_layer {
    size_t inputs, outputs;
    const float *weights; /* [inputs][outputs] */
    const float *bias;    /* [outputs] */
};

/* x is [rows][inputs]; y, and `residual` unless it is NULL, are [rows][outputs]. */
void dense_layer_run(const struct dense_layer *layer, const float *x, size_t rows,
                     const float *residual, bool relu, float *y);

/* d_weights[inputs][outputs] gains the sum, over samples s, of x[i * input_step + s * sample_step]
 * times d_y[s][o]. */
void dense_add_gradient(const float *x, size_t inputs, size_t input_step, size_t sample_step,
                        const float *d_y, size_t outputs, size_t samples, float *d_weights);

/* Layer 0 is the first; block b has the inner layer 2b + 1 and the outer 2b + 2; the last is the
 * head, whose outputs are padded to a whole vector. The encoder's convolutions follow, with a
 * window's rows, columns and channels as their inputs. */
typedef struct pixelcnn {
    TensorFile *file; /* holds the weights, unless they are a trainer's */
    struct origin origin;
    struct pixelcnn_shape shape;
    size_t layer_count, all_layer_count;
    struct dense_layer layers[MAX_LAYERS + ENCODER_LAYERS];
} PixelCnn;

static inline bool pixelcnn_is_guided(const PixelCnn *net)
{
    return net->shape.fine_width > 0;
}

static inline const struct dense_layer *pixelcnn_head(const PixelCnn *net)
{
    return &net->layers[net->layer_count - 1];
}

static inline bool pixelcnn_layer_is_inner(const PixelCnn *net, size_t layer)
{
    return layer % 2 == 1 && layer + 1 < net->layer_count;
}

static inline bool pixelcnn_layer_is_outer(size_t layer)
{
    return layer % 2 == 0 && layer > 0;
}

/* A network whose parameters lie in the caller's block: each layer's weights, then its bias. */
PixelCnn pixelcnn_over(const struct pixelcnn_shape *shape, const float *parameters);
size_t pixelcnn_parameter_count(const struct pixelcnn_shape *shape);

PixelCnn *pixelcnn_open(const char *path, GError **error);
void pixelcnn_free(PixelCnn *net);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(PixelCnn, pixelcnn_free)

bool pixelcnn_write(const char *path, const PixelCnn *net, const struct origin *origin,
                    GError **error);

/* Every layer's result for up to `rows` pixels, as [layer][rows][outputs]. */
typedef struct activations {
    float *layers[MAX_LAYERS];
} Activations;

Activations *activations_new(const PixelCnn *net, size_t rows);
void activations_free(Activations *activations);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Activations, activations_free)

/* Given layer 0's result, computes the rest and returns the head's. */
const float *pixelcnn_finish(const PixelCnn *net, const Activations *activations, size_t rows);
