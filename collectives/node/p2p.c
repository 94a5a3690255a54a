/* SPDX-License-Identifier: MIT */
/* Matches messages with receive buffers, and moves their packets through the inboxes. */
#include "collectives/node/p2p.h"

#include <assert.h>
#include <stdlib.h>

#include "collectives/core/backend.h"
#include "collectives/core/copy.h"
#include "collectives/core/failure.h"
#include "collectives/core/futex.h"

enum packet_kind {
    RTS,  /* id, tag, size; and the data, or its window and offset, or neither. */
    FIN,  /* id; size is the buffer's capacity, which shows whether the message fitted. */
    CTS,  /* id; size is the buffer's capacity. */
    DATA, /* id, size, data. */
};

TAILQ_HEAD(message_queue, rdzv_message);

struct rts {
    uint64_t id;
    size_t size;
    int tag;
    const char *data; /* NULL if the receiver must ask for the data with a CTS. */
};

/** An RTS that no buffer has matched yet. */
struct unexpected_message {
    struct rdzv_match match;
    LIST_ENTRY(unexpected_message) link;
    struct rts rts;
    char copy[];
};

/** The messages in progress with one peer. Each queue is oldest first. */
struct p2p_queues {
    struct message_queue outgoing;  /* Messages that have a packet to send. */
    struct message_queue receiving; /* Buffers that await DATA, which comes in this order. */
};

struct rdzv_p2p {
    LIST_HEAD(, rdzv_request) requests;
    LIST_HEAD(, unexpected_message) unexpected_list;
    struct table posted;     /* Buffers that await an RTS, by sender and tag. */
    struct table unexpected; /* Unexpected messages, by sender and tag. */
    struct table unanswered; /* Sends that await a CTS or a FIN, by ID. */
    size_t unfinished, outgoing;
    uint64_t last_id;
    struct p2p_queues queues[]; /* By local rank. */
};

static uint64_t key_of(int rank, int tag)
{
    return (uint64_t)rank << 32 | (uint32_t)tag;
}

static struct rdzv_match *oldest_of(struct table *table, uint64_t hash)
{
    struct table_link *link = table_first(table, hash);

    return link ? container_of(link, struct rdzv_match, link) : NULL;
}

/*
 * Match queues are one FIFO for each key, in a hash table, so matching is O(1) in any order of
 * posting. rdzv_mix() is a bijection, so the hash identifies the key, which need not be stored.
 */
static void match_push(struct table *table, uint64_t key, struct rdzv_match *match)
{
    struct rdzv_match *oldest = oldest_of(table, rdzv_mix(key));

    match->next = NULL;
    if (oldest) {
        oldest->newest->next = match;
        oldest->newest = match;
    } else {
        match->newest = match;
        table_insert(table, &match->link, rdzv_mix(key));
    }
}

/** Remove and return the oldest entry that has @p key, or NULL. */
static struct rdzv_match *match_pop(struct table *table, uint64_t key)
{
    struct rdzv_match *oldest = oldest_of(table, rdzv_mix(key));

    if (!oldest)
        return NULL;
    table_remove(table, &oldest->link);
    if (oldest->next) {
        oldest->next->newest = oldest->newest;
        table_insert(table, &oldest->next->link, rdzv_mix(key));
    }
    return oldest;
}

static struct rdzv_message *pop_message(struct table *table, uint64_t key)
{
    struct rdzv_match *match = match_pop(table, key);

    return match ? container_of(match, struct rdzv_message, match) : NULL;
}

static struct rdzv_inbox *inbox_of(const struct rdzv_comm *comm, int local)
{
    return (void *)comm->inboxes->views[local].base;
}

static struct p2p_queues *queues_of(const struct rdzv_message *message)
{
    return &message->request->comm->p2p->queues[message->request->local_rank];
}

enum rdzv_status rdzv_p2p_open(struct rdzv_comm *comm)
{
    struct rdzv_p2p *p2p =
        calloc(1, sizeof(*p2p) + (size_t)comm->local_size * sizeof(struct p2p_queues));

