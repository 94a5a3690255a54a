/* SPDX-License-Identifier: MIT */
/*
 * Such ranks wait for each other's keys, and the flight recorder has nothing on them. The daemon
 * cannot tell which rank a client of PyTorch is, or on which thread it waits. So stacks decide.
 */
#include "diagnosis/key_waits.h"

#include <stdlib.h>

#include "common/source_file.h"
#include "common/text.h"

/* Not its subpackages, such as the one that writes checkpoints. */
static bool is_in_torch_distributed(const struct rdzv_frame *frame)
{
    struct rdzv_bytes path = rdzv_classify_source(frame->file).short_path;

    return rdzv_take_prefix(&path, "torch/distributed/") && !memchr(path.data, '/', path.size);
}

static bool is_init(struct rdzv_bytes function)
{
    return rdzv_bytes_equal(function, rdzv_str("init_process_group"));
}

/* The function of torch.distributed in which the main thread has long been, or an empty text. */
static struct rdzv_bytes blocking_function(const struct process *process)
{
    struct rdzv_bytes frames = process->stack.encoded, function = {0};
    struct rdzv_frame frame;

    while (rdzv_frame_next(&frames, &frame) && is_in_torch_distributed(&frame)) {
        if (!rdzv_bytes_equal(frame.function, rdzv_str("wrapper")))
            function = frame.function;
    }
    /* A rank that does not report may be in any other call for only a moment. */
    if (process->idle_ms == RDZV_NEVER ? !is_init(function) : process->idle_ms < RDZV_LONG_CALL_MS)
        return rdzv_str("");
    return function;
}

/* Only the default group is known to have every rank. */
static enum role role_if_outside(const struct process *process, struct rdzv_bytes function)
{
    bool is_seen = process->stack.count > 0 || process->condition <= CONDITION_ENDED;

    return is_seen && is_init(function) ? ROLE_HAS_NOT_ENTERED : ROLE_UNKNOWN;
}

static void add_participant(struct wait *wait, struct process *process, uint64_t store_ms)
{
    struct call *call = wait->inferred_call;
    struct participant participant = {
        .source = process->condition_source, .process = process, .rank = process->rank};

    if (blocking_function(process).size == 0) {
        participant.role = role_if_outside(process, call->report.operation);
    } else {
        participant.call = call;
        participant.role = process->condition > CONDITION_STOPPED ? ROLE_WAITS : ROLE_HAD_ENTERED;
    }
    if (participant_waits(&participant))
        wait->waited_ms = MAX(wait->waited_ms, MIN(store_ms, process->idle_ms));
    else
        wait->kind = WAIT_FOR_RANKS;
    wait->participants[wait->participant_count++] = participant;
}

static bool is_waiter(const struct process *process)
{
    return process->condition > CONDITION_STOPPED && blocking_function(process).size > 0;
}

/* A rank that waits elsewhere need not be a member, and as one it would seem to close a cycle. */
static bool examine_job(struct waits *waits, struct process *processes, const bool *waits_elsewhere,
                        size_t count, uint64_t store_ms)
{
    const struct process *first = NULL;
    bool lacks_a_rank = false, any_waits_elsewhere = false;

    for (size_t i = 0; i < count; i++) {
        if (waits_elsewhere[i])
            any_waits_elsewhere = true;
        else if (!is_waiter(&processes[i]))
            lacks_a_rank = true;
        else if (!first)
            first = &processes[i];
    }
    if (!first || (any_waits_elsewhere && !lacks_a_rank))
        return true;

    struct call *call = malloc(sizeof(*call));
    struct wait *wait = call ? waits_add(waits, call, count) : NULL;
    if (!wait) {
        free(call);
        return false;
    }
    *call = (struct call){.report.operation = blocking_function(first),
                          .source = first->condition_source};
    wait->inferred_call = call;
    for (size_t i = 0; i < count; i++) {
        if (!waits_elsewhere[i])
            add_participant(wait, &processes[i], store_ms);
    }
    return true;
}

bool key_waits_add(struct waits *waits, const struct rank_table *table, uint64_t store_ms)
{
    if (store_ms < RDZV_LONG_CALL_MS || table->process_count == 0)
        return true;

    bool *waits_elsewhere = calloc(table->process_count, sizeof(bool));
    bool succeeded = waits_elsewhere != NULL;

    for (const struct wait *wait = waits->items; succeeded && wait < waits->items + waits->count;
         wait++) {
        for (size_t i = 0; i < wait->participant_count; i++) {
            if (participant_waits(&wait->participants[i]))
                waits_elsewhere[wait->participants[i].process - table->processes] = true;
        }
    }
    for (size_t first = 0, end; succeeded && first < table->process_count; first = end) {
        end = rank_table_end_of_job(table, first);
        succeeded = examine_job(waits, table->processes + first, waits_elsewhere + first,
                                end - first, store_ms);
    }
    free(waits_elsewhere);
    return succeeded;
}
