/* SPDX-License-Identifier: MIT */
/* Compares the members of each group. Their reports were taken at slightly different times. */
#include "diagnosis/waits.h"

#include <stdlib.h>

#include "common/clock.h"
#include "common/text.h"
#include "diagnosis/mismatch.h"

enum {
    /* Listed members may have no report. All groups together may list this many, and a few more for
     * each report. */
    SPARE_MEMBERS = 256 * 1024,
    MEMBERS_PER_REPORT = 8,
};

struct group_calls {
    const struct call *calls, *messages, *end;
};

struct finder {
    struct roster *roster;
    struct waits *waits;
    struct rdzv_buffer found; /* Of struct wait. */
    uint64_t members_left;
    bool failed;
};

static struct party party_of(struct source *source, const struct call *call, uint32_t rank)
{
    return (struct party){.process = source ? source->process : NULL, .call = call, .rank = rank};
}

/* Returns false if the member does not keep @p waiter waiting, or if that is not known. */
static bool cast_absentee(struct party *party, const struct source *source,
                          const struct call *waiter)
{
    if (!source || source_is_launcher(source)) {
        /* The daemon sees every rank that is in one of its own calls. */
        party->role =
            waiter->report.flags & RDZV_CALL_IN_DAEMON ? ROLE_HAS_NOT_ENTERED : ROLE_UNKNOWN;
    } else if (source->report.flags & RDZV_RANK_CANNOT_REPORT) {
        party->role = ROLE_UNKNOWN;
    } else if (!source_is_current(source)) {
        party->role = ROLE_HAD_NOT_ENTERED;
    } else {
        /* A report from before the call began says nothing about it. */
        party->role = ROLE_HAS_NOT_ENTERED;
        return rdzv_after(source->read_ms, SHORTEST_WAIT_MS) <= call_waited_ms(waiter);
    }
    return true;
}

static void add_wait(struct finder *finder, const struct wait *wait)
{
    rdzv_buffer_append(&finder->found, wait, sizeof(*wait));
    if (finder->found.failed)
        free(wait->parties);
}

static int compare_parties(const void *left, const void *right)
{
    return COMPARE(((const struct party *)left)->rank, ((const struct party *)right)->rank);
}

static uint64_t count_members(struct rdzv_bytes runs)
{
    struct rdzv_rank_run run;
    uint64_t count = 0;

    while (rdzv_rank_run_next(&runs, &run))
        count += run.count;
    return count;
}

static uint32_t rank_in_run(const struct rdzv_rank_run *run, uint32_t index)
{
    return run->first + (uint32_t)run->stride * index;
}

/* A member and its report, while its group is examined. */
struct seat {
    struct party party;
    const struct source *source;
};

struct seats {
    struct seat *items;
    size_t count;
};

static void seat_listed_members(const struct roster *roster, const struct group_calls *group,
                                struct rdzv_bytes runs, struct seats *seats)
{
    struct rdzv_rank_run run;

    for (const struct call *call = group->calls; call < group->messages; call++) {
        call->source->marked_group = group->calls;
        call->source->marked_call = call;
    }
    while (rdzv_rank_run_next(&runs, &run)) {
        for (uint32_t i = 0; i < run.count; i++) {
            uint32_t rank = rank_in_run(&run, i);
            struct source *source = roster_find(roster, group->calls->source, rank);
            bool has_call = source && source->marked_group == group->calls;

            seats->items[seats->count++] = (struct seat){
                party_of(source, has_call ? source->marked_call : NULL, rank), source};
        }
    }
}

