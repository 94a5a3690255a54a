/* SPDX-License-Identifier: MIT */
/* Chooses which of the graph's findings to tell, and in which order. */
#include "diagnosis/verdict.h"

#include <stdlib.h>

#include "common/error.h"
#include "common/ranges.h"
#include "common/text.h"
#include "diagnosis/key_waits.h"
#include "diagnosis/sentences.h"
#include "diagnosis/stacks.h"

enum {
    HEADLINES_MAX = 8,
    NOTES_MAX = 8,
    REMARKS_MAX = 2, /* Among them. */
    MISSING_MAX = 64,
};

struct writer {
    const struct verdict_options *options;
    struct rank_table table;
    struct waits waits;
    struct verdict *verdict;
    bool failed;
};

static bool is_asked_job(const struct writer *writer, struct rdzv_bytes job)
{
    return !writer->options->job || rdzv_bytes_equal(job, rdzv_str(writer->options->job));
}

static struct rdzv_buffer begin_line(const struct writer *writer, struct rdzv_bytes job)
{
    struct rdzv_buffer line = {0};

    if (!is_asked_job(writer, job))
        rdzv_buffer_printf(&line, "job %s: ", RDZV_ESCAPED(job));
    return line;
}

static void append(struct writer *writer, json_t *list, json_t *item)
{
    writer->failed |= json_array_append_new(list, item) != 0;
}

static json_t *finish_line(struct rdzv_buffer *line)
{
    json_t *text = line->failed ? NULL : json_stringn((const char *)line->data, line->size);

    rdzv_buffer_free(line);
    return text;
}

/* A missing rank shows at once. The rest could be a slow call, or reports that were taken apart. */
static bool is_worth_telling(const struct wait *end)
{
    if (end->is_in_cycle)
        return graph_hung_ms(end) >= RDZV_LONG_CALL_MS;
    return end->certainty >= CERTAINTY_SURE || end->waited_ms >= RDZV_LONG_CALL_MS;
}

struct finding {
    struct wait *end;
    uint64_t hung_ms;
};

/* What has lasted comes first, so that a passing wait for a busy rank never hides a hang. */
static int compare_findings(const void *left, const void *right)
{
    const struct finding *a = left, *b = right;
    int order = COMPARE(b->hung_ms >= RDZV_LONG_CALL_MS, a->hung_ms >= RDZV_LONG_CALL_MS);

    if (order == 0)
        order = COMPARE(a->end->kind == WAIT_ALL_ENTERED, b->end->kind == WAIT_ALL_ENTERED);
    if (order == 0)
        order = COMPARE(b->end->certainty, a->end->certainty);
    if (order == 0)
        order = COMPARE(b->hung_ms, a->hung_ms);
    if (order == 0)
        order = COMPARE(b->end->waited_ms, a->end->waited_ms);
    return order ? order : COMPARE(a->end, b->end);
}

/* An end whose causes have all been named needs no sentence of its own. */
static void choose_headline(struct wait *end)
{
    end->headline =
        end->certainty == CERTAINTY_DEADLOCK || end->kind == WAIT_ALL_ENTERED ? end : NULL;
    for (size_t i = 0; i < end->participant_count; i++) {
        struct process *process = end->participants[i].process;

        if (!graph_blames(end, &end->participants[i]))
            continue;
        if (!process || !process->named_by)
            end->headline = end;
        if (process && !process->named_by)
            process->named_by = end;
    }
    if (!end->headline)
        end->headline = end->via->process->named_by;
}

static bool is_behind(const struct wait *wait, const struct wait *headline)
{
    return wait && wait != headline && !wait->is_in_cycle && wait->end->headline == headline;
}

/* Returns the wait with the longest way to the headline's cause, or NULL if none is behind it. */
static const struct wait *find_behind(const struct writer *writer, const struct wait *headline,
                                      struct rdzv_ranges *ranks)
{
    const struct wait *deepest = NULL;

