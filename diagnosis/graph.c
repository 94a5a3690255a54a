/* SPDX-License-Identifier: MIT */
/* A depth-first search without recursion, since a pipeline's chain is as long as the job. */
#include "diagnosis/graph.h"

static enum certainty certainty_if_root(const struct participant *participant)
{
    enum condition condition = participant_condition(participant);

    if (participant_waits(participant))
        return CERTAINTY_NONE;
    if (participant->is_busy)
        return CERTAINTY_BUSY;
    if (participant->role == ROLE_HAS_NOT_ENTERED || condition <= CONDITION_CLOSED)
        return CERTAINTY_SURE;
    if (participant->role == ROLE_HAD_ENTERED)
        return CERTAINTY_INSIDE;
    return condition <= CONDITION_OLD_REPORT ? CERTAINTY_LIKELY : CERTAINTY_UNSEEN;
}

/* Only a current report shows that a rank's other wait is what keeps it from this call. */
static struct wait *wait_behind(const struct participant *participant)
{
    return participant->role == ROLE_HAS_NOT_ENTERED && participant->process
               ? participant->process->wait
               : NULL;
}

enum certainty graph_certainty(const struct participant *participant)
{
    return wait_behind(participant) ? CERTAINTY_NONE : certainty_if_root(participant);
}

static uint64_t idle_ms(const struct participant *participant)
{
    return participant->process ? participant->process->idle_ms : RDZV_NEVER;
}

/* A rank with several calls queued is held up by the oldest that lacks a rank, if any does. */
static bool explains_more(const struct wait *wait, const struct wait *other)
{
    int order = COMPARE(wait->kind != WAIT_ALL_ENTERED, other->kind != WAIT_ALL_ENTERED);

    return order ? order > 0 : wait->waited_ms > other->waited_ms;
}

/* A short call that lacks nobody is progress, even for a rank that had long waited in it. */
static void offer_to_waiters(struct wait *wait)
{
    bool is_progress = wait->kind == WAIT_ALL_ENTERED && wait->waited_ms < RDZV_LONG_CALL_MS;

    for (size_t i = 0; i < wait->participant_count; i++) {
        struct process *process = wait->participants[i].process;

        if (!participant_waits(&wait->participants[i]))
            continue;
        if (is_progress)
            process->idle_ms = MIN(process->idle_ms, wait->waited_ms);
        else if (!process->wait || explains_more(wait, process->wait))
            process->wait = wait;
    }
}

/* Beside a missing rank that stands still, one that has made a call much later is not to blame. */
static void mark_busy(struct wait *wait)
{
    uint64_t still_ms = 0;

    for (size_t i = 0; i < wait->participant_count; i++) {
        if (graph_certainty(&wait->participants[i]) == CERTAINTY_SURE)
            still_ms = MAX(still_ms, MIN(idle_ms(&wait->participants[i]), wait->waited_ms));
    }
    for (size_t i = 0; still_ms >= RDZV_LONG_CALL_MS && i < wait->participant_count; i++) {
        struct participant *participant = &wait->participants[i];

        participant->is_busy = participant->role == ROLE_HAS_NOT_ENTERED &&
                               participant_condition(participant) > CONDITION_STOPPED &&
                               idle_ms(participant) < still_ms / 2;
    }
}

/* Takes the wait's own causes, if it has any. Until it has a next wait, it is its own end. */
static void begin_visit(struct wait *wait, struct wait *caller)
{
    wait->caller = caller ? caller : wait;
    if (wait->kind == WAIT_ALL_ENTERED)
        wait->certainty = CERTAINTY_CALL;
    mark_busy(wait);
    for (size_t i = 0; i < wait->participant_count; i++) {
        const struct participant *participant = &wait->participants[i];
        enum certainty certainty =
            participant->role == ROLE_DIFFERS ? CERTAINTY_DEADLOCK : graph_certainty(participant);

        if (certainty > wait->certainty ||
            (certainty > CERTAINTY_NONE && certainty == wait->certainty &&
             participant_condition(participant) < participant_condition(wait->via))) {
            wait->certainty = certainty;
            wait->via = participant;
        }
    }
}

static void lead_on(struct wait *wait, const struct participant *via, enum certainty certainty)
{
    wait->certainty = certainty;
    wait->via = via;
    wait->next = wait_behind(via);
}

