/* SPDX-License-Identifier: MIT */
/* Tests the layout of the staging slots in host memory, at the smallest staging size. */
#include <stdlib.h>

#include "collectives/node/staging.h"
#include "tests/unit/coll/cases.h"

enum {
    RANKS_MAX = 17
};

static const struct rdzv_pattern shares = {.send_shares = true}, same_for_all = {0};
static const struct rdzv_coll all_to_all = {.pattern = &shares};
static const struct rdzv_coll all_gather = {.pattern = &same_for_all};

static char memory[RANKS_MAX * RANKS_MAX * RDZV_STAGING_PER_RANK_MIN];
static bool is_taken[sizeof(memory)];

/** A stub communicator with @p locals ranks. Release it with free(comm.staging). */
static struct rdzv_comm node_of(int locals)
{
    static const struct rdzv_backend backend = {.swaps_slots = true};
    size_t size = (size_t)locals * RDZV_STAGING_PER_RANK_MIN;
    struct rdzv_window *staging = calloc(1, sizeof(*staging) + sizeof(struct rdzv_view[RANKS_MAX]));

    ck_assert_ptr_nonnull(staging);
    for (int local = 0; local < locals; local++)
        staging->views[local] = (struct rdzv_view){.base = memory + local * size, .size = size};
    return (struct rdzv_comm){.backend = &backend, .local_size = locals, .staging = staging};
}

/** Mark a staging slot's bytes as used, and require that they were free and in bounds. */
static void mark_used(const struct rdzv_comm *comm, const struct rdzv_coll *call, int from, int to,
                      uint64_t step)
{
    struct rdzv_staging_slot slot = rdzv_staging_slot(comm, call, from, to, step);
    size_t start = (size_t)(slot.base - memory), size = slot.size;

    ck_assert_uint_gt(size, 0);
    ck_assert_uint_le(start + size, (size_t)comm->local_size * comm->staging->views[0].size);
    ck_assert_ptr_null(memchr(is_taken + start, true, size));
    memset(is_taken + start, true, size);
}

START_TEST(no_two_slots_overlap_whatever_their_patterns)
{
    struct rdzv_comm comm = node_of(_i);

    memset(is_taken, false, sizeof(is_taken));
    for (int from = 0; from < _i; from++) {
        for (int turn = 1; turn < _i; turn++)
            mark_used(&comm, &all_to_all, from, (from + turn) % _i, 0);
        mark_used(&comm, &all_gather, from, (from + 1) % _i, 0);
        mark_used(&comm, &all_gather, from, (from + 1) % _i, 1);
    }
    free(comm.staging);
}
END_TEST

START_TEST(a_rank_fills_the_slot_that_it_last_read_whatever_barriers_came_between)
{
    struct rdzv_comm comm = node_of(_i);
    uint64_t step = 0;

    for (uint64_t barriers = 1; barriers <= 4; barriers++) {
        const char *last_read = rdzv_staging_slot(&comm, &all_to_all, _i - 1, 0, step).base;

        rdzv_swap_slots(&comm, &all_to_all);
        step += barriers;
        ck_assert_ptr_eq(rdzv_staging_slot(&comm, &all_to_all, 0, _i - 1, step).base, last_read);
    }
    free(comm.staging);
}
END_TEST

/** Fit local rank 0's slots to @p sends, check that they suffice, and return the rounds needed. */
static size_t fit(int local_size, const struct rdzv_part *sends)
{
    static const struct rdzv_pattern variable_size = {.send_shares = true, .variable_size = true};
    struct rdzv_coll all_to_allv = {.pattern = &variable_size, .sends = sends};
    struct rdzv_comm comm = node_of(local_size);
    struct rdzv_local locals[RANKS_MAX];
    size_t total = 0, end = 0;

    comm.locals = locals;
    for (int local = 0; local < local_size; local++) {
        locals[local].rank = local;
        total += local > 0 ? sends[local].size : 0;
    }

    size_t rounds = rdzv_fit_slots(&comm, &all_to_allv, total);
    for (int local = 1; local < local_size; local++) {
        struct rdzv_staging_slot slot = rdzv_staging_slot(&comm, &all_to_allv, 0, local, 0);

        ck_assert_ptr_eq(slot.base, memory + end);
        ck_assert_uint_ge(slot.size * rounds, sends[local].size);
        end += slot.size;
    }
    ck_assert_uint_le(end, rdzv_area_size(&comm));
    free(comm.staging);
    return rounds;
}

START_TEST(fitted_slots_hold_any_parts)
{
    unsigned seed = (unsigned)_i;
    struct rdzv_part sends[RANKS_MAX] = {0};

    for (int trial = 0; trial < 50; trial++) {
        for (int local = 0; local < _i; local++)
            sends[local].size = (size_t)rand_r(&seed) >> rand_r(&seed) % 32;
        fit(_i, sends);
    }
}
END_TEST

START_TEST(one_large_part_takes_no_more_rounds_than_its_bytes_spread_evenly)
{
    struct rdzv_part even[RANKS_MAX] = {0}, skewed[RANKS_MAX] = {0};

    for (int local = 1; local < _i; local++) {
        even[local].size = 100000;
        skewed[local].size = 1;
        skewed[1].size += even[local].size - 1;
    }
    ck_assert_uint_le(fit(_i, skewed), fit(_i, even));
}
END_TEST

void add_staging_cases(Suite *suite)
{
    TCase *tcase = suite_add_case(suite, "staging");

    tcase_add_loop_test(tcase, no_two_slots_overlap_whatever_their_patterns, 3, RANKS_MAX + 1);
    tcase_add_loop_test(
        tcase, a_rank_fills_the_slot_that_it_last_read_whatever_barriers_came_between, 2, 5);
    tcase_add_loop_test(tcase, fitted_slots_hold_any_parts, 3, RANKS_MAX + 1);
    tcase_add_loop_test(tcase, one_large_part_takes_no_more_rounds_than_its_bytes_spread_evenly, 3,
                        RANKS_MAX + 1);
}
