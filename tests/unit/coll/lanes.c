/* SPDX-License-Identifier: MIT */
/* The layout of host staging memory, at its smallest size. */
#include <stdlib.h>

#include "collectives/staging.h"
#include "tests/unit/coll/cases.h"

enum {
    PEERS_MAX = 17
};

static const struct rdzv_pattern shares = {.send_shares = true}, same_for_all = {0};
static const struct rdzv_call all_to_all = {.pattern = &shares};
static const struct rdzv_call all_gather = {.pattern = &same_for_all};

static char memory[PEERS_MAX * PEERS_MAX * RDZV_STAGING_PER_PEER_MIN];
static bool is_taken[sizeof(memory)];

/** Release it with free(comm.staging). */
static struct rdzv_comm node_of(int peers)
{
    static const struct rdzv_backend backend = {.trades_lanes = true};
    size_t size = (size_t)peers * RDZV_STAGING_PER_PEER_MIN;
    struct rdzv_window *staging = calloc(1, sizeof(*staging) + sizeof(struct rdzv_view[PEERS_MAX]));

    ck_assert_ptr_nonnull(staging);
    for (int peer = 0; peer < peers; peer++)
        staging->views[peer] = (struct rdzv_view){.base = memory + peer * size, .size = size};
    return (struct rdzv_comm){.backend = &backend, .peer_count = peers, .staging = staging};
}

static void take(const struct rdzv_comm *comm, const struct rdzv_call *call, int from, int to,
                 uint64_t step)
{
    size_t start = (size_t)(rdzv_lane(comm, call, from, to, step) - memory);
    size_t size = rdzv_lane_size(comm, call);

    ck_assert_uint_gt(size, 0);
    ck_assert_uint_le(start + size, (size_t)comm->peer_count * comm->staging->views[0].size);
    ck_assert_ptr_null(memchr(is_taken + start, true, size));
    memset(is_taken + start, true, size);
}

START_TEST(no_two_lanes_overlap_whatever_their_patterns)
{
    struct rdzv_comm comm = node_of(_i);

    memset(is_taken, false, sizeof(is_taken));
    for (int from = 0; from < _i; from++) {
        for (int turn = 1; turn < _i; turn++)
            take(&comm, &all_to_all, from, (from + turn) % _i, 0);
        take(&comm, &all_gather, from, (from + 1) % _i, 0);
        take(&comm, &all_gather, from, (from + 1) % _i, 1);
    }
    free(comm.staging);
}
END_TEST

START_TEST(a_peer_fills_the_lane_that_it_last_read_whatever_meetings_came_between)
{
    struct rdzv_comm comm = node_of(_i);
    uint64_t step = 0;

    for (uint64_t meetings = 1; meetings <= 4; meetings++) {
        const char *last_read = rdzv_lane(&comm, &all_to_all, _i - 1, 0, step);

        rdzv_swap_lanes(&comm, &all_to_all);
        step += meetings;
        ck_assert_ptr_eq(rdzv_lane(&comm, &all_to_all, 0, _i - 1, step), last_read);
    }
    free(comm.staging);
}
END_TEST

void add_lane_cases(Suite *suite)
{
    TCase *tcase = suite_add_case(suite, "lanes");

    tcase_add_loop_test(tcase, no_two_lanes_overlap_whatever_their_patterns, 3, PEERS_MAX + 1);
    tcase_add_loop_test(
        tcase, a_peer_fills_the_lane_that_it_last_read_whatever_meetings_came_between, 2, 5);
}
