/* SPDX-License-Identifier: MIT */
/* Session set-up: a client's first hello, its resumption after a reconnect, and its disconnects. */
#include "daemon/commands/attach.h"

#include <inttypes.h>

#include "common/error.h"
#include "common/peer_timeout.h"
#include "common/torch_wire.h"
#include "daemon/commands/dispatch.h"
#include "daemon/core/access.h"
#include "daemon/core/client.h"
#include "daemon/core/events.h"
#include "daemon/core/group_failure.h"
#include "daemon/core/job.h"
#include "daemon/core/liveness.h"
#include "daemon/core/owner.h"
#include "daemon/core/teardown.h"
#include "daemon/core/waiter.h"

static uint64_t instance_of(const struct client *client)
{
    return client->job ? client->job->instance : client->core->instance;
}

static enum rdzv_status refuse_forgotten(struct core *core, const struct rdzv_hello *hello)
{
    struct job *job = job_find(core, hello->job);

    if (hello->instance == (job ? job->instance : core->instance))
        return rdzv_fail(
            RDZV_ERR_EXPIRED,
            "the daemon has forgotten this client: it was out of touch for longer than "
            "its peer timeout, or its job was reset; start again with a new client");
    return rdzv_fail(
        RDZV_ERR_EXPIRED,
        "the job \"%s\" that this client knew is gone: it was destroyed, or the daemon "
        "came back empty; start again with a new client",
        RDZV_ESCAPED(hello->job));
}

/* The tokens of a family share one limit, or each child would multiply it. */
static size_t count_admin_clients(const struct owner *owner)
{
    const struct job *each;
    size_t count = 0;

    if (!owner->job)
        return owner->admin_clients;
    JOB_AND_CHILDREN_FOREACH (each, job_head(owner->job))
        count += each->token_holders->admin_clients;
    return count;
}

static enum rdzv_status check_admin_client_limit(struct core *core, const struct identity *who)
{
    const struct owner *owner = who->role == ROLE_ADMIN ? NULL : owner_find(core, who->id);

    if (!owner)
        return RDZV_OK;

    enum rdzv_status status =
        check_limit("the number of this peer's admin clients", count_admin_clients(owner) + 1,
                    "max-job-clients", core->settings->max_job_clients);
    return status == RDZV_OK ? owner_check_client_limit(core, owner->parent) : status;
}

static enum rdzv_status reserve_hello(struct core *core)
{
    return core->recorder ? core->recorder->reserve(core->recorder, RDZV_HELLO_MAX, false)
                          : RDZV_OK;
}

enum rdzv_status attach_new_client(struct core *core, const struct identity *who,
                                   const struct rdzv_wire_request *request, uint64_t torch_number,
                                   struct client **out)
{
    const struct rdzv_hello *hello = &request->hello;
    bool is_torch = request->flags & RDZV_FLAG_TORCH;
    struct job *job = job_find(core, hello->job);
    bool makes_job = !job && hello->job.size > 0;
    enum rdzv_status status;

    if (is_torch && hello->job.size == 0)
        return rdzv_fail(RDZV_ERR_INVALID, "the hello of a PyTorch session must name a job");
    /* No memory check: a job at its quota must admit the client that comes to delete something. */
    if (makes_job)
        status = reserve_hello(core);
    else
        status = job ? job_check_client_limit(job) : check_admin_client_limit(core, who);
    /* Even its reads can change a run, so a PyTorch session cannot stay unrecorded. */
    if (status == RDZV_OK && is_torch && !makes_job)
        status = reserve_hello(core);
    if (status == RDZV_OK && makes_job)
        status = job_create(core, NULL, hello->job, &(struct job_options){0}, 0, &job);
    if (status != RDZV_OK)
        return status;

    *out = client_new(core, job, who, hello);
    if (!*out && makes_job)
        job_free(job, "there was no memory for its first client");
    if (!*out)
        return rdzv_fail_nomem("a client in the daemon");
    if (makes_job)
        event_note_creation(job, *out);
    if (is_torch)
        client_make_torch(*out, torch_number ? torch_number : job->torch_runs.last_connection + 1);
    /* If the journal is full, the client stays unrecorded and can still read. */
    (*out)->unrecorded = core->recorder != NULL;
    if (core->recorder && (makes_job || is_torch || reserve_hello(core) == RDZV_OK))
        command_record_hello(*out);
    return RDZV_OK;
}

