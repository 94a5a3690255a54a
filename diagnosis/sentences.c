/* SPDX-License-Identifier: MIT */
/* A sentence claims no more than the reports show: an old report gives "had", never "has". */
#include "diagnosis/sentences.h"

#include <inttypes.h>

#include "common/ranges.h"
#include "common/text.h"
#include "common/units.h"
#include "diagnosis/stacks.h"

enum {
    STEPS_MAX = 4, /* Of a chain or a cycle. */
    CLAUSES_MAX = 3,
};

static const struct {
    const char *name;
    const char *one, *many;
} conditions[] = {
    [CONDITION_KILLED_FOR_MEMORY] = {"killed for memory", "was killed for lack of memory",
                                     "were killed for lack of memory"},
    [CONDITION_ENDED] = {"ended", "has ended", "have ended"},
    [CONDITION_STOPPED] = {"stopped", "is stopped", "are stopped"},
    [CONDITION_BLOCKED] = {"blocked", "is blocked in the kernel", "are blocked in the kernel"},
    [CONDITION_CLOSED] = {"dead", "seems dead, since its connection closed",
                          "seem dead, since their connections closed"},
    [CONDITION_HOLDS_GIL] = {"holds the GIL", "holds the GIL", "hold the GIL"},
    [CONDITION_DISCONNECTED] = {"disconnected", "is disconnected", "are disconnected"},
    [CONDITION_SILENT] = {"silent", "has been silent", "are silent"},
    [CONDITION_OLD_REPORT] = {"old report", "has only an old report", "have only old reports"},
    [CONDITION_CANNOT_REPORT] = {"cannot report", "cannot report its calls",
                                 "cannot report their calls"},
    [CONDITION_RUNNING] = {"running", "is running", "are running"},
    [CONDITION_NO_REPORT] = {"no report", "has sent no report", "have sent no report"},
};

/* Some of a wait's participants. */
struct side {
    struct rdzv_ranges ranks;
    const struct participant *first;
};

const char *condition_name(enum condition condition)
{
    return conditions[condition].name;
}

const char *sentence_host(char out[RDZV_LABEL_MAX + 1], struct rdzv_bytes host)
{
    return rdzv_copy_printable(out, RDZV_LABEL_MAX + 1, host);
}

static void add_to_side(struct side *side, const struct participant *participant)
{
    if (!side->first)
        side->first = participant;
    rdzv_ranges_add(&side->ranks, participant->rank);
}

static void find_side(struct side *out, const struct wait *wait, enum role role)
{
    *out = (struct side){0};
    for (size_t i = 0; i < wait->participant_count; i++) {
        if (wait->participants[i].role == role)
            add_to_side(out, &wait->participants[i]);
    }
}

static void say_rank(struct rdzv_buffer *out, uint32_t rank, const struct process *process)
{
    char host[RDZV_LABEL_MAX + 1];

    rdzv_buffer_printf(out, "rank %" PRIu32, rank);
    if (process)
        rdzv_buffer_printf(out, " (%s, pid %" PRIu32 ")", sentence_host(host, process->host),
                           process->pid);
}

static void say_side(struct rdzv_buffer *out, struct side *side)
{
    if (side->ranks.count == 1)
        say_rank(out, side->first->rank, side->first->process);
    else
        rdzv_buffer_printf(out, "%s", rdzv_ranges_finish(&side->ranks));
}

void sentence_add_place(struct rdzv_buffer *out, const struct process *process)
{
    char place[RDZV_LABEL_MAX + 1] = "";

    if (process)
        stacks_describe_place(place, process->stack);
    if (place[0])
        rdzv_buffer_printf(out, ", at %s", place);
}

static void say_operation(struct rdzv_buffer *out, const struct call *call)
{
    const struct rdzv_call_report *report = &call->report;

    rdzv_buffer_printf(out, "%s",
                       report->operation.size ? RDZV_ESCAPED(report->operation) : "call");
    if (report->flags & RDZV_CALL_NUMBERED)
        rdzv_buffer_printf(out, " #%" PRIu64, call_number(call));
}

static void say_call(struct rdzv_buffer *out, const struct call *call)
{
    say_operation(out, call);
    if (call->report.group.size > 0)
        rdzv_buffer_printf(out, " of \"%s\"", GROUP_OF(call));
}

