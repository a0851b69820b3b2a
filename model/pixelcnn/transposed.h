/* The PixelCNN's layers turned round, to carry derivatives from the head back to the inputs. */
#pragma once

#include "model/pixelcnn/pixelcnn.h"

typedef struct transposed {
    const PixelCnn *net;
    /* Layer i maps the derivative of result i to that of its inputs, padded to a whole vector. */
    struct dense_layer layers[MAX_LAYERS];
} Transposed;

/* Copies the weights as they are now. */
Transposed *transposed_new(const PixelCnn *net);
void transposed_free(Transposed *transposed);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Transposed, transposed_free)

/* Given the head's derivative in `deltas`, fills in that of every other layer, before its ReLU. If
 * `d_inputs` is not NULL, it receives [rows][layers[0].outputs]. */
void transposed_run(const Transposed *transposed, const Activations *activations,
                    const Activations *deltas, size_t rows, float *d_inputs);
