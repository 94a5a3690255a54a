/* SPDX-License-Identifier: MIT */
/*
 * An elastic group: the generations of one name and attempt, of which at most one runs, and the
 * queue of candidates for the next. A candidate is a forming group of one member that is not open
 * to joins, so it is lost, cancelled, aborted and saved like any forming group.
 *
 * This file only keeps the queue and says when a decision is due. The decision is a command.
 */
#pragma once

#include "daemon/core/group.h"

/** Snapshots store these numbers. */
enum elastic_phase {
    ELASTIC_RUNNING,   /* A generation has members present, and the candidates wait for them. */
    ELASTIC_TOO_FEW,   /* The candidates fail when the phase is due. */
    ELASTIC_LAST_CALL, /* There are enough, and more may come until the phase is due. */
    ELASTIC_READY,     /* The next generation is sealed at once. */
};

/** It exists while it has a running generation or a candidate. */
struct elastic {
    struct table_link by_name;
    struct job *job;
    struct blob *name, *attempt;

    /* From the first join. Later ones must have the same min, max and terms. */
    uint32_t min, max;
    struct blob *terms;
    uint64_t last_call_ms, timeout_ms;

    struct group *running; /* The sealed group, or the latest that was shrunk from it; or NULL. */
    struct blob *result;   /* Not NULL once the running generation has ended the job. */
    TAILQ_HEAD(, group) candidates; /* Those that returned, and then newcomers, oldest first. */
    uint32_t candidate_count;
    uint32_t returned_count;

    enum elastic_phase phase;
    uint64_t due_ms;
    struct timer timer;
};

/** Give it a group before the command ends. NULL if out of memory. */
struct elastic *elastic_new(struct job *job, struct blob *name, struct blob *attempt);

struct elastic *elastic_find(struct job *job, struct rdzv_bytes name, struct rdzv_bytes attempt);

/** Queue a forming group as a candidate, or make a sealed one the running generation. */
void elastic_add(struct elastic *elastic, struct group *group);

/** Take the group out of its elastic group, if it has one. That may free the elastic group. */
void elastic_remove(struct group *group);

/** Free the job's elastic groups, without touching their groups, which are being discarded. */
void elastic_discard_all(struct job *job);

/** How many more can come before the next generation is full, if all present members return. */
uint32_t elastic_vacancies(const struct elastic *elastic);

static inline bool group_is_candidate(const struct group *group)
{
    return group->forming && group->elastic;
}

/** Whether the group is a candidate that waits behind a healthy generation, and so needs nobody. */
static inline bool group_is_spare(const struct group *group)
{
    const struct group *running = group_is_candidate(group) ? group->elastic->running : NULL;

    return running && running->failure == RDZV_OK;
}

/** Whether the group was cancelled to make way for its next generation, which is no fault. */
static inline bool group_is_regrouping(const struct group *group)
{
    return group->failure == RDZV_ERR_CANCELLED;
}
