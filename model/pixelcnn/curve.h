/* An order in which to visit the pixels of a square tile. A position is y * side + x. */
#pragma once

#include <glib.h>
#include <stdint.h>

enum scan_order {
    ORDER_HILBERT,
    ORDER_RASTER
};

typedef struct curve {
    size_t side;         /* a power of two */
    uint32_t *positions; /* by step */
    uint32_t *steps;     /* by position */
} Curve;

/* The Hilbert curve starts at the top left corner and ends at the top right. */
Curve *curve_new(enum scan_order order, size_t side);
void curve_free(Curve *curve);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Curve, curve_free)
