#include "model/kernels/kernels.h"

#include <glib.h>
#include <pthread.h>

extern const struct kernels kernels_avx512, kernels_avx2, kernels_baseline;

static const struct kernels *supported[5];
static const struct kernels *active;
static pthread_once_t chosen = PTHREAD_ONCE_INIT;

static void choose(void)
{
    size_t count = 0;
#ifdef __x86_64__
    if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
        __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vl") &&
        __builtin_cpu_supports("avx512vnni"))
        supported[count++] = &kernels_avx512;
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"))
        supported[count++] = &kernels_avx2;
#endif
    supported[count++] = &kernels_baseline;
    supported[count++] = &kernels_portable;

    const char *wanted = g_getenv("PURIFYD_KERNELS");
    active = supported[0];
    for (size_t i = 0; i < count; i++)
        if (g_strcmp0(wanted, supported[i]->name) == 0)
            active = supported[i];
    if (wanted && *wanted && !g_str_equal(wanted, active->name))
        g_printerr("PURIFYD_KERNELS names no kernels that this CPU can run; using %s\n",
                   active->name);
}

const struct kernels *const *kernels_supported(void)
{
    pthread_once(&chosen, choose);
    return supported;
}

const struct kernels *kernels_active(void)
{
    pthread_once(&chosen, choose);
    return active;
}

bool kernels_are_wide(void)
{
    return g_str_has_prefix(kernels_active()->name, "avx");
}
