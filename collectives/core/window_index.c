/* SPDX-License-Identifier: MIT */
/* Keeps the two arrays of windows sorted, and searches them. */
#include "collectives/core/window_index.h"

#include <stdlib.h>
#include <string.h>

#include "common/util.h"

/** How many windows have an ID below @p id. */
static size_t count_below(const struct rdzv_window_index *index, uint32_t id)
{
    size_t low = 0, high = index->count;

    while (low < high) {
        size_t middle = low + (high - low) / 2;

        if (index->by_id[middle]->id < id)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

/** How many ranges start at @p address or before it. */
static size_t count_up_to(const struct rdzv_window_index *index, const void *address)
{
    size_t low = 0, high = index->placed;

    while (low < high) {
        size_t middle = low + (high - low) / 2;

        if (index->by_address[middle].start <= (uintptr_t)address)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static void find_furthest(struct rdzv_window_index *index, size_t from)
{
    struct rdzv_window_range *ranges = index->by_address;

    for (size_t i = from; i < index->placed; i++) {
        bool inside = i > 0 && ranges[i].end < ranges[ranges[i - 1].furthest].end;

        ranges[i].furthest = inside ? ranges[i - 1].furthest : i;
    }
}

bool rdzv_window_index_reserve(struct rdzv_window_index *index)
{
    if (index->count < index->capacity)
        return true;

    size_t capacity = MAX(2 * index->capacity, 8);
    struct rdzv_window **by_id = reallocarray(index->by_id, capacity, sizeof(struct rdzv_window *));
    if (!by_id)
        return false;
    index->by_id = by_id;

    struct rdzv_window_range *ranges = reallocarray(index->by_address, capacity, sizeof(*ranges));
    if (!ranges)
        return false;
    index->by_address = ranges;
    index->capacity = capacity;
    return true;
}

void rdzv_window_index_add(struct rdzv_window_index *index, struct rdzv_window *window)
{
    index->by_id[index->count++] = window;
}

void rdzv_window_index_place(struct rdzv_window_index *index, struct rdzv_window *window,
                             const void *start, size_t size)
{
    struct rdzv_window_range *ranges = index->by_address;
    size_t at = count_up_to(index, start);

    memmove(&ranges[at + 1], &ranges[at], (index->placed++ - at) * sizeof(*ranges));
    ranges[at] = (struct rdzv_window_range){(uintptr_t)start, (uintptr_t)start + size, window, 0};
    find_furthest(index, at);
}

void rdzv_window_index_remove(struct rdzv_window_index *index, const struct rdzv_window *window,
                              const void *start)
{
    struct rdzv_window_range *ranges = index->by_address;
    size_t at = count_below(index, window->id);

    memmove(&index->by_id[at], &index->by_id[at + 1],
            (--index->count - at) * sizeof(struct rdzv_window *));

    for (at = count_up_to(index, start); at-- > 0 && ranges[at].start == (uintptr_t)start;) {
        if (ranges[at].window == window) {
            memmove(&ranges[at], &ranges[at + 1], (--index->placed - at) * sizeof(*ranges));
            find_furthest(index, at);
            return;
        }
    }
}

void rdzv_window_index_free(struct rdzv_window_index *index)
{
    free(index->by_id);
    free(index->by_address);
    *index = (struct rdzv_window_index){0};
}

struct rdzv_window *rdzv_window_numbered(const struct rdzv_window_index *index, uint32_t id)
{
    return index->by_id[count_below(index, id)];
}

struct rdzv_window *rdzv_window_starting(const struct rdzv_window_index *index, const void *start)
{
    size_t count = count_up_to(index, start);

    if (count == 0 || index->by_address[count - 1].start != (uintptr_t)start)
        return NULL;
    return index->by_address[count - 1].window;
}

static bool holds(const struct rdzv_window_range *range, uintptr_t start, size_t size)
{
    return start <= range->end && size <= range->end - start;
}

struct rdzv_window *rdzv_window_holding(const struct rdzv_window_index *index, const void *start,
                                        size_t size)
{
    size_t count = count_up_to(index, start);

    if (count == 0)
        return NULL;

    const struct rdzv_window_range *range = &index->by_address[count - 1];
    if (!holds(range, (uintptr_t)start, size))
        range = &index->by_address[range->furthest];
    return holds(range, (uintptr_t)start, size) ? range->window : NULL;
}
