/* SPDX-License-Identifier: MIT */
/* Decodes a job's reports, and works out which of them are about one process. */
#pragma once

#include "common/clock.h"
#include "common/report.h"

enum {
    /* In a younger call, some rank always seems to be behind: NCCL marks calls finished late. */
    SHORTEST_WAIT_MS = 100,
};

/** What is known against a rank, the most telling first. */
enum condition {
    CONDITION_KILLED_FOR_MEMORY,
    CONDITION_ENDED,
    CONDITION_STOPPED,
    CONDITION_BLOCKED,
    CONDITION_CLOSED,
    CONDITION_HOLDS_GIL,
    CONDITION_DISCONNECTED,
    CONDITION_SILENT,
    CONDITION_OLD_REPORT,
    CONDITION_CANNOT_REPORT,
    CONDITION_RUNNING,
    CONDITION_NO_REPORT,
};

/** One report on one rank, with what the daemon knows of its sender. */
struct source {
    struct rdzv_rank_report report;
    struct rdzv_bytes job, host;
    uint64_t silent_ms, age_ms;
    uint64_t read_ms; /* How long ago its calls were read. */
    uint32_t contact;
    enum condition condition; /* From this report alone. Its calls are current only if RUNNING. */
    struct process *process;
    size_t world; /* Numbers the pairs of a job and a world. */

    /* Its call in the group that is being examined, if the group matches. */
    const struct call *marked_group, *marked_call;
};

/** A vertex of the wait-for graph. It has a source for each of its worlds, and its launcher's. */
struct process {
    struct rdzv_bytes job, host;
    uint32_t rank, pid;
    enum condition condition;
    struct source *condition_source;
    struct rdzv_bytes remark; /* The note of a report in which it runs: "has another process..." */
    struct rdzv_list stack;
    uint64_t idle_ms; /* RDZV_NEVER if none of its sources knows its calls. */

    bool is_in_a_call;     /* By a current report, and for long enough to count as waiting. */
    struct wait *wait;     /* The one that the graph follows, or NULL if it waits for nobody. */
    struct wait *named_by; /* The first whose sentence names it as a cause. */
};

struct call {
    struct rdzv_call_report report;
    struct source *source;
};

/** It borrows the reports' bytes. */
struct rank_table {
    struct source *sources; /* By job, world and rank. Launchers' come last, by job and rank. */
    size_t source_count;
    struct process *processes; /* By job and rank. */
    size_t process_count;
    struct call *calls; /* By world and group, with each group's messages last. */
    size_t call_count;
};

/** Release @p out with rank_table_free(), whatever the result. Returns false if out of memory. */
bool rank_table_build(struct rank_table *out, struct rdzv_bytes reports);
void rank_table_free(struct rank_table *table);

/** The report on @p rank of the world of @p peer; else its launcher's; else NULL. */
struct source *rank_table_find(const struct rank_table *table, const struct source *peer,
                               uint32_t rank);

/** The index after the last process that has the job of the one at @p first. */
size_t rank_table_end_of_job(const struct rank_table *table, size_t first);

/** The order of the calls of one group, and of its messages: by rank, peer and operation. */
int rank_table_compare_in_group(const struct rdzv_call_report *a, const struct rdzv_call_report *b);

/** Orders texts, as qsort() wants. */
int rank_table_compare_texts(struct rdzv_bytes a, struct rdzv_bytes b);

#define COMPARE(a, b) (((a) > (b)) - ((a) < (b)))

static inline bool source_is_launcher(const struct source *source)
{
    return source->report.flags & RDZV_RANK_FROM_LAUNCHER;
}

/** How long the call has lasted by now, if it still does. */
static inline uint64_t call_waited_ms(const struct call *call)
{
    return rdzv_after(call->report.waited_ms, call->source->read_ms);
}

static inline bool source_is_current(const struct source *source)
{
    return source->condition == CONDITION_RUNNING;
}

/* A launcher may know that a rank is stopped before the rank's own report has aged. */
static inline bool source_can_wait(const struct source *source)
{
    return source_is_current(source) && source->process->condition > CONDITION_STOPPED;
}

static inline bool call_is_waiting(const struct call *call)
{
    return call && call->report.entered > call->report.finished &&
           call->report.waited_ms >= SHORTEST_WAIT_MS && source_can_wait(call->source);
}

static inline uint64_t call_number(const struct call *call)
{
    return call->report.finished + 1;
}