    if (!p2p)
        return rdzv_fail_nomem("a communicator");
    for (int local = 0; local < comm->local_size; local++) {
        TAILQ_INIT(&p2p->queues[local].outgoing);
        TAILQ_INIT(&p2p->queues[local].receiving);
    }
    comm->p2p = p2p;
    return RDZV_OK;
}

void rdzv_p2p_close(struct rdzv_comm *comm)
{
    struct rdzv_p2p *p2p = comm->p2p;

    if (!p2p)
        return;
    for (struct rdzv_request *next, *at = LIST_FIRST(&p2p->requests); at; at = next) {
        next = LIST_NEXT(at, link);
        free(at);
    }
    for (struct unexpected_message *next, *at = LIST_FIRST(&p2p->unexpected_list); at; at = next) {
        next = LIST_NEXT(at, link);
        free(at);
    }
    table_abandon(&p2p->posted);
    table_abandon(&p2p->unexpected);
    table_abandon(&p2p->unanswered);
    free(p2p);
    comm->p2p = NULL;
}

void rdzv_p2p_finish(struct rdzv_message *message)
{
    message->request->unfinished--;
    message->request->comm->p2p->unfinished--;
}

size_t rdzv_p2p_inline_size(const struct rdzv_p2p_header *header)
{
    return header->kind == RTS && header->size <= RDZV_PACKET_DATA_MAX ? header->size : 0;
}

static void send_to_other_node(struct rdzv_message *message, enum packet_kind kind)
{
    struct rdzv_comm *comm = message->request->comm;
    struct rdzv_p2p_header header = {message->id, kind == RTS ? message->size : message->capacity,
                                     message->tag, kind};

    if (kind == RTS)
        match_push(&comm->p2p->unanswered, message->id, &message->match);
    if (kind == CTS || kind == DATA)
        comm->host_net->move_data(comm, message);
    if (kind != DATA)
        comm->host_net->send_header(comm, message->request->rank, &header, message->data,
                                    kind == FIN ? message : NULL);
}

static void queue_packet(struct rdzv_message *message, enum packet_kind kind)
{
    if (message->request->local_rank < 0) {
        send_to_other_node(message, kind);
        return;
    }
    message->next_packet = kind;
    TAILQ_INSERT_TAIL(&queues_of(message)->outgoing, message, link);
    message->request->comm->p2p->outgoing++;
}

static void match(struct rdzv_message *buffer, const struct rts *rts)
{
    bool fits = rts->size <= buffer->capacity;

    buffer->id = rts->id;
    buffer->size = rts->size;
    if (fits && rts->data && rts->size > 0)
        rdzv_copy(buffer->data, rts->data, rts->size);
    queue_packet(buffer, fits && !rts->data ? CTS : FIN);
}

static void post_buffer(struct rdzv_message *buffer)
{
    struct rdzv_p2p *p2p = buffer->request->comm->p2p;
    uint64_t key = key_of(buffer->request->rank, buffer->tag);
    struct rdzv_match *found = match_pop(&p2p->unexpected, key);

    if (!found) {
        match_push(&p2p->posted, key, &buffer->match);
        return;
    }

    struct unexpected_message *unexpected = container_of(found, struct unexpected_message, match);
    match(buffer, &unexpected->rts);
    LIST_REMOVE(unexpected, link);
    free(unexpected);
}

void rdzv_p2p_post(struct rdzv_request *request)
{
    struct rdzv_p2p *p2p = request->comm->p2p;

    LIST_INSERT_HEAD(&p2p->requests, request, link);
    request->unfinished = request->count;
    p2p->unfinished += request->count;

    for (size_t i = 0; i < request->count; i++) {
        struct rdzv_message *message = &request->messages[i];

        message->request = request;
        if (request->sends) {
            message->id = ++p2p->last_id;
            queue_packet(message, RTS);
        } else {
            post_buffer(message);
        }
    }
}

void rdzv_p2p_retire(struct rdzv_request *request)
{
    /* Queues still point into an unfinished request, so only rdzv_p2p_close() can free it. */
    if (request->unfinished > 0) {
        if (request->comm->host_net)
            request->comm->host_net->halt(request->comm);
        return;
    }
    LIST_REMOVE(request, link);
    free(request);
}