/* A reporter's note is more exact than our words, but only for the state that came with it. */
static void say_condition(struct rdzv_buffer *out, const struct process *process)
{
    enum condition condition = process ? process->condition : CONDITION_NO_REPORT;
    const struct source *source = process ? process->condition_source : NULL;
    char note[RDZV_REPORT_TEXT_MAX + 1];

    if (source && source->report.note.size > 0 &&
        (condition <= CONDITION_BLOCKED || condition == CONDITION_HOLDS_GIL ||
         condition == CONDITION_CANNOT_REPORT)) {
        rdzv_buffer_printf(out, "%s", rdzv_escape(note, sizeof(note), source->report.note));
        return;
    }
    rdzv_buffer_printf(out, "%s", conditions[condition].one);
    if (source && condition == CONDITION_SILENT)
        rdzv_buffer_printf(out, " for %s", RDZV_DURATION(source->silent_ms));
    else if (source && condition == CONDITION_OLD_REPORT)
        rdzv_buffer_printf(out, ", from %s ago", RDZV_DURATION(source->read_ms));
}

/* "; the first is rank 4 (node2, pid 70), which exited with status 1" */
static void say_first(struct rdzv_buffer *out, const struct process *first)
{
    if (!first)
        return;
    rdzv_buffer_printf(out, "; the first is ");
    say_rank(out, first->rank, first);
    if (first->condition_source->report.note.size > 0 && first->condition < CONDITION_RUNNING) {
        rdzv_buffer_printf(out, ", which ");
        say_condition(out, first);
    }
}

void sentence_for_remark(struct rdzv_buffer *out, const struct process *process)
{
    char remark[RDZV_REPORT_TEXT_MAX + 1];

    say_rank(out, process->rank, process);
    rdzv_buffer_printf(out, " %s", rdzv_escape(remark, sizeof(remark), process->remark));
}

void sentence_for_condition(struct rdzv_buffer *out, const char *ranks, bool are_many,
                            const struct process *first)
{
    if (are_many) {
        rdzv_buffer_printf(out, "%s %s", ranks, conditions[first->condition].many);
        say_first(out, first);
    } else {
        say_rank(out, first->rank, first);
        rdzv_buffer_printf(out, " ");
        say_condition(out, first);
    }
}

/* A rank whose report shows that it is missing needs no word about its other reports. */
static enum condition condition_to_say(const struct participant *participant)
{
    enum condition condition = participant_condition(participant);

    return participant->role == ROLE_HAS_NOT_ENTERED && condition > CONDITION_HOLDS_GIL
               ? CONDITION_RUNNING
               : condition;
}

static void say_absence(struct rdzv_buffer *out, const struct wait *wait, struct side *side)
{
    bool is_one = side->ranks.count == 1;
    const char *verb = wait->call->report.flags & RDZV_CALL_MESSAGE ? "matched" : "entered";
    enum condition condition = condition_to_say(side->first);
    enum role role = side->first->role;

    if (wait->call->report.flags & RDZV_CALL_MAY_BE_DONE && role != ROLE_HAD_ENTERED)
        role = ROLE_UNKNOWN;
    say_side(out, side);
    if (condition != CONDITION_RUNNING) {
        rdzv_buffer_printf(out, " %s", is_one ? "" : conditions[condition].many);
        if (is_one)
            say_condition(out, side->first->process);
        rdzv_buffer_printf(out, ", and");
    }
    if (role == ROLE_HAS_NOT_ENTERED)
        rdzv_buffer_printf(out, " %s not %s it", is_one ? "has" : "have", verb);
    else if (role == ROLE_HAD_NOT_ENTERED)
        rdzv_buffer_printf(out, " had not %s it when last seen", verb);
    else if (role == ROLE_HAD_ENTERED)
        rdzv_buffer_printf(out, " %s inside it when last seen", is_one ? "was" : "were");
    else
        rdzv_buffer_printf(out, " may not have %s it", verb);
    if (!is_one)
        say_first(out, side->first->process);
}

/* Beside a sure cause, a rank that does not answer is worth a word. Weaker suspects are not. */
static bool is_named(const struct wait *end, const struct participant *participant)
{
    return graph_blames(end, participant) || graph_certainty(participant) == CERTAINTY_LIKELY;
}

