/* SPDX-License-Identifier: MIT */
/* The core's own life: creation, the passing of time, and the end. */
#include "daemon/core/core.h"

#include <stdlib.h>

#include "daemon/base/pages.h"
#include "daemon/core/client.h"
#include "daemon/core/job.h"
#include "daemon/core/teardown.h"

/* About a millisecond of work each. */
enum {
    TIMERS_PER_STEP = 1024,
    FREES_PER_STEP = 2048,
    LAZY_FREE_UNITS_PER_STEP = 8192
};

struct core *core_new(const struct core_settings *settings, struct logger *logger,
                      struct core_host *host, const struct siphash_key *secret, uint64_t now_ms)
{
    struct core *core = malloc(sizeof(*core));

    if (!core)
        return NULL;
    *core = (struct core){
        .settings = settings,
        .logger = logger,
        .host = host,
        .secret = *secret,
        .now_ms = now_ms,
        .started_ms = now_ms,
        .memory = account_new(NULL, "max-memory", &settings->max_memory),
    };
    core->instance = core_instance_of(core, 0);
    core->salt = (uint32_t)core->instance;
    core->unattached = core->memory ? account_new(core->memory, NULL, NULL) : NULL;
    if (!core->unattached ||
        !job_new(core, rdzv_str(DEFAULT_JOB), &(struct job_options){0}, core_next_number(core))) {
        core_free(core);
        return NULL;
    }
    return core;
}

static void run_lazy_frees(struct core *core)
{
    struct lazy_free *lazy_free;

    for (size_t budget = LAZY_FREE_UNITS_PER_STEP;
         budget > 0 && (lazy_free = SLIST_FIRST(&core->lazy_frees));) {
        size_t units = MIN(budget, lazy_free->left);

        budget -= units;
        lazy_free->left -= units;
        if (lazy_free->left == 0)
            SLIST_REMOVE_HEAD(&core->lazy_frees, in_core);
        lazy_free->work(lazy_free, units);
    }
}

/* True once nothing is left to free. */
static bool free_some(struct core *core)
{
    struct keyspace *keyspace = SLIST_FIRST(&core->discarded);

    run_lazy_frees(core);
    if (!SLIST_EMPTY(&core->lazy_frees) || !teardown_free_some(core))
        return false;
    if (keyspace && keyspace_clear_some(keyspace, FREES_PER_STEP)) {
        SLIST_REMOVE_HEAD(&core->discarded, discarded);
        account_free(keyspace);
    }
    return SLIST_EMPTY(&core->discarded);
}

void core_free(struct core *core)
{
    if (!core)
        return;

    core->logger = &(struct logger){0}; /* The jobs have not ended, if a journal holds them. */
    while (!LIST_EMPTY(&core->admin_clients))
        client_free(LIST_FIRST(&core->admin_clients));
    for (uint64_t cursor = 0; core->jobs.count > 0;) {
        struct table_link *link = table_scan(&core->jobs, &cursor);

        if (link)
            job_free(container_of(link, struct job, by_name), "the daemon stopped");
    }
    while (!free_some(core))
        continue;
    account_close(core->unattached);
    account_close(core->memory);
    free(core);
}

uint64_t core_expire(struct core *core)
{
    for (int i = 0; i < TIMERS_PER_STEP && timers_fire_one(&core->timers, core->now_ms); i++)
        continue;

    bool has_freed_all = free_some(core);
    bool trims_more = pages_trim(account_pages(core->memory), core->now_ms);
    return has_freed_all && !trims_more ? timers_next(&core->timers) : core->now_ms;
}

uint64_t core_instance_of(const struct core *core, uint64_t number)
{
    /* Clients see the result, so it must tell them nothing about the hash of any name. */
    const struct siphash_key key = {{~core->secret.words[0], core->secret.words[1]}};
    uint8_t bytes[8];

    rdzv_store_u64(bytes, number);
    return siphash(&key, rdzv_mem(bytes, sizeof(bytes))) | UINT64_C(1) << 63;
}

struct account *core_payer(const struct core *core, const struct link *link)
{
    return link->client ? link->client->account : core->unattached;
}
