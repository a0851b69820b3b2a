#include "tests/unit/unit.h"

#include "daemon/rate_limit.h"
#include "model/base/cores.h"

#include <glib/gstdio.h>

START_TEST(a_bucket_admits_its_burst_and_its_rate_and_no_more)
{
    g_autoptr(GRand) random = seeded(_i);
    g_autoptr(RateLimits) limits = rate_limits_new();
    size_t per_minute = pick(random, 12, 600);
    size_t admitted = 0;
    double now = 0;
    while (now < 120000) {
        double wait = rate_limits_take(limits, NULL, per_minute, now);
        admitted += wait == 0;
        if (wait > 0 && g_rand_boolean(random)) { /* the wait that it names is enough */
            now += 1000 * wait + 1e-3;
            ck_assert_double_eq(rate_limits_take(limits, NULL, per_minute, now), 0);
            admitted++;
        }
        now += g_rand_double_range(random, 0, 20);
    }
    ck_assert_double_eq_tol((double)admitted, (double)per_minute * (now + 10000) / 60000, 1.5);
}
END_TEST

static const struct {
    size_t cores;
    const char *files[4][2];
} groups[] = {
    {SIZE_MAX, {{"proc/self/cgroup", "0::/a\n"}, {"sys/fs/cgroup/a/cpu.max", "max 100000\n"}}},
    {2, {{"proc/self/cgroup", "0::/\n"}, {"sys/fs/cgroup/cpu.max", "150000 100000\n"}}},
    {1,
     {{"proc/self/cgroup", "0::/a/b:c\n"},
      {"sys/fs/cgroup/a/b:c/cpu.max", "800000 100000\n"},
      {"sys/fs/cgroup/a/cpu.max", "5000 100000\n"}}},
    {3,
     {{"proc/self/cgroup", "5:cpuset:/\n4:cpu,cpuacct:/docker/outside\n"},
      {"sys/fs/cgroup/cpu/cpu.cfs_quota_us", "300000\n"},
      {"sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000\n"}}},
    {SIZE_MAX,
     {{"proc/self/cgroup", "4:cpu:/\n"},
      {"sys/fs/cgroup/cpu/cpu.cfs_quota_us", "-1\n"},
      {"sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000\n"}}},
};

START_TEST(the_tightest_quota_among_a_groups_ancestors_counts)
{
    g_autofree char *root = g_dir_make_tmp(NULL, NULL);
    g_autoptr(GPtrArray) paths = g_ptr_array_new_with_free_func(g_free);
    for (const char *const(*file)[2] = groups[_i].files; (*file)[0]; file++) {
        char *path = g_build_filename(root, (*file)[0], NULL);
        g_autofree char *folder = g_path_get_dirname(path);
        g_mkdir_with_parents(folder, 0700);
        ck_assert(g_file_set_contents(path, (*file)[1], -1, NULL));
        g_ptr_array_add(paths, path);
    }
    ck_assert_uint_eq(cores_in_quota(root), groups[_i].cores);
    for (size_t i = 0; i < paths->len; i++)
        for (char *path = paths->pdata[i]; strlen(path) >= strlen(root); *strrchr(path, '/') = '\0')
            g_remove(path);
}
END_TEST

void add_limit_tests(TCase *tests)
{
    tcase_add_loop_test(tests, a_bucket_admits_its_burst_and_its_rate_and_no_more, 0, 10);
    tcase_add_loop_test(tests, the_tightest_quota_among_a_groups_ancestors_counts, 0,
                        G_N_ELEMENTS(groups));
}
