/* SPDX-License-Identifier: MIT */
/* Tests the window index against a linear search, and the reserving of a segment's memory. */
#include <stdlib.h>
#include <sys/stat.h>

#include "collectives/core/window_index.h"
#include "collectives/node/segment.h"
#include "tests/lib/random.h"
#include "tests/unit/coll/cases.h"

enum {
    SLOTS = 40,
    SPACE = 300, /* So small that windows overlap, nest and start together. */
};

static char space[2 * SPACE];

struct slot {
    struct rdzv_window *window;
    const char *start;
    size_t size;
};

static bool slot_holds(const struct slot *slot, const char *start, size_t size)
{
    return slot->window && slot->start <= start && start + size <= slot->start + slot->size;
}

static void check_search(const struct rdzv_window_index *index, const struct slot *slots,
                         const char *start, size_t size)
{
    const struct rdzv_window *holding = rdzv_window_holding(index, start, size);
    const struct rdzv_window *newest = NULL;
    bool any_holds = false, found_holds = false;

    for (const struct slot *slot = slots; slot < slots + SLOTS; slot++) {
        any_holds |= slot_holds(slot, start, size);
        found_holds |= slot_holds(slot, start, size) && slot->window == holding;
        if (slot->window && slot->start == start && (!newest || slot->window->id > newest->id))
            newest = slot->window;
    }
    ck_assert(any_holds ? found_holds : !holding);
    ck_assert_ptr_eq(rdzv_window_starting(index, start), newest);
}

START_TEST(the_index_finds_what_a_search_of_every_window_finds)
{
    struct rdzv_window_index index = {0};
    struct slot slots[SLOTS] = {0};
    uint64_t random = random_seed();

    for (uint32_t id = 1; id < 3000; id++) {
        struct slot *slot = &slots[random_below(&random, SLOTS)];

        if (slot->window) {
            ck_assert_ptr_eq(rdzv_window_numbered(&index, slot->window->id), slot->window);
            rdzv_window_index_remove(&index, slot->window, slot->start);
            free(slot->window);
            slot->window = NULL;
        } else {
            *slot = (struct slot){calloc(1, sizeof(*slot->window)),
                                  space + random_below(&random, SPACE), random_below(&random, 50)};
            ck_assert(slot->window && rdzv_window_index_reserve(&index));
            slot->window->id = id;
            rdzv_window_index_add(&index, slot->window);
            rdzv_window_index_place(&index, slot->window, slot->start, slot->size);
        }
        check_search(&index, slots, space + random_below(&random, SPACE),
                     random_below(&random, 30));
    }
    for (int i = 0; i < SLOTS; i++)
        free(slots[i].window);
    rdzv_window_index_free(&index);
}
END_TEST

static enum rdzv_status run_out_at_last(void *checks_left)
{
    return --*(int *)checks_left > 0 ? RDZV_OK : RDZV_ERR_TIMEOUT;
}

START_TEST(reserving_memory_stops_when_told_to_and_gives_it_back)
{
    int checks_left = 3;
    struct rdzv_stop_check stop = {run_out_at_last, &checks_left};
    struct rdzv_descriptor segment = {.fd = -1};
    struct stat status;

    ck_assert_int_eq(rdzv_segment_create(0, stop, &segment), RDZV_OK);
    ck_assert_int_eq(rdzv_segment_reserve(segment.fd, 0, 64 << 20, stop), RDZV_ERR_TIMEOUT);
    ck_assert_int_eq(fstat(segment.fd, &status), 0);
    ck_assert_int_lt(status.st_size, 16 << 20);
    ck_assert_int_eq(status.st_blocks, 0);
    rdzv_descriptor_close(&segment);
}
END_TEST

void add_window_cases(Suite *suite)
{
    TCase *tcase = suite_add_case(suite, "windows");

    tcase_add_test(tcase, the_index_finds_what_a_search_of_every_window_finds);
    tcase_add_test(tcase, reserving_memory_stops_when_told_to_and_gives_it_back);
}
