/* SPDX-License-Identifier: MIT */
/* Compares the members of each group. Their reports were taken at slightly different times. */
#include "diagnosis/waits.h"

#include <stdio.h>
#include <stdlib.h>

#include "common/clock.h"
#include "common/text.h"
#include "diagnosis/mismatch.h"

/* A listed member may have no report, so the lists could claim any amount of work. */
enum {
    SPARE_MEMBERS = 256 * 1024, /* All groups together may list this many, */
    MEMBERS_PER_REPORT = 8,     /* and this many more for each report of a rank or a call. */
};

struct group_calls {
    const struct call *calls, *messages, *end;
};

struct finder {
    struct rank_table *table;
    struct waits *waits;
    uint64_t members_left;
    bool failed;
};

struct members {
    struct participant *items; /* By rank, each once. */
    size_t count;
    bool are_listed;
};

static struct participant participant_of(const struct source *source, const struct call *call,
                                         uint32_t rank)
{
    return (struct participant){
        .source = source, .process = source ? source->process : NULL, .call = call, .rank = rank};
}

static struct participant caller_of(const struct call *call)
{
    return participant_of(call->source, call, call->source->report.rank);
}

/* Returns false if the member's report is from before the call began, and so says nothing. */
static bool classify_absent(struct participant *participant, const struct call *waiter)
{
    const struct source *source = participant->source;

    if (!source || source_is_launcher(source)) {
        /* The daemon sees every rank that is in one of its own calls. */
        participant->role =
            waiter->report.flags & RDZV_CALL_IN_DAEMON ? ROLE_HAS_NOT_ENTERED : ROLE_UNKNOWN;
    } else if (source->report.flags & RDZV_RANK_CANNOT_REPORT) {
        participant->role = ROLE_UNKNOWN;
    } else if (!source_is_current(source)) {
        participant->role = ROLE_HAD_NOT_ENTERED;
    } else {
        participant->role = ROLE_HAS_NOT_ENTERED;
        return rdzv_after(source->read_ms, SHORTEST_WAIT_MS) <= call_waited_ms(waiter);
    }
    return true;
}

/* Returns false if the member has no part in the wait for the call of @p waiter. */
static bool classify(struct participant *participant, const struct call *waiter)
{
    const struct call *call = participant->call;

    if (!call || call->report.entered < call_number(waiter))
        return classify_absent(participant, waiter);
    if (call->report.finished >= call_number(waiter)) {
        participant->role = ROLE_WAITS_LATER;
        return call_is_waiting(call);
    }
    participant->role = source_can_wait(participant->source) ? ROLE_WAITS : ROLE_HAD_ENTERED;
    return true;
}

struct wait *waits_add(struct waits *waits, const struct call *call, size_t participants_max)
{
    struct wait wait = {.kind = WAIT_ALL_ENTERED,
                        .call = call,
                        .participants = calloc(participants_max, sizeof(struct participant))};

    if (wait.participants)
        rdzv_buffer_append(&waits->storage, &wait, sizeof(wait));
    if (!wait.participants || waits->storage.failed) {
        free(wait.participants);
        return NULL;
    }
    waits->items = (void *)waits->storage.data;
    return &waits->items[waits->count++];
}

static struct wait *add_wait(struct finder *finder, const struct call *call,
                             size_t participants_max)
{
    struct wait *wait = waits_add(finder->waits, call, participants_max);

    finder->failed |= !wait;
    return wait;
}

