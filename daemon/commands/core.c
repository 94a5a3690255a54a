/* SPDX-License-Identifier: MIT */
/* Makes the core with its job "default", and frees it. */
#include "daemon/commands/core.h"

#include <stdlib.h>

#include "daemon/commands/expire.h"
#include "daemon/core/job.h"
#include "daemon/core/teardown.h"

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
        .timer_handlers = &expire_handlers,
        .secret = *secret,
        .now_ms = now_ms,
        .started_ms = now_ms,
        .memory = account_new(NULL, "max-memory", &settings->max_memory),
    };
    core->instance = core_instance_of(core, 0);
    core->salt = (uint32_t)core->instance;
    core->unattached = core->memory ? account_new(core->memory, NULL, NULL) : NULL;
    if (!core->unattached || !job_new(core, NULL, rdzv_str(DEFAULT_JOB), &(struct job_options){0},
                                      core_next_number(core))) {
        core_free(core);
        return NULL;
    }
    return core;
}

void core_free(struct core *core)
{
    if (!core)
        return;

    core->logger = &(struct logger){0}; /* Log no job as ended: a journal may bring it back. */
    while (!LIST_EMPTY(&core->admin_clients))
        client_free(LIST_FIRST(&core->admin_clients));
    for (uint64_t cursor = 0; core->jobs.count > 0;) {
        struct table_link *link = table_scan(&core->jobs, &cursor);

        if (link)
            job_free(container_of(link, struct job, by_name), "the daemon stopped");
    }
    while (!teardown_free_some(core))
        continue;
    history_free(&core->history);
    account_close(core->unattached);
    account_close(core->memory);
    free(core);
}
