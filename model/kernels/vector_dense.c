/* A small matrix product that reads its weights where they lie: unlike a BLAS call, it packs
 * nothing, and it can leave out the rows that a mask hides. */
#include "model/kernels/vector.h"

#include "model/base/memory.h"

enum {
    BLOCK_ROWS = 6,
    BLOCK_VECTORS = VECTOR_REGISTERS / 8, /* the sums then fill three quarters of the registers */
    LONE_ROW_VECTORS = 8,                 /* with fewer, a lone row would wait on its own sums */
};

INLINE void add_input(const float *x, size_t row_step, const float *weights, size_t rows,
                      size_t vectors, vec sums[BLOCK_ROWS][LONE_ROW_VECTORS])
{
    UNROLLED_FOR (size_t r = 0; r < rows; r++) {
        UNROLLED_FOR (size_t v = 0; v < vectors; v++)
            sums[r][v] += x[r * row_step] * vec_load(weights + v * LANES);
    }
}

/* `rows` and `vectors` are constants wherever this is inlined. */
INLINE void block(const struct dense_job *job, size_t row, size_t column, size_t rows,
                  size_t vectors)
{
    const size_t outputs = job->outputs;
    const size_t corner = row * outputs + column;
    vec sums[BLOCK_ROWS][LONE_ROW_VECTORS];
    UNROLLED_FOR (size_t r = 0; r < rows; r++) {
        UNROLLED_FOR (size_t v = 0; v < vectors; v++) {
            sums[r][v] = vec_load(job->bias + column + v * LANES);
            if (job->residual)
                sums[r][v] += vec_load(job->residual + corner + r * outputs + v * LANES);
        }
    }

    /* Each way of finding the operands has its own loop, with no test in it. */
    const float *x = job->x + row * job->row_step;
    const float *weights = job->weights + column;
    if (job->weight_rows)
        for (size_t i = 0; i < job->inputs; i++, x += job->input_step)
            add_input(x, job->row_step, weights + job->weight_rows[i] * outputs, rows, vectors,
                      sums);
    else
        for (size_t i = 0; i < job->inputs; i++, x += job->input_step)
            add_input(x, job->row_step, weights + i * outputs, rows, vectors, sums);

    float *y = job->y + corner;
    const vec floor = vec_all(job->relu ? 0 : -FLT_MAX);
    UNROLLED_FOR (size_t r = 0; r < rows; r++) {
        UNROLLED_FOR (size_t v = 0; v < vectors; v++)
            vec_store(y + r * outputs + v * LANES, vec_max(floor, sums[r][v]));
    }
}

INLINE void columns(const struct dense_job *job, size_t column, size_t vectors)
{
    /* Blocks are of nearly equal height, since a short last one would wait on its own sums. */
    size_t row = 0;
    for (size_t blocks = divide_up(job->rows, BLOCK_ROWS); blocks > 0; blocks--) {
        size_t height = divide_up(job->rows - row, blocks);
        UNROLLED_FOR (size_t constant = 1; constant <= BLOCK_ROWS; constant++) {
            if (height == constant)
                block(job, row, column, constant, vectors);
        }
        row += height;
    }
}

void OF_VARIANT(dense)(const struct dense_job *job)
{
    size_t column = 0;
    for (; job->rows == 1 && column + (size_t)LONE_ROW_VECTORS * LANES <= job->outputs;
         column += (size_t)LONE_ROW_VECTORS * LANES)
        block(job, 0, column, 1, LONE_ROW_VECTORS);
    for (; column < job->outputs; column += (size_t)BLOCK_VECTORS * LANES) {
        size_t vectors = MIN((job->outputs - column) / LANES, BLOCK_VECTORS);
        UNROLLED_FOR (size_t constant = 1; constant <= BLOCK_VECTORS; constant++) {
            if (vectors == constant)
                columns(job, column, constant);
        }
    }
}
