#include "tests/unit/unit.h"

#include "model/kernels/kernels.h"

#include <stdio.h>
#include <stdlib.h>

int main(void)
{
    static const struct {
        const char *name;
        void (*add)(TCase *tests);
    } groups[] = {
        {"backward", add_backward_tests},
        {"confined", add_confined_tests},
        {"curve", add_curve_tests},
        {"image", add_image_tests},
        {"kernels", add_kernel_tests},
        {"kmeans", add_kmeans_tests},
        {"convolutions", add_convolution_tests},
        {"upload", add_upload_tests},
        {"vote", add_vote_tests},
        {"weights_file", add_weights_file_tests},
        {"workers", add_worker_tests},
        {"limits", add_limit_tests},
        {"folded", add_folded_tests},
    };
    Suite *suite = suite_create("purifyd");
    for (size_t i = 0; i < G_N_ELEMENTS(groups); i++) {
        TCase *tests = tcase_create(groups[i].name);
        groups[i].add(tests);
        suite_add_tcase(suite, tests);
    }
    printf("Kernel variants on this CPU:");
    for (const struct kernels *const *variant = kernels_supported(); *variant; variant++)
        printf(" %s", (*variant)->name);
    printf("\n");

    SRunner *runner = srunner_create(suite);
    srunner_set_fork_status(runner, CK_NOFORK); /* OpenMP and the leak checker dislike forks */
    srunner_run_all(runner, CK_ENV);
    int failed = srunner_ntests_failed(runner);
    srunner_free(runner);
    return failed ? EXIT_FAILURE : EXIT_SUCCESS;
}
