/* SPDX-License-Identifier: MIT */
/* Matches reports by sorting them, so that no choice of names can make it slow. */
#include "diagnosis/rank_table.h"

#include <stdlib.h>

#include "common/clock.h"
#include "common/text.h"

enum {
    STALE_MS = 2000,      /* A reporter reads the calls anew for a probe, unless it cannot. */
    OLD_MS = 10 * 1000,   /* Well beyond the time from a probe to the last page of reports. */
    SAME_PROBE_MS = 1000, /* Reports that came this close together describe one moment. */
};

int rank_table_compare_texts(struct rdzv_bytes a, struct rdzv_bytes b)
{
    return a.size != b.size || a.size == 0 ? COMPARE(a.size, b.size)
                                           : memcmp(a.data, b.data, a.size);
}

static enum condition condition_of_state(uint32_t state)
{
    switch (state) {
    case RDZV_RANK_HOLDS_GIL:
        return CONDITION_HOLDS_GIL;
    case RDZV_RANK_STOPPED:
        return CONDITION_STOPPED;
    case RDZV_RANK_BLOCKED:
        return CONDITION_BLOCKED;
    case RDZV_RANK_ENDED:
        return CONDITION_ENDED;
    case RDZV_RANK_KILLED_FOR_MEMORY:
        return CONDITION_KILLED_FOR_MEMORY;
    default:
        return CONDITION_RUNNING;
    }
}

static enum condition condition_of(const struct source *source)
{
    enum condition said = condition_of_state(source->report.state);
    bool is_recent = source->contact == RDZV_CONTACT_ANSWERED && source->age_ms <= OLD_MS;

    /* An end is final. Any other state may have passed since an old report. */
    if (said <= CONDITION_ENDED || (is_recent && said != CONDITION_RUNNING))
        return said;
    if (source_is_launcher(source))
        return CONDITION_NO_REPORT;
    if (source->contact == RDZV_CONTACT_CLOSED)
        return CONDITION_CLOSED;
    if (source->contact == RDZV_CONTACT_DISCONNECTED)
        return CONDITION_DISCONNECTED;
    if (source->contact != RDZV_CONTACT_ANSWERED)
        return CONDITION_SILENT;
    if (source->report.flags & RDZV_RANK_CANNOT_REPORT)
        return CONDITION_CANNOT_REPORT;
    return is_recent && source->report.stale_ms <= STALE_MS ? CONDITION_RUNNING
                                                            : CONDITION_OLD_REPORT;
}

static bool decode_sources(struct rank_table *table, struct rdzv_bytes reports)
{
    struct rdzv_buffer sources = {0};
    struct rdzv_client_report client;

    while (rdzv_client_report_next(&reports, &client)) {
        struct source source = {.job = client.job,
                                .host = client.host,
                                .contact = client.contact,
                                .silent_ms = client.silent_ms,
                                .age_ms = client.age_ms};

        while (rdzv_rank_report_next(&client.ranks.encoded, &source.report)) {
            if (source_is_launcher(&source))
                source.report.world = rdzv_str("");
            source.read_ms = rdzv_after(source.age_ms, source.report.stale_ms);
            source.condition = condition_of(&source);
            rdzv_buffer_append(&sources, &source, sizeof(source));
        }
    }
    table->sources = (void *)sources.data;
    table->source_count = sources.size / sizeof(struct source);
    return !sources.failed;
}

static int compare_worlds(const struct source *a, const struct source *b)
{
    int order = COMPARE(source_is_launcher(a), source_is_launcher(b));

    if (order == 0)
        order = rank_table_compare_texts(a->job, b->job);
    return order ? order : rank_table_compare_texts(a->report.world, b->report.world);
}

static int compare_identities(const void *left, const void *right)
{
    const struct source *a = left, *b = right;
    int order = compare_worlds(a, b);

    return order ? order : COMPARE(a->report.rank, b->report.rank);
}

/* Of two reports on one rank, the one whose sender is in better contact comes first. */
static int compare_sources(const void *left, const void *right)
{
    const struct source *a = left, *b = right;
    int order = compare_identities(a, b);

    if (order == 0)
        order = COMPARE(a->contact, b->contact);
    return order ? order : COMPARE(a->read_ms, b->read_ms);
}

/* A restarted rank's old client lingers until it is lost. */
static void drop_duplicates(struct rank_table *table)
{
    size_t kept = 1;

    qsort(table->sources, table->source_count, sizeof(struct source), compare_sources);
    for (size_t i = 1; i < table->source_count; i++) {
        const struct source *last = &table->sources[kept - 1];
        struct source source = table->sources[i];

        if (compare_identities(last, &source) == 0)
            continue;
        source.world = last->world + (compare_worlds(last, &source) != 0);
        table->sources[kept++] = source;
    }
    table->source_count = kept;
}

/* Reports that are equal in this order may be about one process. */
static int compare_placements(const struct source *a, const struct source *b)
{
    int order = rank_table_compare_texts(a->job, b->job);

    if (order == 0)
        order = COMPARE(a->report.rank, b->report.rank);
    return order ? order : rank_table_compare_texts(a->host, b->host);
}

/* A launcher's report comes after those of the processes that it may be about. */
static int compare_by_process(const void *left, const void *right)
{
    const struct source *a = *(struct source *const *)left, *b = *(struct source *const *)right;
    int order = compare_placements(a, b);

    if (order == 0)
        order = COMPARE(source_is_launcher(a), source_is_launcher(b));
    return order ? order : COMPARE(a->report.pid, b->report.pid);
}

