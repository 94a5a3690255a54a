/* SPDX-License-Identifier: MIT */
/*
 * Messages between relays are datagrams. The daemon neither reads nor stores them, and a relay
 * says its name again on each connection.
 */
#include "daemon/net/relay.h"

#include <stdlib.h>

#include "common/error.h"
#include "common/relay.h"
#include "daemon/core/access.h"
#include "daemon/core/job.h"
#include "daemon/net/stream.h"

struct relay {
    struct mux mux;
    struct table_link by_name;
    struct blob *name;     /* NULL unless it is in the loop's table. */
    uint64_t job_instance; /* Each job has its own names. */
};

struct relay *relay_new(struct connection *connection)
{
    struct relay *relay = calloc(1, sizeof(*relay));

    if (relay)
        streams_init(&relay->mux, connection);
    return relay;
}

static void drop_name(struct relay *relay)
{
    if (relay->name)
        table_remove(&relay->mux.carrier->loop->named_relays, &relay->by_name);
    blob_unref(relay->name);
    relay->name = NULL;
}

void relay_free(struct relay *relay, bool by_peer)
{
    if (!relay)
        return;
    drop_name(relay);
    streams_finish(&relay->mux, by_peer);
    free(relay);
}

static uint64_t hash_of(const struct relay *relay, struct rdzv_bytes name)
{
    return siphash(&relay->mux.carrier->loop->core->secret, name) ^ relay->job_instance;
}

/* A job that has ended, or that the relay may not use, leaves the relay with no name. */
static enum rdzv_status take_name(struct relay *relay, struct rdzv_bytes job_name,
                                  struct rdzv_bytes name)
{
    struct connection *carrier = relay->mux.carrier;
    const struct job *job = job_find(carrier->loop->core, job_name);

    drop_name(relay);
    if (!job || !access_may_use(&carrier->channel.link.identity, job))
        return RDZV_OK;
    relay->name = blob_copy(channel_account(&carrier->channel), name);
    if (!relay->name)
        return rdzv_fail_nomem("a relay's name");
    relay->job_instance = job->instance;
    table_insert(&carrier->loop->named_relays, &relay->by_name, hash_of(relay, name));
    return RDZV_OK;
}

static struct channel *find_recipient(const struct relay *sender, struct rdzv_bytes name)
{
    struct table *relays = &sender->mux.carrier->loop->named_relays;
    struct table_link *link;

    if (!sender->name)
        return NULL;
    TABLE_FOREACH_MATCH (link, relays, hash_of(sender, name)) {
        struct relay *relay = container_of(link, struct relay, by_name);

        if (relay->job_instance == sender->job_instance &&
            rdzv_bytes_equal(blob_bytes(relay->name), name) &&
            relay->mux.carrier->channel.state == CHANNEL_OPEN)
            return &relay->mux.carrier->channel;
    }
    return NULL;
}

/* A message that has no recipient goes back to its sender. */
static void forward(struct relay *sender, struct rdzv_bytes name, struct rdzv_bytes message)
{
    struct channel *recipient = find_recipient(sender, name);
    struct rdzv_wire_reply event = {.kind = RDZV_REPLY_RELAY_MESSAGE, .body = message};

    if (!recipient) {
        recipient = &sender->mux.carrier->channel;
        event.status = RDZV_ERR_NOT_FOUND;
    }
    if (!channel_is_backed_up(recipient))
        channel_send_frame(recipient, &event);
}

enum rdzv_status relay_run(struct relay *relay, const struct rdzv_wire_request *request)
{
    if (request->op != RDZV_OP_RELAY_NAME && request->op != RDZV_OP_RELAY_MESSAGE)
        return streams_run(&relay->mux, request);
    if (request->value.size > RDZV_RELAY_MESSAGE_MAX)
        return rdzv_fail(RDZV_ERR_LIMIT, "its %s has %zu bytes, and the limit is %d",
                         rdzv_op_name(request->op), request->value.size, RDZV_RELAY_MESSAGE_MAX);
    if (request->op == RDZV_OP_RELAY_NAME)
        return take_name(relay, request->key, request->value);
    forward(relay, request->key, request->value);
    return RDZV_OK;
}
