/* SPDX-License-Identifier: MIT */
/* Keeps an elastic group's queue, and moves it from phase to phase as members come and go. */
#include "daemon/core/elastic.h"

#include "common/clock.h"
#include "daemon/core/job.h"

struct elastic *elastic_new(struct job *job, struct blob *name, struct blob *attempt)
{
    struct elastic *elastic = account_alloc(job->account, sizeof(*elastic));

    if (!elastic)
        return NULL;
    *elastic = (struct elastic){
        .job = job,
        .name = blob_ref(name),
        .attempt = blob_ref(attempt),
        .due_ms = RDZV_NEVER,
        .timer.fire = job->core->timer_handlers->elastic_due,
    };
    TAILQ_INIT(&elastic->candidates);
    table_insert(&job->elastic_groups, &elastic->by_name,
                 job_hash_group(job, blob_bytes(name), blob_bytes(attempt)));
    return elastic;
}

struct elastic *elastic_find(struct job *job, struct rdzv_bytes name, struct rdzv_bytes attempt)
{
    struct table_link *link;

    if (job->elastic_groups.count == 0)
        return NULL;
    TABLE_FOREACH_MATCH (link, &job->elastic_groups, job_hash_group(job, name, attempt)) {
        struct elastic *elastic = container_of(link, struct elastic, by_name);

        if (rdzv_bytes_equal(blob_bytes(elastic->name), name) &&
            rdzv_bytes_equal(blob_bytes(elastic->attempt), attempt))
            return elastic;
    }
    return NULL;
}

static void elastic_free(struct elastic *elastic)
{
    timer_stop(&elastic->job->core->timers, &elastic->timer);
    table_remove(&elastic->job->elastic_groups, &elastic->by_name);
    blob_unref(elastic->result);
    blob_unref(elastic->terms);
    blob_unref(elastic->attempt);
    blob_unref(elastic->name);
    account_free(elastic);
}

static enum elastic_phase next_phase(const struct elastic *elastic)
{
    /* Survivors that are enough when their generation ends do not wait for the last call. */
    bool recovers = elastic->returned_count > 0 &&
                    (elastic->phase == ELASTIC_RUNNING || elastic->phase == ELASTIC_READY);

    if (elastic->running)
        return ELASTIC_RUNNING;
    if (elastic->candidate_count < elastic->min)
        return ELASTIC_TOO_FEW;
    return recovers || elastic->candidate_count >= elastic->max ? ELASTIC_READY : ELASTIC_LAST_CALL;
}

static void update_phase(struct elastic *elastic)
{
    struct core *core = elastic->job->core;
    enum elastic_phase phase = next_phase(elastic);
    const uint64_t length_ms[] = {
        [ELASTIC_RUNNING] = RDZV_NEVER,
        [ELASTIC_TOO_FEW] = elastic->timeout_ms,
        [ELASTIC_LAST_CALL] = elastic->last_call_ms,
        [ELASTIC_READY] = 0,
    };

    if (phase == elastic->phase)
        return;
    elastic->phase = phase;
    elastic->due_ms = rdzv_after(core->now_ms, length_ms[phase]);
    timer_set(&core->timers, &elastic->timer, elastic->due_ms);
}

void elastic_add(struct elastic *elastic, struct group *group)
{
    group->elastic = elastic;
    if (!group->forming) {
        if (elastic->running)
            elastic->running->elastic = NULL;
        elastic->running = group;
    } else if (group->has_returned) {
        TAILQ_INSERT_HEAD(&elastic->candidates, group, in_elastic);
    } else {
        TAILQ_INSERT_TAIL(&elastic->candidates, group, in_elastic);
    }
    elastic->candidate_count += group->forming;
    elastic->returned_count += group->has_returned;
    update_phase(elastic);
}

void elastic_remove(struct group *group)
{
    struct elastic *elastic = group->elastic;

    if (!elastic)
        return;
    group->elastic = NULL;
    if (group->forming)
        TAILQ_REMOVE(&elastic->candidates, group, in_elastic);
    else
        elastic->running = NULL;
    elastic->candidate_count -= group->forming;
    elastic->returned_count -= group->has_returned;
    if (elastic->running || elastic->candidate_count > 0)
        update_phase(elastic);
    else
        elastic_free(elastic);
}

void elastic_discard_all(struct job *job)
{
    for (uint64_t cursor = 0; job->elastic_groups.count > 0;) {
        struct table_link *link = table_scan(&job->elastic_groups, &cursor);

        if (link)
            elastic_free(container_of(link, struct elastic, by_name));
    }
}

uint32_t elastic_vacancies(const struct elastic *elastic)
{
    uint32_t taken = elastic->candidate_count + (elastic->running ? elastic->running->present : 0);

    return elastic->max - MIN(taken, elastic->max);
}
