/* SPDX-License-Identifier: MIT */
/* Makes and finds clients, and saves their replies. */
#include "daemon/core/client.h"

#include "daemon/core/early_lookup.h"
#include "daemon/core/job.h"
#include "daemon/core/liveness.h"
#include "daemon/core/owner.h"

static struct client *allocate(struct core *core, struct job *job, struct account *account,
                               struct rdzv_bytes host_name)
{
    /* The journal holds the host name already escaped. */
    struct blob *host = core->replaying ? blob_printf(account, "%.*s", (int)host_name.size,
                                                      (const char *)host_name.data)
                                        : blob_printf(account, "%s", RDZV_ESCAPED(host_name));
    struct client *client = host ? account_alloc(account, sizeof(*client)) : NULL;

    if (!client) {
        blob_unref(host);
        return NULL;
    }
    *client = (struct client){
        .core = core,
        .job = job,
        .account = account,
        .host = host,
        .last_heard_ms = core->now_ms,
        .round_ms = core->now_ms,
        .liveness_timer.fire = core->timer_handlers->client_liveness,
    };
    STAILQ_INIT(&client->saved_replies);
    TAILQ_INIT(&client->waiters);
    TAILQ_INIT(&client->members);
    if (job) {
        LIST_INSERT_HEAD(&job->clients, client, in_job);
        TAILQ_INSERT_TAIL(&job_head(job)->family_clients, client, in_family);
        client->ordinal = ++job_head(job)->last_ordinal;
        job_count_client(job, 1);
    } else {
        LIST_INSERT_HEAD(&core->admin_clients, client, in_job);
    }
    return client;
}

static struct client *allocate_admin(struct core *core, const struct identity *identity,
                                     struct rdzv_bytes host)
{
    if (identity->role == ROLE_ADMIN)
        return allocate(core, NULL, core->unattached, host);

    struct owner *owner = owner_obtain(core, identity->id);
    struct client *client = owner ? allocate(core, NULL, owner->account, host) : NULL;
    if (client) {
        client->owner = owner;
        owner->admin_clients++;
        if (owner->parent)
            owner->parent->clients++;
    }
    owner_prune(core, owner);
    return client;
}

struct client *client_new(struct core *core, struct job *job, const struct identity *identity,
                          const struct rdzv_hello *hello)
{
    struct client *client = job ? allocate(core, job, job->account, hello->host)
                                : allocate_admin(core, identity, hello->host);

    if (!client)
        return NULL;
    memcpy(client->id, hello->client_id.data, sizeof(client->id));
    client->identity = *identity;
    client->pid = hello->pid;
    client->peer_timeout_ms = hello->peer_timeout_ms;
    if (!client->peer_timeout_ms)
        client->peer_timeout_ms = job ? job_peer_timeout_ms(job) : core->settings->peer_timeout_ms;
    table_insert(&core->clients, &client->by_id, siphash(&core->secret, hello->client_id));
    liveness_schedule(client);
    return client;
}

struct client *client_new_torch(struct job *job, struct rdzv_bytes peer)
{
    struct client *client = allocate(job->core, job, job->account, peer);

    if (client)
        client->has_torch_keys = client->has_torch_waits = client->is_sessionless = true;
    return client;
}

void client_make_torch(struct client *client, uint64_t number)
{
    struct torch_runs *runs = &client->job->torch_runs;

    client->has_torch_keys = client->has_torch_waits = true;
    client->torch_number = number;
    runs->last_connection = MAX(runs->last_connection, number);
}

struct client *client_find(struct core *core, struct rdzv_bytes id)
{
    struct table_link *link;

    TABLE_FOREACH_MATCH (link, &core->clients, siphash(&core->secret, id)) {
        struct client *client = container_of(link, struct client, by_id);

        if (rdzv_bytes_equal(rdzv_mem(client->id, sizeof(client->id)), id))
            return client;
    }
    return NULL;
}

void client_close_link(struct client *client)
{
    struct link *link = client->link;

    client_set_link(client, NULL);
    if (link)
        link->ops->close(link);
}

void client_expel(struct client *client, enum rdzv_status status, struct blob *message)
{
    client_send(client,
                &(struct reply){.kind = RDZV_REPLY_EXPELLED, .status = status, .body = message});
    client_close_link(client);
}

void client_set_link(struct client *client, struct link *link)
{
    size_t change = (size_t)(link != NULL) - (client->link != NULL);

    early_lookup_end(client);
    if (client->link)
        client->link->client = NULL;
    if (link)
        link->client = client;
    client->link = link;
    client->core->connected_clients += change;
    if (client->job)
        client->job->connected_clients += change;
}

void client_send(struct client *client, const struct reply *reply)
{
    if (client->link)
        client->link->ops->deliver(client->link, reply);
}

static void send_saved(struct client *client, const struct saved_reply *saved)
{
    client_send(client, &(struct reply){
                            .status = saved->status,
                            .id = saved->id,
                            .serial = saved->serial,
                            .number = saved->number,
                            .body = saved->body,
                        });
}

void client_probe(struct client *client)
{
    if (!client->link || client->owes_probe_answer)
        return;
    client->owes_probe_answer = true;
    client_send(client, &(struct reply){.kind = RDZV_REPLY_PROBE});
}

void client_send_and_save(struct client *client, struct saved_reply *saved,
                          const struct reply *reply)
{
    if (!saved) {
        client_send(client, reply);
        return;
    }
    *saved = (struct saved_reply){
        .id = reply->id,
        .serial = ++client->last_serial,
        .number = reply->number,
        .body = blob_ref(reply->body),
        .status = reply->status,
    };
    STAILQ_INSERT_TAIL(&client->saved_replies, saved, in_client);
    send_saved(client, saved);
}

void client_resend_saved(struct client *client)
{
    struct saved_reply *saved;

    STAILQ_FOREACH (saved, &client->saved_replies, in_client)
        send_saved(client, saved);
}

void client_acknowledge(struct client *client, uint64_t serial)
{
    struct saved_reply *saved;

    while ((saved = STAILQ_FIRST(&client->saved_replies)) && saved->serial <= serial) {
        STAILQ_REMOVE_HEAD(&client->saved_replies, in_client);
        blob_unref(saved->body);
        account_free(saved);
    }
}