    for (size_t i = 0; i < writer->table.process_count; i++) {
        const struct process *process = &writer->table.processes[i];

        if (!is_behind(process->wait, headline))
            continue;
        if (ranks->count == 0 || process->rank > ranks->run_last)
            rdzv_ranges_add(ranks, process->rank);
        if (!deepest || process->wait->depth > deepest->depth)
            deepest = process->wait;
    }
    return deepest;
}

static bool daemon_says_as_much(const struct wait *end)
{
    return end->call->report.flags & RDZV_CALL_IN_DAEMON && end->certainty != CERTAINTY_DEADLOCK &&
           (!end->via || participant_condition(end->via) > CONDITION_HOLDS_GIL ||
            participant_condition(end->via) == CONDITION_CLOSED);
}

static void write_headline(struct writer *writer, const struct wait *end)
{
    struct rdzv_buffer line = begin_line(writer, end->call->source->job);

    if (sentence_for_end(&line, end))
        sentence_add_place(&line, end->via->process);
    writer->verdict->headline = finish_line(&line);
    writer->failed |= !writer->verdict->headline;
}

static void tell(struct writer *writer, const struct wait *end)
{
    struct rdzv_ranges ranks = {0};
    const struct wait *deepest = find_behind(writer, end, &ranks);

    if (daemon_says_as_much(end) &&
        (!deepest || (deepest->depth == 0 && daemon_says_as_much(deepest))))
        return;

    struct rdzv_buffer line = begin_line(writer, end->call->source->job);
    sentence_for_end(&line, end);
    append(writer, writer->verdict->lines, finish_line(&line));
    if (!deepest)
        return;
    line = begin_line(writer, end->call->source->job);
    sentence_for_chain(&line, rdzv_ranges_finish(&ranks), ranks.count > 1, deepest);
    append(writer, writer->verdict->lines, finish_line(&line));
}

static json_t *describe_participant(const struct participant *participant)
{
    const struct process *process = participant->process;
    char host[RDZV_LABEL_MAX + 1];

    return json_pack("{sI ss? so ss}", "rank", (json_int_t)participant->rank, "host",
                     process ? sentence_host(host, process->host) : NULL, "pid",
                     process ? json_integer(process->pid) : json_null(), "state",
                     condition_name(participant_condition(participant)));
}

static const char *kind_of(const struct wait *end)
{
    if (end->is_in_cycle)
        return "cycle";
    return end->kind == WAIT_MISMATCH    ? "mismatch"
           : end->kind == WAIT_FOR_RANKS ? "missing"
                                         : "all entered";
}

static json_int_t as_integer(uint64_t number)
{
    return (json_int_t)MIN(number, INT64_MAX);
}

static void describe_stuck(struct writer *writer, const struct wait *end)
{
    const struct participant *first = end->is_in_cycle ? graph_first_waiter(end) : end->via;
    json_t *missing = json_array();
    json_int_t omitted = 0;

    if (first)
        append(writer, missing, describe_participant(first));
    if (first && first->process)
        sentence_host(writer->verdict->host, first->process->host);
    for (const struct participant *participant = end->participants;
         participant < end->participants + end->participant_count; participant++) {
        if (participant == first || !graph_blames(end, participant))
            continue;
        if (json_array_size(missing) < MISSING_MAX)
            append(writer, missing, describe_participant(participant));
        else
            omitted++;
    }

    json_t *number = end->call->report.flags & RDZV_CALL_NUMBERED
                         ? json_integer(as_integer(call_number(end->call)))
                         : json_null();
    /* clang-format off */
    writer->verdict->stuck = json_pack("{ss ss ss ss so sI so sI}",
        "kind", kind_of(end),
        "job", RDZV_ESCAPED(end->call->source->job),
        "group", GROUP_OF(end->call),
        "operation", RDZV_ESCAPED(end->call->report.operation),
        "call_number", number,
        "waited_ms", as_integer(end->waited_ms),
        "missing", missing,
        "missing_omitted", omitted);
    /* clang-format on */
}

