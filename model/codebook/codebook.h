/* The codewords of one layer: its channels are cut into slices, and each slice has its own. */
#pragma once

#include "model/files/weights_file.h"
#include "model/kernels/kernels.h"

#define CODEBOOK_KIND "codebook"
#define IMAGE_LAYER "image"

enum {
    MAX_PATCH_SIDE = 9,
    MAX_CODEWORDS = 1 << 22,
    MAX_SLICES = 1 << 14,
};

/* A codeword is [depth][patch][patch]. On the image, its values are whole levels. */
struct codebook_shape {
    const char *layer; /* IMAGE_LAYER, or one of the classifier's */
    size_t slices, depth, patch, codewords;
    bool is_tree; /* searched approximately, and not exactly */
};

static inline size_t codeword_values(const struct codebook_shape *shape)
{
    return shape->depth * shape->patch * shape->patch;
}

static inline bool codebook_is_for_image(const struct codebook_shape *shape)
{
    return g_str_equal(shape->layer, IMAGE_LAYER);
}

bool codebook_shape_check(const struct codebook_shape *shape, GError **error);

typedef struct codebook {
    TensorFile *file;
    struct origin origin;
    struct codebook_shape shape;
    /* One of these is NULL, and the other has each slice. Their arrays lie in the file's mapping.
     */
    struct search_index *slices;
    struct word_tree *trees;
} Codebook;

Codebook *codebook_open(const char *path, GError **error);
void codebook_free(Codebook *codebook);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Codebook, codebook_free)

bool codebook_write(const char *path, const struct codebook_shape *shape,
                    const struct search_index *slices, const struct origin *origin, GError **error);
bool codebook_write_trees(const char *path, const struct codebook_shape *shape,
                          const struct word_tree *trees, const struct origin *origin,
                          GError **error);
