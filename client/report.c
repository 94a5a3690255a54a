/* SPDX-License-Identifier: MIT */
/* Hands a reporter's bytes to the client's loop. */
#include "client/report.h"

#include "client/loop.h"
#include "client/session.h"

void rdzv_client_on_probe(struct rdzv_client *client, rdzv_probe_fn *callback, void *context)
{
    if (rdzv_client_is_inherited(client))
        return;
    pthread_mutex_lock(&client->lock);
    client->session.on_probe = callback;
    client->session.probe_context = context;
    pthread_mutex_unlock(&client->lock);
}

/* The client's lock must be held. */
static enum rdzv_status replace_report(struct rdzv_client *client, struct rdzv_list ranks,
                                       bool has_stacks)
{
    struct rdzv_session *session = &client->session;

    if (client->expulsion.status != RDZV_OK)
        return rdzv_set_failure(&client->expulsion);
    if (!session->link)
        return RDZV_OK;
    rdzv_buffer_free(&session->report);
    rdzv_buffer_append(&session->report, ranks.encoded.data, ranks.encoded.size);
    session->report_count = ranks.count;
    session->report_has_stacks = has_stacks;
    session->report_due = !session->report.failed;
    if (!session->report_due)
        return rdzv_fail_nomem("a report");
    if (!rdzv_session_send(client, rdzv_now_ms()))
        rdzv_client_wake(client);
    return RDZV_OK;
}

enum rdzv_status rdzv_client_report(struct rdzv_client *client, struct rdzv_list ranks,
                                    bool has_stacks)
{
    enum rdzv_status status = rdzv_client_check(client);
    uint64_t waited_ms;

    if (status != RDZV_OK)
        return status;
    if (!rdzv_report_check(ranks, &waited_ms))
        return rdzv_fail(RDZV_ERR_INVALID,
                         "a report of %zu bytes is malformed, or past a limit: shorten it",
                         ranks.encoded.size);
    pthread_mutex_lock(&client->lock);
    status = replace_report(client, ranks, has_stacks);
    pthread_mutex_unlock(&client->lock);
    return status;
}