static void add_evidence(struct process *process, struct source *source)
{
    if (source->condition >= CONDITION_RUNNING && source->report.state == RDZV_RANK_RUNNING &&
        source->contact == RDZV_CONTACT_ANSWERED && source->report.note.size > 0)
        process->remark = source->report.note;
    if (!process->condition_source || source->condition < process->condition) {
        process->condition = source->condition;
        process->condition_source = source;
    }
}

static void add_own_report(struct process *process, struct source *source)
{
    source->process = process;
    add_evidence(process, source);
    if (process->stack.encoded.size == 0)
        process->stack = source->report.stack;
    if (!source_is_launcher(source) && !(source->report.flags & RDZV_RANK_CANNOT_REPORT))
        process->idle_ms =
            MIN(process->idle_ms, rdzv_after(source->report.idle_ms, source->age_ms));
}

static void add_launchers_report(struct process *process, struct source *launcher)
{
    const struct source *own = process->condition_source;

    launcher->process = process;
    /* It has answered since, so the launcher spoke of an earlier state, or an earlier process. */
    if (own->contact == RDZV_CONTACT_ANSWERED &&
        rdzv_after(own->age_ms, SAME_PROBE_MS) < launcher->age_ms)
        return;
    if (launcher->report.stack.encoded.size > 0 &&
        (process->stack.encoded.size == 0 || process->condition != CONDITION_RUNNING))
        process->stack = launcher->report.stack;
    add_evidence(process, launcher);
}

static void add_source(struct rank_table *table, struct source *source,
                       const struct source *previous)
{
    bool is_placed_alike = previous && compare_placements(previous, source) == 0;

    if (is_placed_alike && source_is_launcher(source)) {
        struct process *process = &table->processes[table->process_count];

        /* There is one launcher's report for each rank of a job, so this visits a process once. */
        while (process > table->processes &&
               compare_placements(process[-1].condition_source, source) == 0)
            add_launchers_report(--process, source);
        return;
    }
    if (!is_placed_alike || previous->report.pid != source->report.pid)
        table->processes[table->process_count++] = (struct process){.job = source->job,
                                                                    .host = source->host,
                                                                    .rank = source->report.rank,
                                                                    .pid = source->report.pid,
                                                                    .idle_ms = RDZV_NEVER};
    add_own_report(&table->processes[table->process_count - 1], source);
}

static bool find_processes(struct rank_table *table)
{
    size_t count = table->source_count;
    struct source **order = calloc(count, sizeof(struct source *));

    table->processes = calloc(count, sizeof(*table->processes));
    if (!order || !table->processes) {
        free(order);
        return false;
    }
    for (size_t i = 0; i < count; i++)
        order[i] = &table->sources[i];
    qsort(order, count, sizeof(struct source *), compare_by_process);
    for (size_t i = 0; i < count; i++)
        add_source(table, order[i], i > 0 ? order[i - 1] : NULL);
    free(order);
    return true;
}

int rank_table_compare_in_group(const struct rdzv_call_report *a, const struct rdzv_call_report *b)
{
    int order = COMPARE(a->rank, b->rank);

    if (order == 0)
        order = COMPARE(a->peer, b->peer);
    return order ? order : rank_table_compare_texts(a->operation, b->operation);
}

static int compare_calls(const void *left, const void *right)
{
    const struct call *a = left, *b = right;
    int order = COMPARE(a->source->world, b->source->world);

    if (order == 0)
        order = rank_table_compare_texts(a->report.group, b->report.group);
    if (order == 0)
        order = COMPARE(a->report.flags & RDZV_CALL_MESSAGE, b->report.flags & RDZV_CALL_MESSAGE);
    if (order == 0)
        order = rank_table_compare_in_group(&a->report, &b->report);
    return order ? order : COMPARE(a->source, b->source);
}

static bool decode_calls(struct rank_table *table)
{
    struct rdzv_buffer calls = {0};

    for (size_t i = 0; i < table->source_count && !source_is_launcher(&table->sources[i]); i++) {
        struct call call = {.source = &table->sources[i]};
        struct rdzv_bytes encoded = call.source->report.calls.encoded;

        while (rdzv_call_report_next(&encoded, &call.report))
            rdzv_buffer_append(&calls, &call, sizeof(call));
    }
    table->calls = (void *)calls.data;
    table->call_count = calls.size / sizeof(struct call);
    if (table->call_count > 0)
        qsort(table->calls, table->call_count, sizeof(struct call), compare_calls);
    return !calls.failed;
}

bool rank_table_build(struct rank_table *out, struct rdzv_bytes reports)
{
    *out = (struct rank_table){0};
    if (!decode_sources(out, reports))
        return false;
    if (out->source_count == 0)
        return true;
    drop_duplicates(out);
    return find_processes(out) && decode_calls(out);
}

void rank_table_free(struct rank_table *table)
{
    free(table->calls);
    free(table->processes);
    free(table->sources);
}

struct source *rank_table_find(const struct rank_table *table, const struct source *peer,
                               uint32_t rank)
{
    struct source key = {.job = peer->job, .report = {.world = peer->report.world, .rank = rank}};
    struct source *found =
        bsearch(&key, table->sources, table->source_count, sizeof(key), compare_identities);

    if (found)
        return found;
    key.report = (struct rdzv_rank_report){.rank = rank, .flags = RDZV_RANK_FROM_LAUNCHER};
    return bsearch(&key, table->sources, table->source_count, sizeof(key), compare_identities);
}

size_t rank_table_end_of_job(const struct rank_table *table, size_t first)
{
    size_t end = first;

    while (end < table->process_count &&
           rdzv_bytes_equal(table->processes[end].job, table->processes[first].job))
        end++;
    return end;
}