static void tell_findings(struct writer *writer, const struct finding *findings, size_t count)
{
    size_t headlines = 0;

    for (size_t i = 0; i < count; i++) {
        choose_headline(findings[i].end);
        writer->verdict->hung_ms = MAX(writer->verdict->hung_ms, findings[i].hung_ms);
    }
    for (size_t i = 0; i < count; i++) {
        if (findings[i].end->headline == findings[i].end && headlines++ < HEADLINES_MAX)
            tell(writer, findings[i].end);
    }
    if (headlines > HEADLINES_MAX && json_array_size(writer->verdict->lines) > 0)
        append(writer, writer->verdict->lines,
               json_sprintf("and %zu more calls wait", headlines - HEADLINES_MAX));
    if (count > 0) {
        write_headline(writer, findings[0].end);
        describe_stuck(writer, findings[0].end);
    }
}

struct world {
    uint64_t idle_ms;
    uint64_t oldest_ms; /* Of its waits that have a cause. */
};

static void survey_worlds(struct world *worlds, const struct rank_table *table,
                          const struct waits *waits)
{
    for (size_t i = 0; i < table->source_count; i++)
        worlds[i].idle_ms = RDZV_NEVER;
    for (size_t i = 0; i < table->source_count; i++) {
        struct world *world = &worlds[table->sources[i].world];

        world->idle_ms = MIN(world->idle_ms, table->sources[i].process->idle_ms);
    }
    for (const struct wait *wait = waits->items; wait < waits->items + waits->count; wait++) {
        struct world *world = &worlds[wait->call->source->world];

        if (wait->end == wait && wait->certainty > CERTAINTY_CALL && is_worth_telling(wait))
            world->oldest_ms = MAX(world->oldest_ms, wait->waited_ms);
    }
}

/*
 * On a CUDA stream, a call that all have entered may be queued behind another, on any of its ranks
 * or of their peers. So it is told only if its world has no older wait with a cause, and it hangs
 * only if its whole world stands still.
 */
static size_t gather_findings(struct finding *findings, struct waits *waits,
                              const struct world *worlds)
{
    size_t count = 0;

    for (struct wait *wait = waits->items; wait < waits->items + waits->count; wait++) {
        const struct world *world = &worlds[wait->call->source->world];

        if (wait->end != wait || !is_worth_telling(wait))
            continue;
        if (wait->kind != WAIT_ALL_ENTERED)
            findings[count++] = (struct finding){wait, graph_hung_ms(wait)};
        else if (!world->oldest_ms ||
                 rdzv_after(world->oldest_ms, RDZV_LONG_CALL_MS) < wait->waited_ms)
            findings[count++] = (struct finding){wait, MIN(wait->waited_ms, world->idle_ms)};
    }
    return count;
}

static void write_findings(struct writer *writer)
{
    if (writer->waits.count == 0)
        return;

    struct finding *findings = calloc(writer->waits.count, sizeof(*findings));
    struct world *worlds = calloc(writer->table.source_count, sizeof(*worlds));

    if (findings && worlds) {
        survey_worlds(worlds, &writer->table, &writer->waits);

        size_t count = gather_findings(findings, &writer->waits, worlds);
        qsort(findings, count, sizeof(*findings), compare_findings);
        tell_findings(writer, findings, count);
    } else {
        writer->failed = true;
    }
    free(worlds);
    free(findings);
}

static void write_note(struct writer *writer, const struct process *first,
                       const struct process *end, enum condition condition)
{
    struct rdzv_ranges ranks = {0};
    const struct process *lowest = NULL;
    json_t *notes = writer->verdict->notes;

    for (const struct process *process = first; process < end; process++) {
        if (process->condition != condition || process->named_by ||
            (lowest && process->rank == ranks.run_last))
            continue;
        lowest = lowest ? lowest : process;
        rdzv_ranges_add(&ranks, process->rank);
    }
    if (!lowest || json_array_size(notes) >= NOTES_MAX)
        return;

    struct rdzv_buffer line = begin_line(writer, first->job);
    sentence_for_condition(&line, rdzv_ranges_finish(&ranks), ranks.count > 1, lowest);
    append(writer, notes, finish_line(&line));
    if (!writer->verdict->blind_note &&
        (condition == CONDITION_CANNOT_REPORT || condition == CONDITION_NO_REPORT))
        writer->verdict->blind_note =
            json_string_value(json_array_get(notes, json_array_size(notes) - 1));
}

