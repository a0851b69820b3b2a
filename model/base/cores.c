#include "model/base/cores.h"

#include "model/base/memory.h"

#include <omp.h>
#include <stdbool.h>

static char *read_in(const char *folder, const char *name)
{
    g_autofree char *path = g_build_filename(folder, name, NULL);
    char *text = NULL;
    return g_file_get_contents(path, &text, NULL, NULL) ? text : g_strdup("");
}

/* Version 2 has "QUOTA PERIOD" in one file, and version 1 a file for each. No quota is "max" in the
 * one and -1 in the other. */
static size_t quota_of_group(const char *folder, bool unified)
{
    g_autofree char *first = read_in(folder, unified ? "cpu.max" : "cpu.cfs_quota_us");
    g_autofree char *second = unified ? NULL : read_in(folder, "cpu.cfs_period_us");
    char *rest = NULL;
    gint64 quota = g_ascii_strtoll(first, &rest, 10);
    gint64 period = g_ascii_strtoll(unified ? rest : second, NULL, 10);
    return quota > 0 && period > 0 ? divide_up(quota, period) : SIZE_MAX;
}

size_t cores_in_quota(const char *root)
{
    size_t least = SIZE_MAX;
    g_autofree char *text = read_in(root, "proc/self/cgroup");
    g_auto(GStrv) lines = g_strsplit(text, "\n", -1);
    for (char **line = lines; *line; line++) {
        g_auto(GStrv) fields = g_strsplit(*line, ":", 3); /* number, controllers, group */
        if (g_strv_length(fields) < 3 ||
            !g_regex_match_simple("^$|(^|,)cpu(,|$)", fields[1], G_REGEX_RAW, 0))
            continue;
        bool unified = !*fields[1];
        /* Every ancestor's quota binds too. */
        for (char *end = strchr(fields[2], '\0'); end; end = strrchr(fields[2], '/')) {
            *end = '\0';
            g_autofree char *folder = g_build_filename(
                root, unified ? "sys/fs/cgroup" : "sys/fs/cgroup/cpu", fields[2], NULL);
            size_t quota = quota_of_group(folder, unified);
            least = MIN(least, quota);
        }
    }
    return least;
}

size_t cores_available(void)
{
    size_t quota = cores_in_quota("/");
    return MIN(quota, (size_t)omp_get_num_procs());
}
