/* SPDX-License-Identifier: MIT */
/* Creates, finds, answers and frees waiters of every kind. */
#include "daemon/core/waiter.h"

#include "common/clock.h"
#include "daemon/core/client.h"
#include "daemon/core/elastic.h"
#include "daemon/core/job.h"
#include "daemon/core/launch.h"
#include "daemon/core/round.h"

static uint64_t hash_of(const struct client *client, uint64_t id)
{
    return siphash(&client->core->secret, rdzv_mem(&id, sizeof(id)));
}

struct waiter *waiter_find(struct client *client, uint64_t id)
{
    struct table_link *link;

    if (client->waiters_by_id.count == 0)
        return NULL;
    TABLE_FOREACH_MATCH (link, &client->waiters_by_id, hash_of(client, id)) {
        struct waiter *waiter = container_of(link, struct waiter, by_id);

        if (waiter->id == id)
            return waiter;
    }
    return NULL;
}

struct waiter *waiter_new(struct client *client, const struct rdzv_wire_request *request)
{
    struct saved_reply *answer =
        client->has_torch_waits ? NULL : account_alloc(client->account, sizeof(*answer));
    struct waiter *waiter = account_alloc(client->account, sizeof(*waiter));

    if (!waiter || (!answer && !client->has_torch_waits)) {
        account_free(answer);
        account_free(waiter);
        return NULL;
    }
    *waiter = (struct waiter){
        .client = client,
        .id = request->id,
        .op = request->op,
        .since_ms = client->core->now_ms,
        .overdue_ms = RDZV_NEVER,
        .timer.fire = client->core->timer_handlers->wait_timeout,
        .answer = answer,
    };
    table_insert(&client->waiters_by_id, &waiter->by_id, hash_of(client, waiter->id));
    TAILQ_INSERT_TAIL(&client->waiters, waiter, in_client);
    TAILQ_INSERT_TAIL(&client->job->waiters, waiter, in_job);
    timer_set(&client->core->timers, &waiter->timer,
              rdzv_after(client->core->now_ms, request->timeout_ms));
    client->core->waiter_count++;
    return waiter;
}

void waiter_drop(struct waiter *waiter)
{
    struct client *client = waiter->client;

    watch_set_leave(waiter);
    if (waiter->op == RDZV_OP_LAUNCH)
        launch_free(client->launch);
    if (waiter->member && waiter_is_for_keys(waiter))
        LIST_REMOVE(waiter, in_tied);
    else if (waiter->member)
        waiter->member->waiter = NULL;
    if (waiter->member && !waiter_is_for_keys(waiter))
        client->round_ms = client->core->now_ms;
    timer_stop(&client->core->timers, &waiter->timer);
    table_remove(&client->waiters_by_id, &waiter->by_id);
    TAILQ_REMOVE(&client->waiters, waiter, in_client);
    TAILQ_REMOVE(&client->job->waiters, waiter, in_job);
    client->core->waiter_count--;
    account_free(waiter->answer);
    account_free(waiter);
}

void waiter_reply(struct waiter *waiter, struct reply reply)
{
    reply.id = waiter->id;
    client_send_and_save(waiter->client, waiter->answer, &reply);
    waiter->answer = NULL;
    waiter_drop(waiter);
}

void waiter_answer(struct waiter *waiter, enum rdzv_status status, struct blob *body)
{
    waiter_reply(waiter, (struct reply){.status = status, .body = body});
}

bool waiter_is_live(const struct waiter *waiter)
{
    return !waiter->client->closed_by_peer && waiter->op != RDZV_OP_LAUNCH &&
           !(waiter->member && group_is_spare(waiter->member->group));
}

const struct waiter *waiter_oldest_live(const struct job *job)
{
    const struct waiter *waiter = TAILQ_FIRST(&job->waiters);

    while (waiter && !waiter_is_live(waiter))
        waiter = TAILQ_NEXT(waiter, in_job);
    return waiter;
}

bool waiter_is_for_keys(const struct waiter *waiter)
{
    return waiter->op != RDZV_OP_JOIN && waiter->op != RDZV_OP_JOIN_ELASTIC &&
           waiter->op != RDZV_OP_SHRINK && waiter->op != RDZV_OP_LAUNCH &&
           !op_is_numbered_round(waiter->op);
}