/* Sorted by rank, each once. The seats stay empty if the group is too large. */
static void seat_members(struct finder *finder, const struct group_calls *group,
                         const struct call *waiter, struct seats *seats)
{
    struct rdzv_bytes runs = waiter->report.members;
    uint64_t listed = count_members(runs);
    size_t kept = 1;

    if (listed > finder->members_left) {
        finder->waits->too_large = waiter;
        return;
    }
    finder->members_left -= listed;
    seats->items =
        calloc(listed ? listed : (size_t)(group->messages - group->calls), sizeof(struct seat));
    if (!seats->items) {
        finder->failed = true;
        return;
    }
    if (listed)
        seat_listed_members(finder->roster, group, runs, seats);
    for (const struct call *call = group->calls; !listed && call < group->messages; call++)
        seats->items[seats->count++] =
            (struct seat){party_of(call->source, call, call->source->report.rank), call->source};
    qsort(seats->items, seats->count, sizeof(struct seat), compare_parties);
    for (size_t i = 1; i < seats->count; i++) {
        if (seats->items[i].party.rank != seats->items[kept - 1].party.rank)
            seats->items[kept++] = seats->items[i];
    }
    seats->count = kept;
}

/* Of the ranks in the lowest call above @p floor, the one that has waited longest; or NULL. */
static const struct call *first_waiter(const struct seats *seats, uint64_t floor)
{
    const struct call *first = NULL;

    for (size_t i = 0; i < seats->count; i++) {
        const struct call *call = seats->items[i].party.call;

        if (!call_is_waiting(call) || call_number(call) <= floor)
            continue;
        if (!first || call_number(call) < call_number(first) ||
            (call_number(call) == call_number(first) &&
             call_waited_ms(call) > call_waited_ms(first)))
            first = call;
    }
    return first;
}

/* Returns false if the member has no part in the wait for the call of @p waiter. */
static bool cast(struct party *party, const struct source *source, const struct call *waiter)
{
    const struct call *call = party->call;

    if (!call || call->report.entered < call_number(waiter))
        return cast_absentee(party, source, waiter);
    party->role = source_can_wait(source) ? ROLE_WAITS : ROLE_HAD_ENTERED;
    return call->report.finished < call_number(waiter);
}

/* Fills in the parties of @p wait, which has room for every member, and its kind and its time. */
static void cast_members(struct wait *wait, const struct seats *seats, const struct call *waiter)
{
    uint64_t since_last_entry_ms = RDZV_NEVER;
    size_t entered = 0;

    wait->call = waiter;
    wait->kind = WAIT_ALL_ENTERED;
    wait->party_count = 0;
    for (size_t i = 0; i < seats->count; i++) {
        struct party party = seats->items[i].party;

        if (party.call && party.call->report.entered >= call_number(waiter))
            entered++;
        if (!cast(&party, seats->items[i].source, waiter)) {
            /* It may have entered just now. */
            if (party.role == ROLE_HAS_NOT_ENTERED)
                since_last_entry_ms = 0;
            continue;
        }
        if (party_waits(&party))
            since_last_entry_ms = MIN(
                since_last_entry_ms,
                party.call->report.waited_ms < SHORTEST_WAIT_MS ? 0 : call_waited_ms(party.call));
        else
            wait->kind = WAIT_FOR_RANKS;
        wait->parties[wait->party_count++] = party;
    }
    wait->is_alone = entered == 1;
    wait->waited_ms = wait->kind == WAIT_FOR_RANKS ? call_waited_ms(waiter) : since_last_entry_ms;
}

/* All have entered the lowest call, but a rank that is past it may wait in a later one. */
static void look_past_lowest_call(struct wait *wait, const struct seats *seats)
{
    const struct call *lowest = wait->call;
    uint64_t entered_by_all = UINT64_MAX;

    for (size_t i = 0; i < seats->count; i++) {
        const struct call *call = seats->items[i].party.call;

        entered_by_all = MIN(entered_by_all, call ? call->report.entered : 0);
    }

    const struct call *later = first_waiter(seats, MAX(entered_by_all, call_number(lowest)));
    if (later)
        cast_members(wait, seats, later);
    if (later && wait->kind == WAIT_ALL_ENTERED)
        cast_members(wait, seats, lowest);
}

static void examine_seats(struct finder *finder, const struct seats *seats, bool are_listed)
{
    const struct call *waiter = first_waiter(seats, 0);
    struct wait wait = {.has_all_ranks = are_listed};

    if (!waiter)
        return;
    wait.parties = calloc(seats->count, sizeof(*wait.parties));
    if (!wait.parties) {
        finder->failed = true;
        return;
    }
    cast_members(&wait, seats, waiter);
    finder->failed |= !mismatch_find(&wait);
    if (wait.kind == WAIT_ALL_ENTERED)
        look_past_lowest_call(&wait, seats);
    add_wait(finder, &wait);
}