static enum rdzv_status take_rts(struct rdzv_comm *comm, int rank, struct rts rts)
{
    struct rdzv_p2p *p2p = comm->p2p;
    bool is_inline = rts.size <= RDZV_PACKET_DATA_MAX;
    struct rdzv_message *buffer = pop_message(&p2p->posted, key_of(rank, rts.tag));

    if (buffer) {
        match(buffer, &rts);
        return RDZV_OK;
    }

    struct unexpected_message *unexpected =
        malloc(sizeof(*unexpected) + (is_inline ? rts.size : 0));
    if (!unexpected)
        return rdzv_comm_fail(comm, rdzv_fail_nomem("a message that came before its buffer"));
    if (is_inline)
        rts.data = memcpy(unexpected->copy, rts.data, rts.size);
    unexpected->rts = rts;
    LIST_INSERT_HEAD(&p2p->unexpected_list, unexpected, link);
    match_push(&p2p->unexpected, key_of(rank, rts.tag), &unexpected->match);
    return RDZV_OK;
}

static struct rts read_rts(struct rdzv_comm *comm, const struct rdzv_packet *packet)
{
    struct rts rts = {packet->id, packet->size, packet->tag, NULL};

    if (packet->size <= RDZV_PACKET_DATA_MAX)
        rts.data = packet->data;
    else if (packet->window != 0)
        rts.data = rdzv_window_numbered(&comm->windows, packet->window)->views[packet->from].base +
                   packet->offset;
    return rts;
}

static enum rdzv_status take_answer(struct rdzv_comm *comm, int rank, uint64_t id,
                                    enum packet_kind kind, size_t capacity)
{
    struct rdzv_message *send = pop_message(&comm->p2p->unanswered, id);

    if (!send || send->request->rank != rank)
        return rdzv_comm_fail(
            comm,
            rdzv_fail(RDZV_ERR_PROTOCOL, "rank %d answered a message that it was not sent", rank));
    send->capacity = capacity;
    if (kind == CTS)
        queue_packet(send, DATA);
    else
        rdzv_p2p_finish(send);
    return RDZV_OK;
}

void rdzv_p2p_on_header(struct rdzv_comm *comm, int rank, const struct rdzv_p2p_header *header,
                        const char *payload)
{
    if (header->kind == RTS)
        take_rts(comm, rank,
                 (struct rts){header->id, header->size, header->tag,
                              header->size <= RDZV_PACKET_DATA_MAX ? payload : NULL});
    else
        take_answer(comm, rank, header->id, header->kind, header->size);
}

static void take_data(struct p2p_queues *queues, const struct rdzv_packet *packet)
{
    struct rdzv_message *buffer = TAILQ_FIRST(&queues->receiving);

    assert(buffer && buffer->id == packet->id);
    rdzv_copy(buffer->data + buffer->moved, packet->data, packet->size);
    buffer->moved += packet->size;
    if (buffer->moved == buffer->size) {
        TAILQ_REMOVE(&queues->receiving, buffer, link);
        rdzv_p2p_finish(buffer);
    }
}

/* Takes at most one ring's worth, so that busy senders cannot starve this rank's own work. */
static enum rdzv_status take_packets(struct rdzv_comm *comm, bool *moved)
{
    struct rdzv_inbox *inbox = inbox_of(comm, comm->local_rank);
    const struct rdzv_packet *packet;

    for (int i = 0; i < RDZV_INBOX_CELLS && (packet = rdzv_inbox_peek(inbox)); i++) {
        int rank = comm->locals[packet->from].rank;
        enum rdzv_status status = RDZV_OK;

        if (packet->kind == DATA)
            take_data(&comm->p2p->queues[packet->from], packet);
        else if (packet->kind == RTS)
            status = take_rts(comm, rank, read_rts(comm, packet));
        else
            status = take_answer(comm, rank, packet->id, packet->kind, packet->size);
        if (status != RDZV_OK)
            return status;

        if (rdzv_inbox_pop(inbox) && atomic_load(&comm->control->sleepers) > 0)
            rdzv_wake_all(comm);
        *moved = true;
    }
    return RDZV_OK;
}

