/* The attacks' own functions, for the table in attack.c. */
#pragma once

#include "defense/attack/attack.h"

forger forge_bim, forge_pgd, forge_bpda, forge_cw, forge_ddn, forge_adaptive, forge_square;

static inline struct forgery forgery_start(const struct budget *budget)
{
    return (struct forgery){.steps_to_break = budget->steps * budget->restarts};
}

static inline void forgery_note(struct forgery *forgery, struct reading reading, size_t steps)
{
    if (reading.fooled)
        forgery->steps_to_break = MIN(forgery->steps_to_break, steps);
}

static inline void forgery_keep(struct forgery *forgery, const Image *image)
{
    g_free(forgery->image);
    forgery->image = image_copy(image);
}
