/* SPDX-License-Identifier: MIT */
/* Tests the hash, table, heap, timers and fair queue, each against a simpler reference. */
#include <openssl/core_names.h>
#include <openssl/evp.h>

#include "daemon/base/heap.h"
#include "daemon/net/fair_queue.h"
#include "tests/lib/random.h"
#include "tests/sim/sim.h"

static uint64_t openssl_siphash(const uint8_t key[16], const uint8_t *bytes, size_t size)
{
    const OSSL_PARAM parameters[] = {
        OSSL_PARAM_construct_size_t(OSSL_MAC_PARAM_SIZE, &(size_t){8}),
        OSSL_PARAM_construct_uint(OSSL_MAC_PARAM_C_ROUNDS, &(unsigned){1}),
        OSSL_PARAM_construct_uint(OSSL_MAC_PARAM_D_ROUNDS, &(unsigned){3}),
        OSSL_PARAM_construct_end(),
    };
    uint8_t hash[8];

    ck_assert_ptr_nonnull(EVP_Q_mac(NULL, "SIPHASH", NULL, NULL, parameters, key, 16, bytes, size,
                                    hash, sizeof(hash), NULL));
    return rdzv_load_u64(hash);
}

START_TEST(siphash_agrees_with_openssl)
{
    uint64_t random = random_seed();
    uint8_t key[16];
    uint8_t bytes[300];

    for (size_t size = 0; size <= sizeof(bytes); size++) {
        random_fill(&random, key, sizeof(key));
        random_fill(&random, bytes, size);

        const struct siphash_key ours = {{rdzv_load_u64(key), rdzv_load_u64(key + 8)}};
        ck_assert_uint_eq(siphash(&ours, rdzv_mem(bytes, size)), openssl_siphash(key, bytes, size));
    }
}
END_TEST

static bool holds(struct table *table, const struct table_link *wanted)
{
    struct table_link *link;

    TABLE_FOREACH_MATCH (link, table, wanted->hash) {
        if (link == wanted)
            return true;
    }
    return false;
}

START_TEST(the_table_finds_and_walks_exactly_what_it_holds)
{
    enum {
        LINKS = 700
    };
    static struct table_link links[LINKS];
    static bool inside[LINKS];
    struct table table = {0};
    struct table_link *link;
    uint64_t random = random_seed();

    for (int step = 0; step < 5000; step++) {
        size_t i = random_below(&random, LINKS);
        size_t walked = 0;

        ck_assert(holds(&table, &links[i]) == inside[i]);
        if (inside[i])
            table_remove(&table, &links[i]);
        else
            table_insert(&table, &links[i], random_below(&random, 2000)); /* Some hashes collide. */
        inside[i] = !inside[i];
        TABLE_FOREACH (link, &table)
            walked += inside[link - links] ? 1 : LINKS;
        ck_assert_uint_eq(walked, table.count);
    }
    while ((link = table_walk(&table, NULL)))
        table_remove(&table, link);
    ck_assert_ptr_null(table.buckets);
}
END_TEST

struct allocation {
    uint8_t *bytes;
    size_t size;
};

/* The allocator's headers lie between blocks, so corruption would show at a block's ends. */
static void mark_or_check(const struct allocation *allocation, uint8_t mark, bool checks)
{
    uint8_t pattern[64];
    size_t size = MIN(allocation->size, sizeof(pattern));
    uint8_t *ends[] = {allocation->bytes, allocation->bytes + allocation->size - size};

    memset(pattern, mark, size);
    for (size_t i = 0; i < ARRAY_SIZE(ends); i++) {
        if (!checks)
            memcpy(ends[i], pattern, size);
        else if (memcmp(ends[i], pattern, size) != 0)
            ck_abort_msg("a block of %zu bytes was overwritten", allocation->size);
    }
}

START_TEST(the_heap_keeps_blocks_apart_and_ends_up_holding_nothing)
{
    enum {
        BLOCKS = 1000,
        STEPS = 30000
    };
    static struct allocation blocks[BLOCKS];
    struct pages pages;
    struct heap heap = {.pages = &pages};
    uint64_t random = random_seed();

    pages_init(&pages);
    for (size_t step = 0; step < STEPS + BLOCKS; step++) {
        size_t i = step < STEPS ? random_below(&random, BLOCKS) : step - STEPS;

        if (blocks[i].bytes) {
            mark_or_check(&blocks[i], (uint8_t)i, true);
            heap_free(&heap, blocks[i].bytes);
            blocks[i].bytes = NULL;
        } else if (step < STEPS) {
            blocks[i].size = random_below(&random, UINT64_C(1) << random_below(&random, 22));
            blocks[i].bytes = heap_alloc(&heap, blocks[i].size);
            if (!blocks[i].bytes || (uintptr_t)blocks[i].bytes % 8 != 0)
                ck_abort_msg("%zu bytes were put at %p", blocks[i].size, (void *)blocks[i].bytes);
            mark_or_check(&blocks[i], (uint8_t)i, false);
        }
    }
    for (size_t i = 0; i < HEAP_CLASSES; i++)
        ck_assert(LIST_EMPTY(&heap.free_blocks[i]) && heap.nonempty_classes[i / 64] == 0);
    ck_assert_ptr_null(heap_alloc(&heap, UINT32_MAX));

    ck_assert(!pages_trim(&pages, 999) && !TAILQ_EMPTY(&pages.spares));
    ck_assert(pages_trim(&pages, 1000));
    while (pages_trim(&pages, 1000))
        continue;
    ck_assert(TAILQ_EMPTY(&pages.spares));
}
END_TEST