static void write_rts(const struct rdzv_comm *comm, const struct rdzv_message *send,
                      struct rdzv_packet *packet)
{
    const struct rdzv_window *window = NULL;

    if (send->size > RDZV_PACKET_DATA_MAX)
        window = rdzv_window_holding(&comm->windows, send->data, send->size);
    else if (send->size > 0)
        rdzv_copy(packet->data, send->data, send->size);
    packet->tag = send->tag;
    packet->size = send->size;
    packet->window = window ? window->id : 0;
    packet->offset = window ? (size_t)(send->data - window->views[comm->local_rank].base) : 0;
}

/** Fill in a message's next packet, and advance the message to its next state. */
static void write_packet(struct rdzv_comm *comm, struct rdzv_message *message,
                         struct rdzv_packet *packet)
{
    struct p2p_queues *queues = queues_of(message);
    enum packet_kind kind = message->next_packet;

    packet->kind = kind;
    packet->from = comm->local_rank;
    packet->id = message->id;
    packet->size = message->capacity;
    if (kind == RTS)
        write_rts(comm, message, packet);
    if (kind == DATA) {
        packet->size = MIN(message->size - message->moved, RDZV_PACKET_DATA_MAX);
        rdzv_copy(packet->data, message->data + message->moved, packet->size);
        message->moved += packet->size;
        if (message->moved < message->size)
            return;
    }

    TAILQ_REMOVE(&queues->outgoing, message, link);
    comm->p2p->outgoing--;
    if (kind == RTS)
        match_push(&comm->p2p->unanswered, message->id, &message->match);
    else if (kind == CTS)
        TAILQ_INSERT_TAIL(&queues->receiving, message, link);
    else
        rdzv_p2p_finish(message);
}

static void send_packets(struct rdzv_comm *comm, int local, bool *moved)
{
    struct message_queue *outgoing = &comm->p2p->queues[local].outgoing;

    for (int i = 0; i < RDZV_INBOX_CELLS && !TAILQ_EMPTY(outgoing); i++) {
        struct rdzv_packet *packet = rdzv_inbox_claim(inbox_of(comm, local));

        if (!packet)
            return;
        write_packet(comm, TAILQ_FIRST(outgoing), packet);
        rdzv_inbox_publish(packet);
        rdzv_wake_local(comm, local);
        *moved = true;
    }
}

bool rdzv_p2p_pending(const struct rdzv_comm *comm)
{
    return comm->p2p && comm->p2p->unfinished > 0;
}

enum rdzv_status rdzv_p2p_progress(struct rdzv_comm *comm, bool *moved)
{
    const struct rdzv_p2p *p2p = comm->p2p;

    /* With no request pending, any RTS can stay in the inbox, since nothing could match it. */
    if (!rdzv_p2p_pending(comm))
        return RDZV_OK;

    /* After a failure the caller may reuse its buffers, so they must not be touched. */
    enum rdzv_status status = rdzv_comm_health(comm);
    if (status == RDZV_OK)
        status = take_packets(comm, moved);
    for (int local = 0; status == RDZV_OK && p2p->outgoing > 0 && local < comm->local_size; local++)
        send_packets(comm, local, moved);
    return status;
}

bool rdzv_p2p_uses(const struct rdzv_comm *comm, const struct rdzv_window *window)
{
    const struct rdzv_request *request;

    if (!comm->p2p)
        return false;
    LIST_FOREACH (request, &comm->p2p->requests, link) {
        for (size_t i = 0; request->unfinished > 0 && i < request->count; i++) {
            if (rdzv_window_holding(&comm->windows, request->messages[i].data, 1) == window)
                return true;
        }
    }
    return false;
}

bool rdzv_p2p_in_transit(const struct rdzv_comm *comm)
{
    const struct rdzv_inbox *inbox = inbox_of(comm, comm->local_rank);

    return atomic_load(&inbox->claimed) != atomic_load(&inbox->taken);
}
