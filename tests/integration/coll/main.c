/* SPDX-License-Identifier: MIT */
/* The collectives on host memory, through a real daemon. */
#include "tests/integration/coll/host.h"

int main(void)
{
    Suite *suite = suite_create("host collectives");

    add_result_cases(suite);
    add_bad_input_cases(suite);
    add_failure_cases(suite);
    add_blame_cases(suite);
    add_message_cases(suite);
    add_hang_cases(suite);
    add_node_cases(suite);
    add_shared_memory_cases(suite);
    add_deadline_cases(suite);
    add_fabric_cases(suite);
#ifdef HAVE_LIBFABRIC
    add_provider_cases(suite);
    add_network_cases(suite);
    add_reset_cases(suite);
#endif
    return suite_run(suite);
}