static const struct timer *last_fired;

static void note_firing(struct timer *timer)
{
    last_fired = timer;
}

START_TEST(the_earliest_timer_fires_first)
{
    enum {
        TIMERS = 200
    };
    static struct timer timers[TIMERS];
    uint64_t deadlines[TIMERS];
    struct timers heap = {0};
    uint64_t random = random_seed();

    for (size_t i = 0; i < TIMERS; i++) {
        timers[i].fire = note_firing;
        deadlines[i] = RDZV_NEVER;
    }
    for (int step = 0; step < 10000; step++) {
        size_t i = random_below(&random, TIMERS);
        uint64_t earliest = RDZV_NEVER;

        deadlines[i] = random_below(&random, 5) ? random_below(&random, 1000) : RDZV_NEVER;
        timer_set(&heap, &timers[i], deadlines[i]);
        for (size_t each = 0; each < TIMERS; each++)
            earliest = MIN(earliest, deadlines[each]);
        ck_assert_uint_eq(timers_next(&heap), earliest);
        if (timers_fire_one(&heap, 300)) {
            ck_assert_uint_eq(deadlines[last_fired - timers], earliest);
            deadlines[last_fired - timers] = RDZV_NEVER;
        } else {
            ck_assert_uint_gt(earliest, 300);
        }
    }
}
END_TEST

START_TEST(the_fair_queue_serves_its_flows_round_robin)
{
    static const uint64_t flows[] = {7, 7, 7 + FAIR_QUEUE_FLOWS, 8, 9, 8, 7, 10};
    static const int order[] = {0, 3, 7, 2, 5, 6};
    static struct fair_queue queue;
    struct fair_queue_entry entries[ARRAY_SIZE(flows)] = {0};

    for (int again = 0; again < 2; again++) {
        for (size_t i = 0; i < ARRAY_SIZE(flows); i++)
            fair_queue_add(&queue, &entries[i], flows[i]);
        fair_queue_add(&queue, &entries[0], 9);
        fair_queue_remove(&queue, &entries[1]);
        fair_queue_remove(&queue, &entries[4]);
        fair_queue_remove(&queue, &entries[4]);
        for (size_t i = 0; i < ARRAY_SIZE(order); i++)
            ck_assert_ptr_eq(fair_queue_take(&queue), &entries[order[i]]);
        ck_assert(fair_queue_is_empty(&queue));
        ck_assert_ptr_null(fair_queue_take(&queue));
    }
}
END_TEST

START_TEST(a_flow_that_has_had_its_share_sits_out_the_round)
{
    static const uint64_t flows[] = {1, 2, 2, 2, 2, 3, 3};
    static const struct {
        int entry;
        bool ends_share;
    } steps[] = {{1, false}, {5, true}, {2, false}, {3, true}, {0, true}, {6, true}, {4, true}};
    static struct fair_queue queue;
    struct fair_queue_entry entries[ARRAY_SIZE(flows)] = {0};

    for (size_t i = 0; i < ARRAY_SIZE(flows); i++)
        fair_queue_add(&queue, &entries[i], flows[i]);
    /* A flow that empties and comes back does not get a second share. */
    ck_assert_ptr_eq(fair_queue_take(&queue), &entries[0]);
    fair_queue_end_share(&queue);
    fair_queue_add(&queue, &entries[0], flows[0]);

    for (size_t i = 0; i < ARRAY_SIZE(steps); i++) {
        ck_assert_ptr_eq(fair_queue_take(&queue), &entries[steps[i].entry]);
        if (steps[i].ends_share)
            fair_queue_end_share(&queue);
    }
    ck_assert(fair_queue_is_empty(&queue));
    fair_queue_add(&queue, &entries[4], flows[4]);
    ck_assert_ptr_eq(fair_queue_take(&queue), &entries[4]);
}
END_TEST

void add_structure_tests(Suite *suite)
{
    ADD_TESTS(suite, siphash_agrees_with_openssl, the_table_finds_and_walks_exactly_what_it_holds,
              the_heap_keeps_blocks_apart_and_ends_up_holding_nothing,
              the_earliest_timer_fires_first, the_fair_queue_serves_its_flows_round_robin,
              a_flow_that_has_had_its_share_sits_out_the_round);
}
