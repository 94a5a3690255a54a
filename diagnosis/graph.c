/* SPDX-License-Identifier: MIT */
/* A depth-first search without recursion, since a pipeline's chain is as long as the job. */
#include "diagnosis/graph.h"

static enum suspicion suspicion_if_root(const struct party *party)
{
    enum condition condition = party_condition(party);

    if (party_waits(party))
        return SUSPICION_NONE;
    if (party->is_busy)
        return SUSPICION_BUSY;
    if (party->role == ROLE_HAS_NOT_ENTERED || condition <= CONDITION_CLOSED)
        return SUSPICION_SURE;
    if (party->role == ROLE_HAD_ENTERED)
        return SUSPICION_INSIDE;
    return condition <= CONDITION_OLD_REPORT ? SUSPICION_LIKELY : SUSPICION_UNSEEN;
}

/* Only a current report shows that a rank's other wait is what keeps it from this call. */
static struct wait *wait_behind(const struct party *party)
{
    return party->role == ROLE_HAS_NOT_ENTERED && party->process ? party->process->wait : NULL;
}

enum suspicion graph_suspicion(const struct party *party)
{
    return wait_behind(party) ? SUSPICION_NONE : suspicion_if_root(party);
}

static uint64_t idle_ms(const struct party *party)
{
    return party->process ? party->process->idle_ms : RDZV_NEVER;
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

    for (size_t i = 0; i < wait->party_count; i++) {
        struct process *process = wait->parties[i].process;

        if (!party_waits(&wait->parties[i]))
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

    for (size_t i = 0; i < wait->party_count; i++) {
        if (graph_suspicion(&wait->parties[i]) == SUSPICION_SURE)
            still_ms = MAX(still_ms, MIN(idle_ms(&wait->parties[i]), wait->waited_ms));
    }
    for (size_t i = 0; still_ms >= RDZV_LONG_CALL_MS && i < wait->party_count; i++) {
        struct party *party = &wait->parties[i];

        party->is_busy = party->role == ROLE_HAS_NOT_ENTERED &&
                         party_condition(party) > CONDITION_STOPPED &&
                         idle_ms(party) < still_ms / 2;
    }
}

/* Takes the wait's own causes, if it has any. Until it has a next wait, it is its own end. */
static void begin_visit(struct wait *wait, struct wait *caller)
{
    wait->caller = caller ? caller : wait;
    if (wait->kind == WAIT_ALL_ENTERED)
        wait->suspicion = SUSPICION_CALL;
    mark_busy(wait);
    for (size_t i = 0; i < wait->party_count; i++) {
        const struct party *party = &wait->parties[i];
        enum suspicion suspicion =
            party->role == ROLE_DIFFERS ? SUSPICION_DEADLOCK : graph_suspicion(party);

        if (suspicion > wait->suspicion ||
            (suspicion > SUSPICION_NONE && suspicion == wait->suspicion &&
             party_condition(party) < party_condition(wait->via))) {
            wait->suspicion = suspicion;
            wait->via = party;
        }
    }
}

static void lead_on(struct wait *wait, const struct party *via, enum suspicion suspicion)
{
    wait->suspicion = suspicion;
    wait->via = via;
    wait->next = wait_behind(via);
}

/* Returns a wait that must be visited before this one can go on, or NULL when it is done. */
static struct wait *continue_visit(struct wait *wait)
{
    for (; wait->cursor < wait->party_count && wait->suspicion < SUSPICION_DEADLOCK;
         wait->cursor++) {
        const struct party *party = &wait->parties[wait->cursor];
        struct wait *next = wait_behind(party);

        if (!next)
            continue;
        if (!next->caller)
            return next;
        if (!next->end) {
            /* It is on the stack. Each wait from here back to it takes this end, in its turn. */
            lead_on(wait, party, SUSPICION_DEADLOCK);
            wait->end = next;
            return NULL;
        }
        if (next->suspicion > wait->suspicion)
            lead_on(wait, party, next->suspicion);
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

    for (size_t i = 0; i < wait->party_count; i++)
        count += wait->parties[i].role == ROLE_WAITS;
    return count;
}

const struct party *graph_first_waiter(const struct wait *wait)
{
    const struct party *party = wait->parties;

    while (party->role != ROLE_WAITS)
        party++;
    return party;
}

/* A circle ends at the call with the fewest ranks in it, since they are the odd ones out. */
static struct wait *mark_circle(struct wait *start)
{
    struct wait *head = NULL;
    size_t fewest = SIZE_MAX;

    for (struct wait *wait = start; !wait->is_in_circle; wait = wait->next) {
        size_t count = count_waiters(wait);

        wait->is_in_circle = true;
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

        if (wait->end == wait && wait->next && !wait->is_in_circle) {
            wait->end = mark_circle(wait);
            wait->end->end = wait->end;
        }
    }
    for (size_t i = 0; i < waits->count; i++)
        waits->items[i].end = waits->items[i].end->end;
}

bool graph_blames(const struct wait *end, const struct party *party)
{
    if (end->is_in_circle)
        return party->role == ROLE_WAITS;
    if (end->kind == WAIT_MISMATCH)
        return party->role == ROLE_DIFFERS;
    return end->kind == WAIT_FOR_RANKS && graph_suspicion(party) == end->suspicion;
}

/* One rank that stands still is enough on each side. A waiter may work on past a posted receive. */
static uint64_t sides_idle_ms(const struct wait *end)
{
    uint64_t waiters_ms = 0, blamed_ms = 0;

    for (const struct party *party = end->parties; party < end->parties + end->party_count;
         party++) {
        if (graph_blames(end, party))
            blamed_ms = MAX(blamed_ms, idle_ms(party));
        else if (party_waits(party))
            waiters_ms = MAX(waiters_ms, idle_ms(party));
    }
    return MIN(waiters_ms, blamed_ms);
}

uint64_t graph_hung_ms(const struct wait *end)
{
    uint64_t hung_ms = end->waited_ms;

    if (!end->is_in_circle)
        return MIN(hung_ms, sides_idle_ms(end));
    hung_ms = MIN(hung_ms, idle_ms(end->via));
    for (const struct wait *wait = end->next; wait != end; wait = wait->next)
        hung_ms = MIN(hung_ms, MIN(wait->waited_ms, idle_ms(wait->via)));
    return hung_ms;
}