static bool share_clause(const struct participant *a, const struct participant *b)
{
    return a->role == b->role && condition_to_say(a) == condition_to_say(b);
}

static bool has_clause(const struct participant *participant,
                       const struct participant *const *firsts, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        if (share_clause(participant, firsts[i]))
            return true;
    }
    return false;
}

/* Gathers the named ranks like the last of @p firsts. Returns one that has no clause yet. */
static const struct participant *gather_clause(struct side *out, const struct wait *end,
                                               const struct participant *const *firsts,
                                               size_t count)
{
    const struct participant *next = NULL;

    *out = (struct side){.first = firsts[count - 1]};
    for (size_t i = 0; i < end->participant_count; i++) {
        const struct participant *participant = &end->participants[i];

        if (!is_named(end, participant))
            continue;
        if (share_clause(participant, firsts[count - 1]))
            add_to_side(out, participant);
        else if (!has_clause(participant, firsts, count) &&
                 (!next || graph_certainty(participant) > graph_certainty(next)))
            next = participant;
    }
    return next;
}

static bool say_causes(struct rdzv_buffer *out, const struct wait *end)
{
    const struct participant *firsts[CLAUSES_MAX], *next = end->via;
    size_t count = 0;
    struct side side;

    while (next && count < CLAUSES_MAX) {
        firsts[count++] = next;
        next = gather_clause(&side, end, firsts, count);
        rdzv_buffer_printf(out, "; ");
        say_absence(out, end, &side);
        if (count == 1 && next)
            sentence_add_place(out, end->via->process);
    }
    if (next)
        rdzv_buffer_printf(out, "; more ranks may be missing");
    return count == 1;
}

/* One rank against many that have no fault is itself suspect: the call may be on its path alone. */
static bool stands_alone(const struct wait *end)
{
    for (size_t i = 0; end->is_alone && i < end->participant_count; i++) {
        const struct participant *participant = &end->participants[i];
        enum condition condition = participant_condition(participant);

        if (participant_waits(participant))
            continue;
        if (condition < CONDITION_RUNNING && condition != CONDITION_ENDED &&
            condition != CONDITION_CLOSED)
            return false;
        /* A rank that has long been held up elsewhere has a reason to be missing. */
        if (graph_certainty(participant) == CERTAINTY_NONE &&
            participant->process->wait->waited_ms >= MIN(RDZV_LONG_CALL_MS, end->waited_ms / 2))
            return false;
    }
    return end->is_alone && end->participant_count > 2;
}

/* "ranks 0-2 in all_reduce #5 of "tp" for 4m", and the place if it is one rank. */
static void say_waiters(struct rdzv_buffer *out, const struct wait *wait, bool is_alone)
{
    struct side side;

    find_side(&side, wait, ROLE_WAITS);
    if (is_alone || wait->is_in_cycle)
        say_side(out, &side);
    else
        rdzv_buffer_printf(out, "%s", rdzv_ranges_finish(&side.ranks));
    rdzv_buffer_printf(out, is_alone ? " alone is in " : " in ");
    say_call(out, wait->call);
    rdzv_buffer_printf(out, " for %s", RDZV_DURATION(wait->waited_ms));
    if (side.ranks.count == 1)
        sentence_add_place(out, side.first->process);
}

static void say_signature(struct rdzv_buffer *out, const struct call *call, bool with_arguments)
{
    say_operation(out, call);
    if (with_arguments)
        rdzv_buffer_printf(out, " with %s", RDZV_ESCAPED(call->report.arguments));
}

static bool differs_like(const struct participant *participant, const struct participant *first,
                         bool in_arguments)
{
    return participant->role == ROLE_DIFFERS &&
           rdzv_bytes_equal(participant->call->report.operation, first->call->report.operation) &&
           (!in_arguments ||
            rdzv_bytes_equal(participant->call->report.arguments, first->call->report.arguments));
}

static void say_mismatch_side(struct rdzv_buffer *out, struct side *side, const struct call *call,
                              bool in_arguments)
{
    say_side(out, side);
    rdzv_buffer_printf(out, side->ranks.count == 1 ? " is in " : " are in ");
    say_signature(out, call, in_arguments);
    if (side->ranks.count == 1)
        sentence_add_place(out, side->first->process);
}

