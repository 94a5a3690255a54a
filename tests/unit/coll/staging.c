/* SPDX-License-Identifier: MIT */
/* The layout of host staging memory, at its smallest size. */
#include <stdlib.h>

#include "collectives/node/staging.h"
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
    struct rdzv_lane lane = rdzv_lane(comm, call, from, to, step);
    size_t start = (size_t)(lane.base - memory), size = lane.size;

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
        const char *last_read = rdzv_lane(&comm, &all_to_all, _i - 1, 0, step).base;

        rdzv_swap_lanes(&comm, &all_to_all);
        step += meetings;
        ck_assert_ptr_eq(rdzv_lane(&comm, &all_to_all, 0, _i - 1, step).base, last_read);
    }
    free(comm.staging);
}
END_TEST

/** Fit peer 0's lanes to @p sends, see that they hold them, and return the number of rounds. */
static size_t fit(int peer_count, const struct rdzv_part *sends)
{
    static const struct rdzv_pattern listed = {.send_shares = true, .listed = true};
    struct rdzv_call all_to_allv = {.pattern = &listed, .sends = sends};
    struct rdzv_comm comm = node_of(peer_count);
    struct rdzv_peer peers[PEERS_MAX];
    size_t total = 0, end = 0;

    comm.peers = peers;
    for (int peer = 0; peer < peer_count; peer++) {
        peers[peer].rank = peer;
        total += peer > 0 ? sends[peer].size : 0;
    }

    size_t rounds = rdzv_fit_lanes(&comm, &all_to_allv, total);
    for (int peer = 1; peer < peer_count; peer++) {
        struct rdzv_lane lane = rdzv_lane(&comm, &all_to_allv, 0, peer, 0);

        ck_assert_ptr_eq(lane.base, memory + end);
        ck_assert_uint_ge(lane.size * rounds, sends[peer].size);
        end += lane.size;
    }
    ck_assert_uint_le(end, rdzv_area_size(&comm));
    free(comm.staging);
    return rounds;
}

START_TEST(fitted_lanes_hold_any_parts)
{
    unsigned seed = (unsigned)_i;
    struct rdzv_part sends[PEERS_MAX] = {0};

    for (int trial = 0; trial < 50; trial++) {
        for (int peer = 0; peer < _i; peer++)
            sends[peer].size = (size_t)rand_r(&seed) >> rand_r(&seed) % 32;
        fit(_i, sends);
    }
}
END_TEST

START_TEST(one_large_part_takes_no_more_rounds_than_its_bytes_spread_evenly)
{
    struct rdzv_part even[PEERS_MAX] = {0}, skewed[PEERS_MAX] = {0};

    for (int peer = 1; peer < _i; peer++) {
        even[peer].size = 100000;
        skewed[peer].size = 1;
        skewed[1].size += even[peer].size - 1;
    }
    ck_assert_uint_le(fit(_i, skewed), fit(_i, even));
}
END_TEST

void add_lane_cases(Suite *suite)
{
    TCase *tcase = suite_add_case(suite, "lanes");

    tcase_add_loop_test(tcase, no_two_lanes_overlap_whatever_their_patterns, 3, PEERS_MAX + 1);
    tcase_add_loop_test(
        tcase, a_peer_fills_the_lane_that_it_last_read_whatever_meetings_came_between, 2, 5);
    tcase_add_loop_test(tcase, fitted_lanes_hold_any_parts, 3, PEERS_MAX + 1);
    tcase_add_loop_test(tcase, one_large_part_takes_no_more_rounds_than_its_bytes_spread_evenly, 3,
                        PEERS_MAX + 1);
}