static void examine_collectives(struct finder *finder, const struct group_calls *group)
{
    const struct call *waiter = group->calls;
    struct seats seats = {0};

    while (waiter < group->messages && !call_is_waiting(waiter))
        waiter++;
    if (waiter == group->messages)
        return;
    seat_members(finder, group, waiter, &seats);
    examine_seats(finder, &seats, count_members(waiter->report.members) > 0);
    free(seats.items);
}

static int compare_group_ranks(const void *rank, const void *call)
{
    return COMPARE(*(const uint32_t *)rank, ((const struct call *)call)->report.rank);
}

/* Returns false if not even the peer's world rank is known. */
static bool find_peer(const struct roster *roster, const struct group_calls *group,
                      const struct call *message, struct seat *out)
{
    struct rdzv_bytes runs = message->report.members;
    uint32_t index = message->report.peer;
    struct rdzv_rank_run run;

    for (; rdzv_rank_run_next(&runs, &run); index -= run.count) {
        if (index < run.count) {
            struct source *source = roster_find(roster, message->source, rank_in_run(&run, index));

            *out = (struct seat){party_of(source, NULL, rank_in_run(&run, index)), source};
            return true;
        }
    }

    const struct call *call =
        bsearch(&message->report.peer, group->calls, (size_t)(group->messages - group->calls),
                sizeof(*call), compare_group_ranks);
    if (call)
        *out = (struct seat){party_of(call->source, NULL, call->source->report.rank), call->source};
    return call != NULL;
}

/* Its parties are the rank that waits, and then the peer if that is known. */
static void examine_message(struct finder *finder, const struct group_calls *group,
                            const struct call *message)
{
    struct wait wait = {
        .kind = WAIT_ALL_ENTERED, .call = message, .waited_ms = call_waited_ms(message)};
    struct seat peer;
    bool has_peer = find_peer(finder->roster, group, message, &peer);

    if (has_peer && !cast_absentee(&peer.party, peer.source, message))
        return;
    wait.parties = calloc(2, sizeof(*wait.parties));
    if (!wait.parties) {
        finder->failed = true;
        return;
    }
    wait.parties[wait.party_count++] =
        party_of(message->source, message, message->source->report.rank);
    if (has_peer) {
        wait.kind = WAIT_FOR_RANKS;
        wait.parties[wait.party_count++] = peer.party;
    }
    add_wait(finder, &wait);
}

static struct group_calls group_at(const struct call *first, const struct call *last)
{
    struct group_calls group = {first, first, first};

    for (; group.end < last && group.end->source->world == first->source->world &&
           rdzv_bytes_equal(group.end->report.group, first->report.group);
         group.end++)
        group.messages += !(group.end->report.flags & RDZV_CALL_MESSAGE);
    return group;
}

bool waits_find(struct waits *out, struct roster *roster)
{
    struct finder finder = {
        .roster = roster,
        .waits = out,
        .members_left =
            SPARE_MEMBERS + MEMBERS_PER_REPORT * (roster->source_count + roster->call_count),
    };

    *out = (struct waits){0};
    for (size_t i = 0; i < roster->call_count;) {
        struct group_calls group = group_at(roster->calls + i, roster->calls + roster->call_count);

        examine_collectives(&finder, &group);
        for (const struct call *message = group.messages; message < group.end; message++) {
            if (call_is_waiting(message))
                examine_message(&finder, &group, message);
        }
        i = (size_t)(group.end - roster->calls);
    }
    out->items = (void *)finder.found.data;
    out->count = finder.found.size / sizeof(struct wait);
    return !finder.failed && !finder.found.failed;
}

void waits_free(struct waits *waits)
{
    for (size_t i = 0; i < waits->count; i++)
        free(waits->items[i].parties);
    free(waits->items);
}
