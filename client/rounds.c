/* SPDX-License-Identifier: MIT */
/* Rounds, the collectives that the daemon runs: barrier, broadcast, the gathers and split. */
#include "client/group.h"
#include "client/values.h"

/* With @p new_group, the round's answer is a membership in a new group. */
static enum rdzv_status run_round(struct rdzv_group *group, struct rdzv_rpc *rpc,
                                  struct rdzv_group **new_group)
{
    enum rdzv_status status = rdzv_group_check(group);

    if (status != RDZV_OK)
        return status;
    /* Rounds are matched by their order, so a further one could be paired with the wrong one. */
    if (group->round_is_unknown)
        return rdzv_fail(RDZV_ERR_OUTCOME_UNKNOWN,
                         "%s of group \"%s\": the outcome of an earlier round is unknown; shrink "
                         "the group, or leave it and join again",
                         rdzv_op_name(rpc->request.op), group->name);

    rpc->request.group = group->membership.group;
    rpc->group_name = group->name;
    status = new_group ? rdzv_group_enter(group->client, rpc, group->name, new_group)
                       : rdzv_client_call(group->client, rpc);
    group->round_is_unknown = status == RDZV_ERR_OUTCOME_UNKNOWN;
    return status;
}

/* Run a round whose answer must have exactly @p size bytes. A NULL buffer discards them. */
static enum rdzv_status run_round_into(struct rdzv_group *group,
                                       const struct rdzv_wire_request *request, int64_t timeout_ms,
                                       void *buffer, size_t size)
{
    struct rdzv_value body = {0};
    struct rdzv_rpc rpc = {.request = *request, .timeout_ms = timeout_ms, .body = &body};
    enum rdzv_status status = run_round(group, &rpc, NULL);

    if (status == RDZV_OK && body.size != size)
        status = rdzv_fail(RDZV_ERR_PROTOCOL, "%s: the daemon answered with %zu bytes, not %zu",
                           rdzv_op_name(request->op), body.size, size);
    if (status == RDZV_OK && buffer && size > 0)
        memcpy(buffer, body.data, size);
    rdzv_value_free(&body);
    return status;
}

static enum rdzv_status check_buffer(const struct rdzv_group *group, enum rdzv_op op,
                                     const void *buffer, size_t size)
{
    if (!buffer && size > 0)
        return rdzv_fail(RDZV_ERR_INVALID, "%s of %zu bytes: the buffer is NULL", rdzv_op_name(op),
                         size);
    return rdzv_group_check(group);
}

enum rdzv_status rdzv_group_barrier(struct rdzv_group *group, int64_t timeout_ms)
{
    struct rdzv_rpc rpc = {.request.op = RDZV_OP_BARRIER, .timeout_ms = timeout_ms};

    return run_round(group, &rpc, NULL);
}

enum rdzv_status rdzv_group_broadcast(struct rdzv_group *group, void *data, size_t size, int root,
                                      int64_t timeout_ms)
{
    enum rdzv_status status = check_buffer(group, RDZV_OP_BROADCAST, data, size);

    if (status != RDZV_OK)
        return status;

    bool is_root = root == rdzv_group_rank(group);
    const struct rdzv_wire_request request = {
        .op = RDZV_OP_BROADCAST,
        .number = root,
        .second_number = (int64_t)size,
        .value = rdzv_mem(data, is_root ? size : 0),
    };
    return run_round_into(group, &request, timeout_ms, is_root ? NULL : data, size);
}

enum rdzv_status rdzv_group_broadcastv(struct rdzv_group *group, struct rdzv_bytes value, int root,
                                       int64_t timeout_ms, struct rdzv_value *out)
{
    struct rdzv_rpc rpc = {.request = {.op = RDZV_OP_BROADCASTV, .number = root},
                           .timeout_ms = timeout_ms,
                           .body = out};

    if (!out)
        return rdzv_fail_null("out");
    *out = (struct rdzv_value){0};

    enum rdzv_status status = rdzv_group_check(group);
    if (status != RDZV_OK)
        return status;
    if (root == rdzv_group_rank(group))
        rpc.request.value = value;
    return run_round(group, &rpc, NULL);
}

enum rdzv_status rdzv_group_all_gather(struct rdzv_group *group, const void *mine, void *all,
                                       size_t size, int64_t timeout_ms)
{
    const struct rdzv_wire_request request = {.op = RDZV_OP_ALL_GATHER, .value = {mine, size}};
    enum rdzv_status status = check_buffer(group, RDZV_OP_ALL_GATHER, all, size);

    if (status != RDZV_OK)
        return status;
    return run_round_into(group, &request, timeout_ms, all, size * group->membership.size);
}

/* Run a round whose answer has a value from each rank. If @p all is NULL, none is expected. */
static enum rdzv_status gather_values(struct rdzv_group *group,
                                      const struct rdzv_wire_request *request, int64_t timeout_ms,
                                      struct rdzv_value **all)
{
    struct rdzv_value body = {0};
    struct rdzv_rpc rpc = {.request = *request, .timeout_ms = timeout_ms, .body = &body};
    enum rdzv_status status = run_round(group, &rpc, NULL);

    if (status == RDZV_OK && all)
        status = rdzv_values_decode(rdzv_mem(body.data, body.size), group->membership.size, all);
    rdzv_value_free(&body);
    return status;
}

enum rdzv_status rdzv_group_all_gatherv(struct rdzv_group *group, struct rdzv_bytes mine,
                                        int64_t timeout_ms, struct rdzv_value **all)
{
    const struct rdzv_wire_request request = {.op = RDZV_OP_ALL_GATHERV, .value = mine};

    if (!all)
        return rdzv_fail_null("all");
    *all = NULL;
    return gather_values(group, &request, timeout_ms, all);
}

enum rdzv_status rdzv_group_gatherv(struct rdzv_group *group, struct rdzv_bytes mine, int root,
                                    int64_t timeout_ms, struct rdzv_value **all)
{
    const struct rdzv_wire_request request = {.op = RDZV_OP_GATHERV, .number = root, .value = mine};
    enum rdzv_status status = rdzv_group_check(group);

    if (all)
        *all = NULL;
    if (status != RDZV_OK)
        return status;

    bool is_root = root == rdzv_group_rank(group);
    if (is_root && !all)
        return rdzv_fail_null("all");
    return gather_values(group, &request, timeout_ms, is_root ? all : NULL);
}

enum rdzv_status rdzv_group_split_as(struct rdzv_group *group, const char *label, int color,
                                     int key, int64_t timeout_ms, struct rdzv_group **out)
{
    struct rdzv_rpc rpc = {
        .request = {.op = RDZV_OP_SPLIT,
                    .number = color,
                    .second_number = key,
                    .key = rdzv_str(label)},
        .timeout_ms = timeout_ms,
    };

    *out = NULL;
    return run_round(group, &rpc, color == RDZV_NO_COLOR ? NULL : out);
}

enum rdzv_status rdzv_group_split(struct rdzv_group *group, int color, int key, int64_t timeout_ms,
                                  struct rdzv_group **out)
{
    if (!out)
        return rdzv_fail_null("out");
    return rdzv_group_split_as(group, "split", color, key, timeout_ms, out);
}

enum rdzv_status rdzv_group_refuse(struct rdzv_group *group, const char *reason)
{
    struct rdzv_rpc rpc = {.request = {.op = RDZV_OP_REFUSE, .value = rdzv_short_reason(reason)}};

    return run_round(group, &rpc, NULL);
}