/* Returns a wait that must be visited before this one can go on, or NULL when it is done. */
static struct wait *continue_visit(struct wait *wait)
{
    for (; wait->cursor < wait->participant_count && wait->certainty < CERTAINTY_DEADLOCK;
         wait->cursor++) {
        const struct participant *participant = &wait->participants[wait->cursor];
        struct wait *next = wait_behind(participant);

        if (!next)
            continue;
        if (!next->caller)
            return next;
        if (!next->end) {
            /* It is on the stack. Each wait from here back to it takes this end, in its turn. */
            lead_on(wait, participant, CERTAINTY_DEADLOCK);
            wait->end = next;
            return NULL;
        }
        if (next->certainty > wait->certainty)
            lead_on(wait, participant, next->certainty);
    }
    wait->end = wait->next ? wait->next->end : wait;
    wait->depth = wait->next ? wait->next->depth + 1 : 0;
    return NULL;
}

static void visit(struct wait *start)
{
    struct wait *wait = start;

    begin_visit(start, NULL);
    while (!start->end) {
        struct wait *next = continue_visit(wait);

        if (next)
            begin_visit(next, wait);
        wait = next ? next : wait->caller;
    }
}

static size_t count_waiters(const struct wait *wait)
{
    size_t count = 0;

    for (size_t i = 0; i < wait->participant_count; i++)
        count += wait->participants[i].role == ROLE_WAITS;
    return count;
}

const struct participant *graph_first_waiter(const struct wait *wait)
{
    const struct participant *participant = wait->participants;

    while (participant->role != ROLE_WAITS)
        participant++;
    return participant;
}

/* A cycle ends at the call with the fewest ranks in it, since they are the odd ones out. */
static struct wait *mark_cycle(struct wait *start)
{
    struct wait *head = NULL;
    size_t fewest = SIZE_MAX;

    for (struct wait *wait = start; !wait->is_in_cycle; wait = wait->next) {
        size_t count = count_waiters(wait);

        wait->is_in_cycle = true;
        if (!head || count < fewest ||
            (count == fewest && graph_first_waiter(wait)->rank < graph_first_waiter(head)->rank)) {
            head = wait;
            fewest = count;
        }
    }
    return head;
}

void graph_follow(struct waits *waits)
{
    for (size_t i = 0; i < waits->count; i++)
        offer_to_waiters(&waits->items[i]);
    for (size_t i = 0; i < waits->count; i++) {
        if (!waits->items[i].caller)
            visit(&waits->items[i]);
    }
    for (size_t i = 0; i < waits->count; i++) {
        struct wait *wait = &waits->items[i];

        if (wait->end == wait && wait->next && !wait->is_in_cycle) {
            wait->end = mark_cycle(wait);
            wait->end->end = wait->end;
        }
    }
    for (size_t i = 0; i < waits->count; i++)
        waits->items[i].end = waits->items[i].end->end;
}

bool graph_blames(const struct wait *end, const struct participant *participant)
{
    if (end->is_in_cycle)
        return participant->role == ROLE_WAITS;
    if (end->kind == WAIT_MISMATCH)
        return participant->role == ROLE_DIFFERS;
    return end->kind == WAIT_FOR_RANKS && graph_certainty(participant) == end->certainty;
}

/* One rank that stands still is enough on each side. A waiter may work on past a posted receive. */
static uint64_t sides_idle_ms(const struct wait *end)
{
    uint64_t waiters_ms = 0, blamed_ms = 0;

    for (const struct participant *participant = end->participants;
         participant < end->participants + end->participant_count; participant++) {
        if (graph_blames(end, participant))
            blamed_ms = MAX(blamed_ms, idle_ms(participant));
        else if (participant_waits(participant))
            waiters_ms = MAX(waiters_ms, idle_ms(participant));
    }
    return MIN(waiters_ms, blamed_ms);
}

uint64_t graph_hung_ms(const struct wait *end)
{
    uint64_t hung_ms = end->waited_ms;

    if (!end->is_in_cycle)
        return MIN(hung_ms, sides_idle_ms(end));
    hung_ms = MIN(hung_ms, idle_ms(end->via));
    for (const struct wait *wait = end->next; wait != end; wait = wait->next)
        hung_ms = MIN(hung_ms, MIN(wait->waited_ms, idle_ms(wait->via)));
    return hung_ms;
}
