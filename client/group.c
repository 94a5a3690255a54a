/* SPDX-License-Identifier: MIT */
/* Membership: joining, shrinking and leaving a group, and learning that it has failed. */
#include "client/group.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "client/environment.h"

enum {
    BRIEF_WAIT_MS = 200
};

enum rdzv_status rdzv_group_enter(struct rdzv_client *client, struct rdzv_rpc *rpc,
                                  const char *escaped_name, struct rdzv_group **out)
{
    struct rdzv_group *group = calloc(1, sizeof(*group));

    if (!group)
        return rdzv_fail_nomem("a group");
    snprintf(group->name, sizeof(group->name), "%s", escaped_name);
    group->has_parent = rpc->request.op == RDZV_OP_SPLIT || rpc->request.op == RDZV_OP_SHRINK;
    rpc->new_group = group;
    rpc->group_name = escaped_name;

    enum rdzv_status status = rdzv_client_call(client, rpc);
    if (status == RDZV_OK && group->client)
        *out = group;
    else
        free(group);
    return status;
}

enum rdzv_status rdzv_group_join_with(struct rdzv_client *client,
                                      const struct rdzv_group_options *options, uint16_t flags,
                                      struct rdzv_group **out)
{
    struct rdzv_join_config config;

    if (!out)
        return rdzv_fail_null("out");
    *out = NULL;

    enum rdzv_status status = rdzv_client_check(client);
    if (status == RDZV_OK)
        status = rdzv_configure_join(options, client->config.host, &config);
    if (status != RDZV_OK)
        return status;

    struct rdzv_rpc rpc = {
        .request = {.op = RDZV_OP_JOIN, .flags = flags, .join = config.join},
        .timeout_ms = config.timeout_ms,
    };
    status = rdzv_group_enter(client, &rpc, RDZV_ESCAPED(config.join.name), out);
    return rdzv_explain_join(&config, status);
}

enum rdzv_status rdzv_group_join(struct rdzv_client *client,
                                 const struct rdzv_group_options *options, struct rdzv_group **out)
{
    return rdzv_group_join_with(client, options, 0, out);
}

enum rdzv_status rdzv_group_shrink(struct rdzv_group *group, int64_t timeout_ms,
                                   struct rdzv_group **out)
{
    if (!out)
        return rdzv_fail_null("out");
    *out = NULL;

    enum rdzv_status status = rdzv_group_check(group);
    if (status != RDZV_OK)
        return status;

    struct rdzv_rpc rpc = {
        .request = {.op = RDZV_OP_SHRINK, .group = group->membership.group},
        .timeout_ms = timeout_ms,
    };
    return rdzv_group_enter(group->client, &rpc, group->name, out);
}

static enum rdzv_status read_old_ranks(const struct rdzv_value *body, uint32_t count, int *out)
{
    if (body->size != count * sizeof(uint32_t))
        return rdzv_fail(RDZV_ERR_PROTOCOL, "the daemon answered with %zu bytes for %u old ranks",
                         body->size, count);
    for (uint32_t rank = 0; rank < count; rank++) {
        uint32_t old_rank = rdzv_load_u32(body->data + rank * sizeof(uint32_t));

        if (old_rank > INT_MAX)
            return rdzv_fail(RDZV_ERR_PROTOCOL, "the daemon answered with the old rank %u",
                             old_rank);
        out[rank] = (int)old_rank;
    }
    return RDZV_OK;
}

enum rdzv_status rdzv_group_old_ranks(struct rdzv_group *group, int *old_ranks)
{
    enum rdzv_status status = old_ranks ? rdzv_group_check(group) : rdzv_fail_null("old_ranks");

    if (status != RDZV_OK)
        return status;
    if (!group->has_parent) {
        for (int rank = 0; rank < rdzv_group_size(group); rank++)
            old_ranks[rank] = rank;
        return RDZV_OK;
    }

    struct rdzv_value body;
    struct rdzv_rpc rpc = {
        .request = {.op = RDZV_OP_OLD_RANKS, .group = group->membership.group},
        .group_name = group->name,
        .body = &body,
    };
    status = rdzv_client_call(group->client, &rpc);
    if (status == RDZV_OK)
        status = read_old_ranks(&body, group->membership.size, old_ranks);
    rdzv_value_free(&body);
    return status;
}

/** The timeout for clean-up. Waiting is pointless if the daemon is known not to answer. */
static int64_t brief_timeout(struct rdzv_client *client)
{
    pthread_mutex_lock(&client->lock);
    bool answers = client->session.link && !rdzv_pending_has_abandoned(client);
    pthread_mutex_unlock(&client->lock);
    return answers ? BRIEF_WAIT_MS : 1;
}

/* Frees the group whatever the result. */
static enum rdzv_status depart(struct rdzv_group *group, enum rdzv_op op, struct rdzv_bytes reason,
                               int64_t timeout_ms)
{
    struct rdzv_client *client = group->client;
    struct rdzv_rpc rpc = {
        .request = {.op = op,
                    .group = group->membership.group,
                    .number = (int64_t)atomic_load(&group->counter.entered),
                    .value = reason},
        .timeout_ms = timeout_ms,
        .group_name = group->name,
    };

    pthread_mutex_lock(&client->lock);
    LIST_REMOVE(group, entry);
    pthread_mutex_unlock(&client->lock);

    enum rdzv_status status = rdzv_client_call(client, &rpc);
    free(group);
    return status;
}

