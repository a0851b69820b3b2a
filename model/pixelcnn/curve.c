#include "model/pixelcnn/curve.h"

/* Each base-4 digit of the step, from the lowest, places the curve so far in one quadrant of a
 * square twice as wide: top left (transposed), bottom left, bottom right, top right (transposed
 * about the other diagonal). */
static size_t hilbert_position(size_t step, size_t side)
{
    size_t x = 0;
    size_t y = 0;
    for (size_t half = 1; half < side; half *= 2, step /= 4) {
        const size_t placed[4][2] = {
            {y, x}, {x, y + half}, {x + half, y + half}, {2 * half - 1 - y, half - 1 - x}};
        x = placed[step % 4][0];
        y = placed[step % 4][1];
    }
    return y * side + x;
}

Curve *curve_new(enum scan_order order, size_t side)
{
    g_assert(side > 0 && (side & (side - 1)) == 0);
    size_t area = side * side;
    Curve *curve = g_new(Curve, 1);
    *curve = (Curve){side, g_new(uint32_t, area), g_new(uint32_t, area)};
    for (size_t step = 0; step < area; step++) {
        size_t position = order == ORDER_HILBERT ? hilbert_position(step, side) : step;
        curve->positions[step] = (uint32_t)position;
        curve->steps[position] = (uint32_t)step;
    }
    return curve;
}

void curve_free(Curve *curve)
{
    if (!curve)
        return;
    g_free(curve->positions);
    g_free(curve->steps);
    g_free(curve);
}