static enum rdzv_status admit_new(struct core *core, const struct identity *who,
                                  const struct rdzv_wire_request *request, struct client **out)
{
    const struct rdzv_hello *hello = &request->hello;
    uint64_t last_number = core->last_number;

    if (hello->instance != 0)
        return refuse_forgotten(core, hello);

    enum rdzv_status status = rdzv_check_peer_timeout(hello->peer_timeout_ms);
    if (status == RDZV_OK && hello->job.size > 0)
        status = access_check_entry(core, who, hello->job, job_find(core, hello->job));
    if (status == RDZV_OK && (request->flags & RDZV_FLAG_EXISTING_JOB) &&
        !job_find(core, hello->job))
        status =
            rdzv_fail(RDZV_ERR_NOT_FOUND, "there is no job \"%s\", and this client creates none",
                      RDZV_ESCAPED(hello->job));
    if (status == RDZV_OK)
        status = attach_new_client(core, who, request, 0, out);
    if (status != RDZV_OK)
        core->last_number = last_number; /* No replay sees a refused hello, so undo its numbers. */
    return status;
}

static enum rdzv_status admit_returning(const struct client *client, const struct identity *who,
                                        const struct rdzv_wire_request *request)
{
    const struct rdzv_hello *hello = &request->hello;

    if (who->role != client->identity.role || who->id != client->identity.id ||
        client->has_torch_keys != ((request->flags & RDZV_FLAG_TORCH) != 0) ||
        !rdzv_bytes_equal(hello->job, rdzv_str(client->job ? client->job->name : "")) ||
        (hello->instance != 0 && hello->instance != instance_of(client)))
        return rdzv_fail(
            RDZV_ERR_DENIED,
            "this client ID belongs to another job or credential: choose a random one");
    if (client->is_ending || client->is_rejected)
        return refuse_forgotten(client->core, hello);
    if (request->ack > client->last_serial)
        return rdzv_fail(RDZV_ERR_EXPIRED,
                         "the daemon has lost writes that it confirmed to this client, as happens "
                         "after a power cut unless sync is always; start again with a new client");
    if (hello->connection <= client->connection)
        return rdzv_fail(RDZV_ERR_CONFLICT,
                         "connection %" PRIu64 " of this client is stale: %" PRIu64
                         " has been seen",
                         hello->connection, client->connection);
    return RDZV_OK;
}

static void add_held_id(struct rdzv_buffer *ids, uint32_t *count, uint64_t id)
{
    uint8_t bytes[8];

    rdzv_store_u64(bytes, id);
    rdzv_item_encode(ids, rdzv_mem(bytes, sizeof(bytes)));
    ++*count;
}

static struct blob *make_welcome(const struct client *client)
{
    struct rdzv_welcome welcome = {
        .instance = instance_of(client),
        .peer_timeout_ms = client->peer_timeout_ms,
        .max_message = client->core->settings->max_message,
    };
    struct rdzv_buffer ids = {0};
    struct rdzv_buffer body = {0};
    const struct saved_reply *saved;
    const struct waiter *waiter;

    STAILQ_FOREACH (saved, &client->saved_replies, in_client)
        add_held_id(&ids, &welcome.held.count, saved->id);
    TAILQ_FOREACH (waiter, &client->waiters, in_client)
        add_held_id(&ids, &welcome.held.count, waiter->id);
    welcome.held.encoded = rdzv_mem(ids.data, ids.size);
    rdzv_welcome_encode(&body, &welcome);
    if (client->has_torch_keys) {
        const struct torch_limits limits = torch_limits_of(client->core->settings);

        torch_limits_encode(&body, &limits);
    }

    struct blob *blob = NULL;
    if (!ids.failed && !body.failed)
        blob = blob_copy(client->account, rdzv_mem(body.data, body.size));
    rdzv_buffer_free(&ids);
    rdzv_buffer_free(&body);
    return blob;
}

