/* SPDX-License-Identifier: MIT */
/* What every layer of the client may call: checks of handles, logging, and failing a group. */
#include "client/state.h"

#include <stdarg.h>
#include <stdio.h>

enum rdzv_status rdzv_client_check(const struct rdzv_client *client)
{
    if (!client)
        return rdzv_fail(RDZV_ERR_INVALID, "the client is NULL");
    if (rdzv_client_is_inherited(client))
        return rdzv_fail(RDZV_ERR_INVALID,
                         "this handle was inherited through fork(): the child needs a new client");
    return RDZV_OK;
}

enum rdzv_status rdzv_group_check(const struct rdzv_group *group)
{
    if (!group)
        return rdzv_fail(RDZV_ERR_INVALID, "the group is NULL");
    return rdzv_client_check(group->client);
}

void rdzv_client_log(const struct rdzv_client *client, enum rdzv_log_level level,
                     const char *format, ...)
{
    const struct rdzv_client_config *config = &client->config;
    char line[RDZV_ERRMSG_MAX];
    va_list arguments;

    if (!config->log || level > config->log_level)
        return;
    va_start(arguments, format);
    vsnprintf(line, sizeof(line), format, arguments);
    va_end(arguments);
    config->log(config->log_context, level, line);
}

void rdzv_group_record_failure(struct rdzv_group *group, const struct rdzv_failure *failure)
{
    if (group->failure.status != RDZV_OK)
        return;
    group->failure = *failure;
    rdzv_client_log(group->client, RDZV_LOG_WARNING, "group \"%s\" has failed: %s", group->name,
                    failure->message);
    if (group->on_failure)
        group->on_failure(group->failure_context, &group->failure);
}