static void say_mismatch(struct rdzv_buffer *out, const struct wait *end)
{
    bool in_arguments =
        rdzv_bytes_equal(end->via->call->report.operation, end->call->report.operation);
    struct side odd = {0}, others = {0}, rest;

    for (size_t i = 0; i < end->participant_count; i++) {
        if (end->participants[i].role == ROLE_DIFFERS)
            add_to_side(differs_like(&end->participants[i], end->via, in_arguments) ? &odd
                                                                                    : &others,
                        &end->participants[i]);
    }
    rdzv_buffer_printf(out,
                       "different %s in \"%s\" for %s: ", in_arguments ? "arguments" : "operations",
                       GROUP_OF(end->call), RDZV_DURATION(end->waited_ms));
    say_mismatch_side(out, &odd, end->via->call, in_arguments);
    rdzv_buffer_printf(out, ", but ");
    find_side(&rest, end, ROLE_WAITS);
    say_mismatch_side(out, &rest, end->call, in_arguments);
    if (others.first)
        rdzv_buffer_printf(out, "; yet other calls are made by %s",
                           rdzv_ranges_finish(&others.ranks));
    find_side(&rest, end, ROLE_HAS_NOT_ENTERED);
    if (rest.first)
        rdzv_buffer_printf(out, "; %s %s not entered it", rdzv_ranges_finish(&rest.ranks),
                           rest.ranks.count == 1 ? "has" : "have");
}

static void say_cycle(struct rdzv_buffer *out, const struct wait *end)
{
    const struct wait *wait = end;
    size_t steps = 0;

    rdzv_buffer_printf(out, "a cycle of waits: ");
    do {
        if (++steps <= STEPS_MAX) {
            rdzv_buffer_printf(out, steps > 1 ? "; " : "");
            say_waiters(out, wait, false);
            rdzv_buffer_printf(out, ", waiting for rank %" PRIu32, wait->via->rank);
        }
        wait = wait->next;
    } while (wait != end);
    if (steps > STEPS_MAX)
        rdzv_buffer_printf(out, "; and so on, through %zu calls in all", steps);
}

static void say_nobody_missing(struct rdzv_buffer *out, const struct wait *end)
{
    rdzv_buffer_printf(out, "; ");
    if (end->is_matched) {
        rdzv_buffer_printf(out, "its peer has matched it");
    } else if (end->unsure_peer) {
        say_rank(out, end->unsure_peer->rank, end->unsure_peer);
        rdzv_buffer_printf(out, " waits elsewhere, and may not have matched it");
    } else if (end->call->report.flags & RDZV_CALL_MESSAGE) {
        rdzv_buffer_printf(out, "its peer, that group's rank %" PRIu32 ", has sent no report",
                           end->call->report.peer);
    } else {
        rdzv_buffer_printf(out, "every rank %shas entered it",
                           end->has_all_ranks ? "" : "that reports ");
    }
}

bool sentence_for_end(struct rdzv_buffer *out, const struct wait *end)
{
    if (end->is_in_cycle) {
        say_cycle(out, end);
    } else if (end->kind == WAIT_MISMATCH) {
        say_mismatch(out, end);
    } else if (end->kind == WAIT_FOR_RANKS) {
        say_waiters(out, end, stands_alone(end));
        return say_causes(out, end);
    } else {
        say_waiters(out, end, false);
        say_nobody_missing(out, end);
    }
    return false;
}

void sentence_for_chain(struct rdzv_buffer *out, const char *ranks, bool are_many,
                        const struct wait *deepest)
{
    const struct wait *wait = deepest;

    rdzv_buffer_printf(out, "as a result, %s %s too: rank %" PRIu32, ranks,
                       are_many ? "wait" : "waits", graph_first_waiter(wait)->rank);
    for (size_t steps = 0; wait; wait = wait->next) {
        bool is_last = !wait->next || wait->is_in_cycle;

        if (++steps < STEPS_MAX || is_last) {
            rdzv_buffer_printf(out, steps == 1           ? " in "
                                    : steps <= STEPS_MAX ? ", which waits in "
                                                         : ", and so on up to ");
            say_call(out, wait->call);
            if (wait->kind == WAIT_FOR_RANKS && !wait->is_in_cycle)
                rdzv_buffer_printf(out, " for rank %" PRIu32, wait->via->rank);
        }
        if (is_last)
            break;
    }
}