enum rdzv_status rdzv_group_leave_within(struct rdzv_group *group, int64_t timeout_ms)
{
    if (!group)
        return RDZV_OK;

    enum rdzv_status status = rdzv_group_check(group);
    return status == RDZV_OK ? depart(group, RDZV_OP_LEAVE, rdzv_mem(NULL, 0), timeout_ms) : status;
}

enum rdzv_status rdzv_group_leave(struct rdzv_group *group)
{
    return rdzv_group_leave_within(group, RDZV_DEFAULT_TIMEOUT);
}

void rdzv_group_abandon(struct rdzv_group *group)
{
    if (group && !rdzv_client_is_inherited(group->client))
        rdzv_group_leave_within(group, brief_timeout(group->client));
}

void rdzv_group_resign(struct rdzv_group *group, const char *reason)
{
    if (group && !rdzv_client_is_inherited(group->client))
        depart(group, RDZV_OP_RESIGN, rdzv_short_reason(reason), brief_timeout(group->client));
}

static enum rdzv_status send_abort(struct rdzv_group *group, uint16_t flags, const char *reason,
                                   int64_t timeout_ms)
{
    /* No message can show more, and a long reason must not get the abort refused. */
    struct rdzv_bytes shown = rdzv_mem(reason, reason ? strnlen(reason, RDZV_ERRMSG_MAX) : 0);
    struct rdzv_rpc rpc = {
        .request = {.op = RDZV_OP_GROUP_ABORT,
                    .flags = flags,
                    .group = group->membership.group,
                    .value = shown},
        .timeout_ms = timeout_ms,
        .group_name = group->name,
    };

    return rdzv_client_call(group->client, &rpc);
}

enum rdzv_status rdzv_group_abort(struct rdzv_group *group, const char *reason)
{
    enum rdzv_status status = rdzv_group_check(group);

    return status == RDZV_OK ? send_abort(group, 0, reason, RDZV_DEFAULT_TIMEOUT) : status;
}

void rdzv_group_fail(struct rdzv_group *group, enum rdzv_status status, const char *reason)
{
    send_abort(group, status == RDZV_ERR_NETWORK ? RDZV_FLAG_NETWORK : 0, reason,
               brief_timeout(group->client));
}

void rdzv_group_abort_in_consequence(struct rdzv_group *group, const char *reason)
{
    send_abort(group, RDZV_FLAG_CONSEQUENCE, reason, RDZV_DEFAULT_TIMEOUT);
}

enum rdzv_status rdzv_group_blame(const struct rdzv_group *group, enum rdzv_status status,
                                  const struct rdzv_ranges *ranks)
{
    struct rdzv_failure failure = {.status = status, .world_rank = -1};

    snprintf(failure.message, sizeof(failure.message), "%s", rdzv_errmsg());
    snprintf(failure.group, sizeof(failure.group), "%s", group->name);
    rdzv_ranges_export(ranks, &failure);
    if (ranks->count > 0 && ranks->lowest == group->membership.rank) {
        rdzv_escape(failure.host, sizeof(failure.host), rdzv_str(group->client->config.host));
        failure.pid = getpid();
    }
    return rdzv_set_failure(&failure);
}

enum rdzv_status rdzv_group_probe(struct rdzv_group *group, int rank, int64_t *heard_ms_ago,
                                  bool *has_left)
{
    struct rdzv_rpc rpc = {
        .request = {.op = RDZV_OP_PROBE_RANK, .group = group->membership.group, .number = rank},
        .timeout_ms = brief_timeout(group->client),
        .group_name = group->name,
    };
    enum rdzv_status status = rdzv_client_call(group->client, &rpc);

    *heard_ms_ago = rpc.number;
    *has_left = rpc.number == RDZV_PROBED_LEFT;
    return status;
}

void rdzv_group_on_failure(struct rdzv_group *group, rdzv_failure_fn *callback, void *context)
{
    if (rdzv_client_is_inherited(group->client))
        return;
    pthread_mutex_lock(&group->client->lock);
    group->on_failure = callback;
    group->failure_context = context;
    if (callback && group->failure.status != RDZV_OK)
        callback(context, &group->failure);
    pthread_mutex_unlock(&group->client->lock);
}

enum rdzv_status rdzv_group_status(struct rdzv_group *group)
{
    enum rdzv_status status = rdzv_group_check(group);

    if (status != RDZV_OK)
        return status;
    pthread_mutex_lock(&group->client->lock);
    if (group->failure.status != RDZV_OK)
        status = rdzv_set_failure(&group->failure);
    pthread_mutex_unlock(&group->client->lock);
    return status;
}

int rdzv_group_rank(const struct rdzv_group *group)
{
    return (int)group->membership.rank;
}

int rdzv_group_size(const struct rdzv_group *group)
{
    return (int)group->membership.size;
}

int rdzv_group_node(const struct rdzv_group *group)
{
    return (int)group->membership.node;
}

int rdzv_group_node_count(const struct rdzv_group *group)
{
    return (int)group->membership.node_count;
}

int rdzv_group_local_rank(const struct rdzv_group *group)
{
    return (int)group->membership.local_rank;
}

int rdzv_group_local_size(const struct rdzv_group *group)
{
    return (int)group->membership.local_size;
}

struct rdzv_client *rdzv_group_client(const struct rdzv_group *group)
{
    return group->client;
}

struct rdzv_call_counter *rdzv_group_call_counter(struct rdzv_group *group)
{
    return &group->counter;
}