static int compare_participants(const void *left, const void *right)
{
    return COMPARE(((const struct participant *)left)->rank,
                   ((const struct participant *)right)->rank);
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

static void add_listed_members(struct members *members, const struct rank_table *table,
                               const struct group_calls *group, struct rdzv_bytes runs)
{
    struct rdzv_rank_run run;

    for (const struct call *call = group->calls; call < group->messages; call++) {
        call->source->marked_group = group->calls;
        call->source->marked_call = call;
    }
    while (rdzv_rank_run_next(&runs, &run)) {
        for (uint32_t i = 0; i < run.count; i++) {
            uint32_t rank = rank_in_run(&run, i);
            struct source *source = rank_table_find(table, group->calls->source, rank);
            bool has_call = source && source->marked_group == group->calls;

            members->items[members->count++] =
                participant_of(source, has_call ? source->marked_call : NULL, rank);
        }
    }
}

/* They are those that @p waiter lists, or else those that report. None, if there are too many. */
static struct members find_members(struct finder *finder, const struct group_calls *group,
                                   const struct call *waiter)
{
    uint64_t listed = count_members(waiter->report.members);
    struct members members = {.are_listed = listed > 0};
    size_t kept = 1;

    if (listed > finder->members_left) {
        finder->waits->too_large = waiter;
        return members;
    }
    finder->members_left -= listed;
    members.items = calloc(listed ? listed : (size_t)(group->messages - group->calls),
                           sizeof(struct participant));
    if (!members.items) {
        finder->failed = true;
        return members;
    }
    if (listed)
        add_listed_members(&members, finder->table, group, waiter->report.members);
    for (const struct call *call = group->calls; !listed && call < group->messages; call++)
        members.items[members.count++] = caller_of(call);
    qsort(members.items, members.count, sizeof(struct participant), compare_participants);
    for (size_t i = 1; i < members.count; i++) {
        if (members.items[i].rank != members.items[kept - 1].rank)
            members.items[kept++] = members.items[i];
    }
    members.count = kept;
    return members;
}

/* Of the ranks in the lowest call above @p floor, the one that has waited longest; or NULL. */
static const struct call *first_waiter(const struct members *members, uint64_t floor)
{
    const struct call *first = NULL;

    for (size_t i = 0; i < members->count; i++) {
        const struct call *call = members->items[i].call;

        if (!call_is_waiting(call) || call_number(call) <= floor)
            continue;
        if (!first || call_number(call) < call_number(first) ||
            (call_number(call) == call_number(first) &&
             call_waited_ms(call) > call_waited_ms(first)))
            first = call;
    }
    return first;
}

/* A call that was young when it was read may have ended since. */
static uint64_t surely_waited_ms(const struct call *call)
{
    return call->report.waited_ms < SHORTEST_WAIT_MS ? 0 : call_waited_ms(call);
}

/* Fills in the participants of @p wait, its kind and its time. */
static void classify_members(struct wait *wait, const struct members *members)
{
    const struct call *waiter = wait->call;
    uint64_t since_last_entry_ms = RDZV_NEVER;
    size_t entered = 0;

    for (size_t i = 0; i < members->count; i++) {
        struct participant participant = members->items[i];

        if (participant.call && participant.call->report.entered >= call_number(waiter))
            entered++;
        /* One that has finished the call may have entered it as late as its last progress. */
        if (participant.call && participant.call->report.finished >= call_number(waiter))
            since_last_entry_ms = MIN(since_last_entry_ms, participant.process->idle_ms);
        if (!classify(&participant, waiter)) {
            /* It may have entered just now. */
            if (participant.role == ROLE_HAS_NOT_ENTERED)
                since_last_entry_ms = 0;
            continue;
        }
        if (participant.role == ROLE_WAITS)
            since_last_entry_ms = MIN(since_last_entry_ms, surely_waited_ms(participant.call));
        if (!participant_waits(&participant))
            wait->kind = WAIT_FOR_RANKS;
        wait->participants[wait->participant_count++] = participant;
    }
    wait->is_alone = entered == 1;
    wait->has_all_ranks = members->are_listed;
    wait->waited_ms = wait->kind == WAIT_FOR_RANKS ? call_waited_ms(waiter) : since_last_entry_ms;
}

/* Returns whether there is a call above @p floor in which ranks wait, and nobody is missing. */
static bool examine_lowest_call(struct finder *finder, const struct members *members,
                                uint64_t floor)
{
    const struct call *waiter = first_waiter(members, floor);
    struct wait *wait = members->count && waiter ? add_wait(finder, waiter, members->count) : NULL;

    if (!wait)
        return false;
    classify_members(wait, members);
    finder->failed |= !mismatch_find(wait);
    return wait->kind == WAIT_ALL_ENTERED;
}

static uint64_t entered_by_all(const struct members *members)
{
    uint64_t entered = UINT64_MAX;

    for (size_t i = 0; i < members->count; i++) {
        const struct call *call = members->items[i].call;

        entered = MIN(entered, call ? call->report.entered : 0);
    }
    return entered;
}

static void examine_collectives(struct finder *finder, const struct group_calls *group)
{
    const struct call *waiter = group->calls;

    while (waiter < group->messages && !call_is_waiting(waiter))
        waiter++;
    if (waiter == group->messages)
        return;

    struct members members = find_members(finder, group, waiter);
    /* If all have entered the lowest call, some may still be missing from a later one. */
    if (examine_lowest_call(finder, &members, 0))
        examine_lowest_call(finder, &members,
                            MAX(entered_by_all(&members), call_number(first_waiter(&members, 0))));
    free(members.items);
}

static int compare_group_ranks(const void *rank, const void *call)
{
    return COMPARE(*(const uint32_t *)rank, ((const struct call *)call)->report.rank);
}

/* Returns false if not even the peer's world rank is known. */
static bool find_peer(const struct rank_table *table, const struct group_calls *group,
                      const struct call *message, struct participant *out)
{
    struct rdzv_bytes runs = message->report.members;
    uint32_t index = message->report.peer;
    struct rdzv_rank_run run;

    for (; rdzv_rank_run_next(&runs, &run); index -= run.count) {
        if (index < run.count) {
            uint32_t rank = rank_in_run(&run, index);

            *out = participant_of(rank_table_find(table, message->source, rank), NULL, rank);
            return true;
        }
    }

    const struct call *call =
        bsearch(&message->report.peer, group->calls, (size_t)(group->messages - group->calls),
                sizeof(*call), compare_group_ranks);
    if (call)
        *out = participant_of(call->source, NULL, call->source->report.rank);
    return call != NULL;
}

static int compare_messages(const void *report, const void *call)
{
    return rank_table_compare_in_group(report, &((const struct call *)call)->report);
}

/* The peer's "receive with tag 5" for a "send with tag 5", and the reverse; or NULL. */
static const struct call *find_match(const struct group_calls *group, const struct call *message)
{
    const char *operation = RDZV_ESCAPED(message->report.operation);
    char opposite[RDZV_REPORT_TEXT_MAX + 1];

    snprintf(opposite, sizeof(opposite), "%s%s", operation[0] == 's' ? "receive" : "send",
             operation + strcspn(operation, " "));

    struct rdzv_call_report key = {.rank = message->report.peer,
                                   .peer = message->report.rank,
                                   .operation = rdzv_str(opposite)};
    return bsearch(&key, group->messages, (size_t)(group->end - group->messages), sizeof(*message),
                   compare_messages);
}

/* Its participants are the rank that waits, and then the peer if that keeps it waiting. */
static void examine_message(struct finder *finder, const struct group_calls *group,
                            const struct call *message)
{
    const struct call *match = find_match(group, message);
    struct wait *wait = add_wait(finder, message, 2);
    struct participant peer;

    if (!wait)
        return;
    wait->participants[wait->participant_count++] = caller_of(message);
    wait->waited_ms = call_waited_ms(message);
    if (match && source_can_wait(match->source)) {
        wait->is_matched = true;
        wait->waited_ms = MIN(wait->waited_ms, surely_waited_ms(match));
        return;
    }
    if (match) {
        peer = caller_of(match);
        peer.role = ROLE_HAD_ENTERED;
    } else if (!find_peer(finder->table, group, message, &peer)) {
        return;
    } else if (!classify_absent(&peer, message)) {
        wait->waited_ms = 0;
        return;
    } else if (message->report.flags & RDZV_CALL_MAY_BE_DONE && peer.process &&
               peer.process->is_in_a_call) {
        /* The peer may have done its part and gone on. Following it would then invent a cycle. */
        wait->unsure_peer = peer.process;
        return;
    }
    wait->kind = WAIT_FOR_RANKS;
    wait->participants[wait->participant_count++] = peer;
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

bool waits_find(struct waits *out, struct rank_table *table)
{
    struct finder finder = {
        .table = table,
        .waits = out,
        .members_left =
            SPARE_MEMBERS + MEMBERS_PER_REPORT * (table->source_count + table->call_count),
    };

    *out = (struct waits){0};
    for (size_t i = 0; i < table->call_count; i++)
        table->calls[i].source->process->is_in_a_call |= call_is_waiting(&table->calls[i]);
    for (size_t i = 0; i < table->call_count;) {
        struct group_calls group = group_at(table->calls + i, table->calls + table->call_count);

        examine_collectives(&finder, &group);
        for (const struct call *message = group.messages; message < group.end; message++) {
            if (call_is_waiting(message))
                examine_message(&finder, &group, message);
        }
        i = (size_t)(group.end - table->calls);
    }
    return !finder.failed;
}

void waits_free(struct waits *waits)
{
    for (size_t i = 0; i < waits->count; i++) {
        free(waits->items[i].inferred_call);
        free(waits->items[i].participants);
    }
    rdzv_buffer_free(&waits->storage);
}
