/* SPDX-License-Identifier: MIT */
/* Joins and ends elastic groups. */
#include "client/elastic.h"

#include <stdlib.h>

#include "client/environment.h"
#include "client/group.h"

enum rdzv_status rdzv_group_join_strictly(struct rdzv_client *client,
                                          const struct rdzv_group_options *options,
                                          struct rdzv_group **out)
{
    return rdzv_group_join_with(client, options, RDZV_FLAG_STRICT, out);
}

static enum rdzv_status configure(const struct rdzv_client *client,
                                  const struct rdzv_elastic_options *options,
                                  struct rdzv_join_config *config)
{
    struct rdzv_group_options labels = RDZV_GROUP_OPTIONS_INIT;

    if (!options)
        return rdzv_fail_null("options");
    if (options->min < 1 || options->min > options->max)
        return rdzv_fail(RDZV_ERR_INVALID,
                         "join: the smallest size, %d, must be from 1 to the largest, %d",
                         options->min, options->max);
    labels.name = options->name;
    labels.attempt = options->attempt ? options->attempt : "";
    labels.rank = RDZV_ANY_RANK;
    labels.group_size = options->max;
    return rdzv_configure_join(&labels, client->config.host, config);
}

static enum rdzv_status join(struct rdzv_client *client, const struct rdzv_elastic_options *options,
                             const struct rdzv_group *previous, struct rdzv_group **out,
                             struct rdzv_value *result)
{
    struct rdzv_join_config config;
    enum rdzv_status status = rdzv_client_check(client);

    if (status == RDZV_OK && previous && previous->client != client)
        status = rdzv_fail(RDZV_ERR_INVALID, "join: the previous group is another client's");
    if (status == RDZV_OK)
        status = configure(client, options, &config);
    if (status != RDZV_OK)
        return status;

    struct rdzv_rpc rpc = {
        .request = {.op = RDZV_OP_JOIN_ELASTIC,
                    .flags = options->may_be_spare ? RDZV_FLAG_SPARE : 0,
                    .group = previous ? previous->membership.group : 0,
                    .number = previous ? (int64_t)atomic_load(&previous->counter.entered) : 0,
                    .value = rdzv_str(options->terms ? options->terms : ""),
                    .elastic = {.name = config.join.name,
                                .attempt = config.join.attempt,
                                .node = config.join.node,
                                .min = (uint32_t)options->min,
                                .max = (uint32_t)options->max,
                                .last_call_ms = options->last_call_ms,
                                .timeout_ms = options->timeout_ms}},
        .timeout_ms = RDZV_FOREVER,
        .body = result,
    };
    status = rdzv_group_enter(client, &rpc, RDZV_ESCAPED(config.join.name), out);
    if (result && rpc.number != RDZV_ELASTIC_ENDED)
        rdzv_value_free(result);
    if (status != RDZV_OK || *out || rpc.number == RDZV_ELASTIC_ENDED)
        return status;
    return rdzv_fail(RDZV_ERR_GROUP_FULL, "group \"%s\" has all its %d members",
                     RDZV_ESCAPED(config.join.name), options->max);
}

/* A join that failed may or may not have left the group, and leaving it twice does no harm. */
static void release_previous(struct rdzv_group *previous, enum rdzv_status status)
{
    if (status != RDZV_OK) {
        struct rdzv_failure failure = *rdzv_thread_failure();

        rdzv_group_abandon(previous);
        rdzv_set_failure(&failure);
        return;
    }
    pthread_mutex_lock(&previous->client->lock);
    LIST_REMOVE(previous, entry);
    pthread_mutex_unlock(&previous->client->lock);
    free(previous);
}

enum rdzv_status rdzv_group_join_elastic(struct rdzv_client *client,
                                         const struct rdzv_elastic_options *options,
                                         struct rdzv_group *previous, struct rdzv_group **out,
                                         struct rdzv_value *result)
{
    if (out)
        *out = NULL;
    if (result)
        *result = (struct rdzv_value){0};
    if (previous)
        rdzv_group_on_failure(previous, NULL, NULL);

    enum rdzv_status status =
        out ? join(client, options, previous, out, result) : rdzv_fail_null("out");
    if (previous)
        release_previous(previous, status);
    return status;
}

enum rdzv_status rdzv_group_end_elastic(struct rdzv_group *group, struct rdzv_bytes result)
{
    enum rdzv_status status = rdzv_group_check(group);

    if (status != RDZV_OK)
        return status;

    struct rdzv_rpc rpc = {
        .request = {.op = RDZV_OP_END_ELASTIC, .group = group->membership.group, .value = result},
        .group_name = group->name,
    };
    return rdzv_client_call(group->client, &rpc);
}
