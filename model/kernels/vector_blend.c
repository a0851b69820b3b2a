#include "model/kernels/vector.h"

/* Rows are contiguous and of a fixed length, which is all that the compiler needs to vectorise. */
void OF_VARIANT(blend_rows)(uint8_t *out, const uint8_t *rows, const int32_t *weights, size_t taps)
{
    int32_t sums[BLEND_ROW_BYTES];
    for (size_t i = 0; i < BLEND_ROW_BYTES; i++)
        sums[i] = 1 << (BLEND_WEIGHT_BITS - 1);
    for (size_t tap = 0; tap < taps; tap++, rows += BLEND_ROW_BYTES)
        for (size_t i = 0; i < BLEND_ROW_BYTES; i++)
            sums[i] += weights[tap] * rows[i];
    for (size_t i = 0; i < BLEND_ROW_BYTES; i++)
        out[i] = (uint8_t)CLAMP(sums[i] >> BLEND_WEIGHT_BITS, 0, 255);
}
