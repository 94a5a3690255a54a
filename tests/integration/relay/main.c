/* SPDX-License-Identifier: MIT */
/* The test program of rdzv-relay. test_torch_protocol runs its own cases through a relay too. */
#include "tests/integration/relay/node.h"

int main(void)
{
    Suite *suite = suite_create("relay");

    add_traffic_tests(suite);
    add_batching_tests(suite);
    add_relay_connecting_tests(suite);
    add_bad_rank_tests(suite);
    add_bad_relay_tests(suite);
    add_relay_loss_tests(suite);
    add_exactly_once_tests(suite);
    add_outage_tests(suite);
    add_relay_run_tests(suite);
    add_control_tests(suite);
    add_peer_tests(suite);
    return suite_run(suite);
}
