/* SPDX-License-Identifier: MIT */
/* The collectives on CUDA memory, against the driver and the NCCL that the loader finds. */
#include <stdio.h>

#include "tests/gpu/cuda/gpu.h"

enum {
    EXIT_SKIPPED = 77
};

int main(void)
{
    /* A rank loads the driver itself, once its variables are set. */
    if (rank_is_this_process())
        return suite_run(suite_create("rank"));
    if (!gpu_load()) {
        printf("There is no GPU.\n");
        return EXIT_SKIPPED;
    }

    Suite *suite = suite_create(gpu.is_double ? "CUDA collectives on the test double"
                                              : "CUDA collectives on a real GPU");
    add_result_cases(suite);
    add_bad_input_cases(suite);
    add_failure_cases(suite);
    add_routing_cases(suite);
    add_stream_cases(suite);
    add_submission_cases(suite);
    add_release_cases(suite);
    add_cleanup_cases(suite);
    add_nccl_cases(suite);
    add_host_cases(suite);
    return suite_run(suite);
}
