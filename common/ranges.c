/* SPDX-License-Identifier: MIT */
/* Run-length encodes a set of ranks, as text and as a failure's ranges. */
#include "common/ranges.h"

#include <stdio.h>

static void write_run(struct rdzv_ranges *ranges)
{
    char *end = ranges->list + ranges->length;
    size_t room = sizeof(ranges->list) - ranges->length;
    const char *comma = ranges->length ? "," : "";

    if (room < sizeof(",4294967295-4294967295"))
        ranges->omitted += ranges->run_last - ranges->run_first + 1;
    else if (ranges->run_first == ranges->run_last)
        ranges->length += (uint32_t)snprintf(end, room, "%s%u", comma, ranges->run_first);
    else
        ranges->length +=
            (uint32_t)snprintf(end, room, "%s%u-%u", comma, ranges->run_first, ranges->run_last);
}

static void record_run(struct rdzv_ranges *ranges)
{
    struct rdzv_rank_range run = {(int)ranges->run_first, (int)ranges->run_last};

    if (ranges->run_count > 0 && ranges->runs[ranges->run_count - 1].first == run.first)
        ranges->run_count--;
    if (ranges->run_count < ARRAY_SIZE(ranges->runs))
        ranges->runs[ranges->run_count++] = run;
}

void rdzv_ranges_add_run(struct rdzv_ranges *ranges, uint32_t first, uint32_t end)
{
    if (first == end)
        return;
    if (ranges->count == 0) {
        ranges->lowest = ranges->run_first = first;
    } else if (first != ranges->run_last + 1) {
        write_run(ranges);
        ranges->run_first = first;
    }
    ranges->run_last = end - 1;
    ranges->count += end - first;
    record_run(ranges);
}

void rdzv_ranges_add(struct rdzv_ranges *ranges, uint32_t rank)
{
    rdzv_ranges_add_run(ranges, rank, rank + 1);
}

void rdzv_ranges_export(const struct rdzv_ranges *ranges, struct rdzv_failure *failure)
{
    failure->rank_count = (int)ranges->count;
    failure->range_count = (int)ranges->run_count;
    memcpy(failure->ranges, ranges->runs, ranges->run_count * sizeof(*ranges->runs));
}

const char *rdzv_ranges_finish(struct rdzv_ranges *ranges)
{
    if (ranges->count == 0)
        return "no rank";

    write_run(ranges);
    if (ranges->omitted)
        snprintf(ranges->text, sizeof(ranges->text), "ranks %s and %u more", ranges->list,
                 ranges->omitted);
    else
        snprintf(ranges->text, sizeof(ranges->text), "%s %s", ranges->count == 1 ? "rank" : "ranks",
                 ranges->list);
    return ranges->text;
}
