/* SPDX-License-Identifier: MIT */
/* The life of PyTorch's clients. */
#include "daemon/core/torch_client.h"

#include "common/error.h"
#include "daemon/core/client.h"
#include "daemon/core/waiter.h"

enum rdzv_status torch_attach(struct job *job, struct link *link, const char *peer)
{
    enum rdzv_status status = job_check_client_limit(job);

    if (status != RDZV_OK)
        return status;

    struct client *client = client_new_torch(job, rdzv_str(peer));
    if (!client)
        return rdzv_fail_nomem("a client in the daemon");
    client->connection = ++job->torch_runs.last_connection;
    client_set_link(client, link);
    return RDZV_OK;
}

void torch_drop_wait(struct client *client)
{
    if (!TAILQ_EMPTY(&client->waiters))
        waiter_drop(TAILQ_FIRST(&client->waiters));
}

void torch_close_clients(struct job *job)
{
    struct client *next;

    for (struct client *client = LIST_FIRST(&job->clients); client; client = next) {
        next = LIST_NEXT(client, in_job);
        if (client->is_torch)
            client_free(client);
    }
    torch_runs_clear(&job->torch_runs);
}
