/* SPDX-License-Identifier: MIT */
/* CUDA memory on nodes with different numbers of ranks, which are not numbered node by node. */
#include "tests/gpu/cases/hosts.h"

#include "tests/gpu/cases/batch.h"
#include "tests/gpu/cuda/gpu.h"

static void mix_transports(struct rank *self)
{
    static const enum operation pairwise[] = {ALL_TO_ALL, ALL_TO_ALLV, PERMUTE, SENDRECV};
    struct batch batch;

    expect(rdzv_group_node_count(self->world) == 3);
    expect(rdzv_group_local_size(self->world) == (self->rank == 2 ? 1 : 2));

    batch_open(&batch, self, 1 << 20);
    for (size_t i = 0; i < 2 * ARRAY_SIZE(pairwise); i++) {
        batch_add(&batch, (struct trial){.operation = pairwise[i / 2],
                                         .count = 12345,
                                         .windows = i % 2 ? ~0U : 0});
        batch_flush(&batch);
        expect(rdzv_comm_last_transport(self->comm) == RDZV_TRANSPORT_MEMCPY);
    }
    batch_add(&batch, (struct trial){.operation = ALL_GATHER, .count = 12345});
    batch_close(&batch);
    expect(rdzv_comm_last_transport(self->comm) == RDZV_TRANSPORT_NCCL);
    run_mixed_trials(self, 30);
}

START_TEST(an_all_to_all_on_three_uneven_hosts_copies_within_each_and_uses_nccl_between)
{
    hosts_run("01210", mix_transports, (struct settings){.transport = RDZV_TRANSPORT_MEMCPY}, NULL);
}
END_TEST

void add_host_cases(Suite *suite)
{
    if (gpu.can_steer)
        tcase_add_test(
            suite_add_case(suite, "hosts"),
            an_all_to_all_on_three_uneven_hosts_copies_within_each_and_uses_nccl_between);
}