static enum rdzv_status resume(struct client *client, struct link *link,
                               const struct rdzv_wire_request *hello)
{
    struct link *old = client->link;
    struct member *member;

    if (old) {
        core_detach(old, false);
        old->ops->close(old);
    }
    client->connection = hello->hello.connection;
    client_acknowledge(client, hello->ack);

    struct blob *welcome = make_welcome(client);
    if (!welcome)
        return rdzv_fail_nomem("a welcome in the daemon");
    client_set_link(client, link);
    client->closed_by_peer = false;
    client->last_heard_ms = client->core->now_ms;
    liveness_schedule(client);

    client_send(client, &(struct reply){.id = hello->id, .body = welcome});
    blob_unref(welcome);
    client_resend_saved(client);
    TAILQ_FOREACH (member, &client->members, in_client)
        member_announce_failure(member);
    /* The answer to the probe confirms the connection. See core_detach(). */
    client->is_unconfirmed = !TAILQ_EMPTY(&client->members);
    if (client->is_unconfirmed)
        client_probe(client);
    return RDZV_OK;
}

enum rdzv_status core_attach(struct core *core, struct link *link,
                             const struct rdzv_wire_request *request)
{
    const struct rdzv_hello *hello = &request->hello;

    /* A client that has a session takes any other status for the end of that session. */
    if (core->is_standby)
        return rdzv_fail(
            hello->instance ? RDZV_ERR_LIMIT : RDZV_ERR_UNREACHABLE,
            "this rdzvd is the standby: use the other head node, or the endpoint %s",
            RDZV_ESCAPED(rdzv_str(core->advertised ? core->advertised : "HEAD1,HEAD2")));
    /* The job may have ended since the handshake. */
    if (link->identity.role == ROLE_JOB && !owner_find(core, link->identity.id))
        link->identity.role = ROLE_ENDED_JOB;
    /* Tell a rank that was running that its job is gone, which says more than "denied". */
    if (link->identity.role == ROLE_ENDED_JOB && hello->instance == link->identity.id)
        return refuse_forgotten(core, hello);
    if (access_check_credential(core, &link->identity) != RDZV_OK)
        return RDZV_ERR_DENIED;
    if (hello->client_id.size != RDZV_CLIENT_ID_SIZE || hello->host.size > RDZV_LABEL_MAX)
        return rdzv_fail(RDZV_ERR_INVALID,
                         "hello has a client ID of %zu bytes and a host name of %zu: the ID must "
                         "have %d, and the name at most %d",
                         hello->client_id.size, hello->host.size, RDZV_CLIENT_ID_SIZE,
                         RDZV_LABEL_MAX);

    struct client *client = client_find(core, hello->client_id);
    enum rdzv_status status = client ? admit_returning(client, &link->identity, request)
                                     : admit_new(core, &link->identity, request, &client);
    return status == RDZV_OK ? resume(client, link, request) : status;
}

enum rdzv_status core_attach_torch(struct job *job, struct link *link, const char *peer)
{
    enum rdzv_status status = job_check_client_limit(job);

    if (status != RDZV_OK)
        return status;

    struct client *client = client_new_torch(job, rdzv_str(peer));
    if (!client)
        return rdzv_fail_nomem("a client in the daemon");
    client->torch_number = ++job->torch_runs.last_connection;
    client_set_link(client, link);
    return RDZV_OK;
}

void core_detach(struct link *link, bool closed_by_peer)
{
    struct client *client = link->client;

    if (!client)
        return;
    client_set_link(client, NULL);
    /*
     * A live client hangs up if the daemon is slow to welcome it, and the daemon may read its hello
     * only afterwards. So the close of an unconfirmed connection is no sign of death.
     */
    closed_by_peer &= !client->is_unconfirmed;
    if (client->is_sessionless)
        client_free(client);
    else if (client->is_rejected)
        command_run(client->core, client, &(struct rdzv_wire_request){.op = RDZV_OP_BYE});
    else
        command_run(client->core, client,
                    &(struct rdzv_wire_request){.op = COMMAND_DETACH, .number = closed_by_peer});
}

void core_heard(struct link *link)
{
    if (link->client)
        link->client->last_heard_ms = link->client->core->now_ms;
}
