#pragma once

#include <glib.h>

/* Milliseconds on a clock that never steps back. */
static inline double clock_ms(void)
{
    return (double)g_get_monotonic_time() / 1000;
}
