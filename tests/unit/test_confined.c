#include "tests/unit/unit.h"

#include "model/base/confined.h"

#include <sys/mman.h>

static void try_sizes(const Confined *parent, G_GNUC_UNUSED void *context)
{
    confined_allow(64 << 20, 1);
    for (size_t size = 16 << 20; size <= 256 << 20; size *= 16) {
        bool got = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) !=
                   MAP_FAILED;
        confined_send(parent, &got, sizeof got);
    }
    for (volatile bool looping = true; looping;)
        continue;
}

START_TEST(a_child_is_held_to_its_memory_and_its_time)
{
    g_auto(Confined) child = {0};
    ck_assert(confined_start(&child, try_sizes, NULL));
    bool got[2];
    ck_assert(confined_receive(&child, got, sizeof got));
    ck_assert(got[0] && !got[1]);
    ck_assert(!confined_receive(&child, got, 1));
}
END_TEST

void add_confined_tests(TCase *tests)
{
    tcase_add_test(tests, a_child_is_held_to_its_memory_and_its_time);
}