/* A stopped worker, say, may be why a rank is missing. */
static void write_remark(struct writer *writer, const struct process *process)
{
    if (!process->named_by || process->remark.size == 0 ||
        json_array_size(writer->verdict->notes) >= REMARKS_MAX)
        return;

    struct rdzv_buffer line = begin_line(writer, process->job);
    sentence_for_remark(&line, process);
    append(writer, writer->verdict->notes, finish_line(&line));
}

/* A job in which no rank reports may have no collectives at all, so that is not worth a note. */
static void write_notes(struct writer *writer)
{
    const struct process *processes = writer->table.processes;
    const struct call *too_large = writer->waits.too_large;

    for (size_t first = 0, end = 0; first < writer->table.process_count; first = end) {
        bool some_report = false;

        end = rank_table_end_of_job(&writer->table, first);
        for (size_t i = first; i < end; i++) {
            some_report |= processes[i].idle_ms != RDZV_NEVER;
            write_remark(writer, &processes[i]);
        }
        for (enum condition condition = 0; condition < CONDITION_RUNNING; condition++) {
            if (condition != CONDITION_ENDED)
                write_note(writer, processes + first, processes + end, condition);
        }
        if (some_report)
            write_note(writer, processes + first, processes + end, CONDITION_NO_REPORT);
    }
    if (too_large)
        append(writer, writer->verdict->notes,
               json_sprintf(
                   "group \"%s\" lists far more ranks than report, so its wait was not followed",
                   GROUP_OF(too_large)));
}

static void write_stacks(struct writer *writer)
{
    size_t count = writer->table.process_count;
    struct rank_stack *stacks = calloc(count + 1, sizeof(*stacks));

    for (size_t i = 0; stacks && i < count; i++) {
        const struct process *process = &writer->table.processes[i];

        stacks[i] = (struct rank_stack){
            .job = is_asked_job(writer, process->job) ? rdzv_str("") : process->job,
            .rank = process->rank,
            .is_blamed = process->named_by != NULL,
            .frames = process->stack,
        };
    }
    writer->verdict->stacks = stacks ? stacks_group(stacks, count) : NULL;
    writer->failed |= !writer->verdict->stacks;
    free(stacks);
}

static void write_verdict(struct writer *writer)
{
    struct verdict *verdict = writer->verdict;
    size_t stopped = 0, alive = 0;

    for (size_t i = 0; i < writer->table.process_count; i++) {
        const struct process *process = &writer->table.processes[i];

        verdict->idle_ms = MIN(verdict->idle_ms, process->idle_ms);
        verdict->knows_a_stack |= process->stack.count > 0;
        stopped += process->condition == CONDITION_STOPPED;
        alive += process->condition > CONDITION_ENDED;
    }
    verdict->all_are_stopped = stopped > 0 && stopped == alive;
    graph_follow(&writer->waits);
    write_findings(writer);
    write_notes(writer);
    if (writer->options->has_stacks)
        write_stacks(writer);
}

enum rdzv_status verdict_reach(struct rdzv_bytes reports, const struct verdict_options *options,
                               struct verdict *out)
{
    struct writer writer = {.options = options, .verdict = out};

    *out = (struct verdict){
        .lines = json_array(), .notes = json_array(), .stuck = json_null(), .idle_ms = RDZV_NEVER};
    writer.failed = !out->lines || !out->notes || !rank_table_build(&writer.table, reports) ||
                    !waits_find(&writer.waits, &writer.table) ||
                    !key_waits_add(&writer.waits, &writer.table, options->store_ms);
    if (!writer.failed)
        write_verdict(&writer);
    waits_free(&writer.waits);
    rank_table_free(&writer.table);
    return writer.failed || !out->stuck ? rdzv_fail_nomem("the verdict") : RDZV_OK;
}

void verdict_free(struct verdict *verdict)
{
    json_decref(verdict->lines);
    json_decref(verdict->headline);
    json_decref(verdict->notes);
    json_decref(verdict->stuck);
    json_decref(verdict->stacks);
    *verdict = (struct verdict){0};
}
