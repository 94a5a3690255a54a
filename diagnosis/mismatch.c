/* SPDX-License-Identifier: MIT */
/* Sorts the ranks in a call by what they called, and takes the largest class to be right. */
#include "diagnosis/mismatch.h"

#include <stdlib.h>

static int compare_operations(const struct participant *a, const struct participant *b)
{
    return rank_table_compare_texts(a->call->report.operation, b->call->report.operation);
}

static int compare_signatures(const struct participant *a, const struct participant *b)
{
    int order = compare_operations(a, b);

    return order ? order
                 : rank_table_compare_texts(a->call->report.arguments, b->call->report.arguments);
}

static int compare_by_signature(const void *left, const void *right)
{
    const struct participant *a = *(struct participant *const *)left,
                             *b = *(struct participant *const *)right;
    int order = compare_signatures(a, b);

    return order ? order : COMPARE(a->rank, b->rank);
}

typedef int compare_fn(const struct participant *a, const struct participant *b);

/* Marks those of @p sorted outside the largest class. A tie goes against the lowest rank. */
static void find_minority(struct wait *wait, struct participant **sorted, size_t count,
                          compare_fn *compare)
{
    const struct participant *majority = NULL;
    size_t most = 0;

    for (size_t first = 0, end = 0; first < count; first = end) {
        const struct participant *lowest = sorted[first];

        for (; end < count && compare(sorted[first], sorted[end]) == 0; end++)
            lowest = MIN(lowest, sorted[end]);
        if (!majority || end - first > most || (end - first == most && lowest > majority)) {
            majority = lowest;
            most = end - first;
        }
    }
    if (most == count)
        return;
    wait->kind = WAIT_MISMATCH;
    wait->call = majority->call;
    for (size_t i = 0; i < count; i++) {
        if (compare(sorted[i], majority) != 0)
            sorted[i]->role = ROLE_DIFFERS;
    }
}

/* A mismatch has lasted since both sides were there. */
static void time_mismatch(struct wait *wait, struct participant **sorted, size_t count)
{
    uint64_t longest_ms[2] = {0};

    for (size_t i = 0; i < count; i++) {
        uint64_t *side = &longest_ms[sorted[i]->role == ROLE_DIFFERS];

        *side = MAX(*side, call_waited_ms(sorted[i]->call));
    }
    wait->waited_ms = MIN(longest_ms[0], longest_ms[1]);
}

bool mismatch_find(struct wait *wait)
{
    struct participant **sorted = calloc(wait->participant_count, sizeof(struct participant *));
    size_t count = 0, unknown = 0;

    if (!sorted)
        return false;
    for (size_t i = 0; i < wait->participant_count; i++) {
        struct participant *participant = &wait->participants[i];

        if (participant_waits(participant) && call_is_waiting(participant->call) &&
            call_number(participant->call) == call_number(wait->call) &&
            participant->call->report.operation.size)
            sorted[count++] = participant;
    }
    qsort(sorted, count, sizeof(struct participant *), compare_by_signature);
    find_minority(wait, sorted, count, compare_operations);
    if (wait->kind != WAIT_MISMATCH) {
        while (unknown < count && sorted[unknown]->call->report.arguments.size == 0)
            unknown++;
        find_minority(wait, sorted + unknown, count - unknown, compare_signatures);
    }
    if (wait->kind == WAIT_MISMATCH)
        time_mismatch(wait, sorted + unknown, count - unknown);
    free(sorted);
    return true;
}
