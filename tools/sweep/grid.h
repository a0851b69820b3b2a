/* The settings that a sweep tries on one layer at a time, from the lists that the user gave. */
#pragma once

#include "defense/patch_replacement.h"
#include "model/training/codebook_fit.h"

typedef struct grid {
    char *layers, *patches, *depths, *codewords, *strides, *strategies; /* NULL for the default */
    /* Set by grid_open. */
    GArray *plans;    /* of struct codebook_plan, settled, and without images */
    GArray *settings; /* of struct replacement_settings */
} Grid;

/* A depth that does not divide a layer's channels is left out for that layer. */
bool grid_open(Grid *grid, const Classifier *classifier, GError **error);
void grid_clear(Grid *grid);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Grid, grid_clear)
