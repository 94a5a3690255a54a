/* SPDX-License-Identifier: MIT */
/* Deduplicates the metric of lost ranks: a job remembers lost processes briefly, in memory only. */
#include "daemon/core/lost_processes.h"

#include "daemon/core/job.h"

/* Long enough for a process's other clients to be lost too, whatever their peer timeouts. */
#define REMEMBERED_MS (UINT64_C(10) * 60 * 1000)

struct lost_process {
    struct table_link by_process;
    struct timer timer;
    struct job *job;
};

/* The hash stands for the process: at worst, a collision leaves one loss uncounted. */
static uint64_t hash_of(const struct client *client)
{
    const uint64_t words[] = {siphash(&client->core->secret, blob_bytes(client->host)),
                              client->pid};

    return siphash(&client->core->secret, rdzv_mem(words, sizeof(words)));
}

static void forget(struct table_link *link)
{
    if (!link)
        return;

    struct lost_process *lost = container_of(link, struct lost_process, by_process);
    timer_stop(&lost->job->core->timers, &lost->timer);
    table_remove(&lost->job->lost_processes, link);
    account_free(lost);
}

static void on_timer(struct timer *timer)
{
    forget(&container_of(timer, struct lost_process, timer)->by_process);
}

void lost_processes_add(const struct client *client)
{
    struct job *job = client->job;
    struct core *core = client->core;
    uint64_t hash = hash_of(client);

    if (core->replaying || table_first(&job->lost_processes, hash))
        return;
    core->counters.ranks_lost++;

    struct lost_process *lost = account_alloc(job->account, sizeof(*lost));
    if (!lost)
        return;
    *lost = (struct lost_process){.timer.fire = on_timer, .job = job};
    table_insert(&job->lost_processes, &lost->by_process, hash);
    timer_set(&core->timers, &lost->timer, core->now_ms + REMEMBERED_MS);
}

void lost_processes_remove(const struct client *client)
{
    if (client->job->lost_processes.count > 0)
        forget(table_first(&client->job->lost_processes, hash_of(client)));
}

void lost_processes_clear(struct job *job)
{
    for (uint64_t cursor = 0; job->lost_processes.count > 0;)
        forget(table_scan(&job->lost_processes, &cursor));
}
