/* SPDX-License-Identifier: MIT */
/* Matches messages with buffers, and moves them through the inboxes. */
#include "collectives/node/p2p.h"

#include <assert.h>
#include <stdlib.h>

#include "collectives/core/backend.h"
#include "collectives/core/copy.h"
#include "collectives/core/failure.h"
#include "collectives/core/futex.h"

enum packet_kind {
    OFFER,    /* id, tag, size; and the data, or its window and offset, or neither. */
    FINISHED, /* id; size is the buffer's capacity, which shows whether the message fitted. */
    PROCEED,  /* id; size is the buffer's capacity. */
    DATA,     /* id, size, data. */
};

TAILQ_HEAD(transfers, rdzv_transfer);

struct offer {
    uint64_t id;
    size_t size;
    int tag;
    const char *data; /* NULL if it has to be asked for. */
};

/** An offer that no buffer has matched yet. */
struct early_offer {
    struct rdzv_match match;
    LIST_ENTRY(early_offer) link;
    struct offer offer;
    char copy[];
};

/** The packets that are under way with one peer. Each queue is oldest first. */
struct channel {
    struct transfers outgoing;  /* Have a packet to send. */
    struct transfers receiving; /* Buffers that await data, which comes in this order. */
};

struct rdzv_messages {
    LIST_HEAD(, rdzv_request) requests;
    LIST_HEAD(, early_offer) early_offers;
    struct table posted;  /* Buffers that await an offer, by sender and tag. */
    struct table early;   /* The early offers, likewise. */
    struct table offered; /* Sends that await an answer, by ID. */
    size_t unfinished, outgoing;
    uint64_t last_id;
    struct channel channels[]; /* By peer. */
};

static uint64_t key_of(int rank, int tag)
{
    return (uint64_t)rank << 32 | (uint32_t)tag;
}

static struct rdzv_transfer *pop_transfer(struct table *table, uint64_t key)
{
    struct rdzv_match *match = rdzv_match_pop(table, key);

    return match ? container_of(match, struct rdzv_transfer, match) : NULL;
}

static struct rdzv_inbox *inbox_of(const struct rdzv_comm *comm, int peer)
{
    return (void *)comm->inboxes->views[peer].base;
}

static struct channel *channel_of(const struct rdzv_transfer *transfer)
{
    return &transfer->request->comm->messages->channels[transfer->request->peer];
}

enum rdzv_status rdzv_messages_open(struct rdzv_comm *comm)
{
    struct rdzv_messages *messages =
        calloc(1, sizeof(*messages) + (size_t)comm->peer_count * sizeof(struct channel));

    if (!messages)
        return rdzv_fail_nomem("a communicator");
    for (int peer = 0; peer < comm->peer_count; peer++) {
        TAILQ_INIT(&messages->channels[peer].outgoing);
        TAILQ_INIT(&messages->channels[peer].receiving);
    }
    comm->messages = messages;
    return RDZV_OK;
}

void rdzv_messages_close(struct rdzv_comm *comm)
{
    struct rdzv_messages *messages = comm->messages;

    if (!messages)
        return;
    for (struct rdzv_request *next, *at = LIST_FIRST(&messages->requests); at; at = next) {
        next = LIST_NEXT(at, link);
        free(at);
    }
    for (struct early_offer *next, *at = LIST_FIRST(&messages->early_offers); at; at = next) {
        next = LIST_NEXT(at, link);
        free(at);
    }
    table_abandon(&messages->posted);
    table_abandon(&messages->early);
    table_abandon(&messages->offered);
    free(messages);
    comm->messages = NULL;
}

void rdzv_messages_finish(struct rdzv_transfer *transfer)
{
    transfer->request->unfinished--;
    transfer->request->comm->messages->unfinished--;
}

size_t rdzv_notice_enclosure_size(const struct rdzv_notice *notice)
{
    return notice->kind == OFFER && notice->size <= RDZV_PACKET_DATA_MAX ? notice->size : 0;
}

static void send_to_other_node(struct rdzv_transfer *transfer, enum packet_kind kind)
{
    struct rdzv_comm *comm = transfer->request->comm;
    struct rdzv_notice notice = {transfer->id, kind == OFFER ? transfer->size : transfer->capacity,
                                 transfer->tag, kind};

    if (kind == OFFER)
        rdzv_match_push(&comm->messages->offered, transfer->id, &transfer->match);
    if (kind == PROCEED || kind == DATA)
        comm->carrier->carry(comm, transfer);
    if (kind != DATA)
        comm->carrier->notify(comm, transfer->request->rank, &notice, transfer->data,
                              kind == FINISHED ? transfer : NULL);
}

static void queue_packet(struct rdzv_transfer *transfer, enum packet_kind kind)
{
    if (transfer->request->peer < 0) {
        send_to_other_node(transfer, kind);
        return;
    }
    transfer->next_packet = kind;
    TAILQ_INSERT_TAIL(&channel_of(transfer)->outgoing, transfer, link);
    transfer->request->comm->messages->outgoing++;
}

static void match(struct rdzv_transfer *buffer, const struct offer *offer)
{
    bool fits = offer->size <= buffer->capacity;

    buffer->id = offer->id;
    buffer->size = offer->size;
    if (fits && offer->data && offer->size > 0)
        rdzv_copy(buffer->data, offer->data, offer->size);
    queue_packet(buffer, fits && !offer->data ? PROCEED : FINISHED);
}

static void post_buffer(struct rdzv_transfer *buffer)
{
    struct rdzv_messages *messages = buffer->request->comm->messages;
    uint64_t key = key_of(buffer->request->rank, buffer->tag);
    struct rdzv_match *found = rdzv_match_pop(&messages->early, key);

    if (!found) {
        rdzv_match_push(&messages->posted, key, &buffer->match);
        return;
    }

    struct early_offer *early = container_of(found, struct early_offer, match);
    match(buffer, &early->offer);
    LIST_REMOVE(early, link);
    free(early);
}

void rdzv_messages_post(struct rdzv_request *request)
{
    struct rdzv_messages *messages = request->comm->messages;

    LIST_INSERT_HEAD(&messages->requests, request, link);
    request->unfinished = request->count;
    messages->unfinished += request->count;

    for (size_t i = 0; i < request->count; i++) {
        struct rdzv_transfer *transfer = &request->transfers[i];

        transfer->request = request;
        if (request->sends) {
            transfer->id = ++messages->last_id;
            queue_packet(transfer, OFFER);
        } else {
            post_buffer(transfer);
        }
    }
}

void rdzv_messages_retire(struct rdzv_request *request)
{
    /* Queues still lead to an unfinished one, so it waits for rdzv_messages_close(). */
    if (request->unfinished > 0) {
        if (request->comm->carrier)
            request->comm->carrier->halt(request->comm);
        return;
    }
    LIST_REMOVE(request, link);
    free(request);
}

static enum rdzv_status take_offer(struct rdzv_comm *comm, int rank, struct offer offer)
{
    struct rdzv_messages *messages = comm->messages;
    bool enclosed = offer.size <= RDZV_PACKET_DATA_MAX;
    struct rdzv_transfer *buffer = pop_transfer(&messages->posted, key_of(rank, offer.tag));

    if (buffer) {
        match(buffer, &offer);
        return RDZV_OK;
    }

    struct early_offer *early = malloc(sizeof(*early) + (enclosed ? offer.size : 0));
    if (!early)
        return rdzv_comm_fail(comm, rdzv_fail_nomem("a message that came before its buffer"));
    if (enclosed)
        offer.data = memcpy(early->copy, offer.data, offer.size);
    early->offer = offer;
    LIST_INSERT_HEAD(&messages->early_offers, early, link);
    rdzv_match_push(&messages->early, key_of(rank, offer.tag), &early->match);
    return RDZV_OK;
}

static struct offer read_offer(struct rdzv_comm *comm, const struct rdzv_packet *packet)
{
    struct offer offer = {packet->id, packet->size, packet->tag, NULL};

    if (packet->size <= RDZV_PACKET_DATA_MAX)
        offer.data = packet->data;
    else if (packet->window != 0)
        offer.data =
            rdzv_window_numbered(&comm->windows, packet->window)->views[packet->from].base +
            packet->offset;
    return offer;
}

static enum rdzv_status take_answer(struct rdzv_comm *comm, int rank, uint64_t id,
                                    enum packet_kind kind, size_t capacity)
{
    struct rdzv_transfer *send = pop_transfer(&comm->messages->offered, id);

    if (!send || send->request->rank != rank)
        return rdzv_comm_fail(
            comm,
            rdzv_fail(RDZV_ERR_PROTOCOL, "rank %d answered a message that it was not sent", rank));
    send->capacity = capacity;
    if (kind == PROCEED)
        queue_packet(send, DATA);
    else
        rdzv_messages_finish(send);
    return RDZV_OK;
}

void rdzv_messages_hear(struct rdzv_comm *comm, int rank, const struct rdzv_notice *notice,
                        const char *enclosure)
{
    if (notice->kind == OFFER)
        take_offer(comm, rank,
                   (struct offer){notice->id, notice->size, notice->tag,
                                  notice->size <= RDZV_PACKET_DATA_MAX ? enclosure : NULL});
    else
        take_answer(comm, rank, notice->id, notice->kind, notice->size);
}

static void take_data(struct channel *channel, const struct rdzv_packet *packet)
{
    struct rdzv_transfer *buffer = TAILQ_FIRST(&channel->receiving);

    assert(buffer && buffer->id == packet->id);
    rdzv_copy(buffer->data + buffer->moved, packet->data, packet->size);
    buffer->moved += packet->size;
    if (buffer->moved == buffer->size) {
        TAILQ_REMOVE(&channel->receiving, buffer, link);
        rdzv_messages_finish(buffer);
    }
}

/* At most an inboxful, so that busy senders cannot keep this rank from its own work. */
static enum rdzv_status take_packets(struct rdzv_comm *comm, bool *moved)
{
    struct rdzv_inbox *inbox = inbox_of(comm, comm->me);
    const struct rdzv_packet *packet;

    for (int i = 0; i < RDZV_INBOX_CELLS && (packet = rdzv_inbox_peek(inbox)); i++) {
        int rank = comm->peers[packet->from].rank;
        enum rdzv_status status = RDZV_OK;

        if (packet->kind == DATA)
            take_data(&comm->messages->channels[packet->from], packet);
        else if (packet->kind == OFFER)
            status = take_offer(comm, rank, read_offer(comm, packet));
        else
            status = take_answer(comm, rank, packet->id, packet->kind, packet->size);
        if (status != RDZV_OK)
            return status;

        if (rdzv_inbox_drop(inbox) && atomic_load(&comm->board->sleepers) > 0)
            rdzv_wake_all(comm);
        *moved = true;
    }
    return RDZV_OK;
}

static void write_offer(const struct rdzv_comm *comm, const struct rdzv_transfer *send,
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
    packet->offset = window ? (size_t)(send->data - window->views[comm->me].base) : 0;
}

/** Fill in a transfer's next packet, and move the transfer on. */
static void write_packet(struct rdzv_comm *comm, struct rdzv_transfer *transfer,
                         struct rdzv_packet *packet)
{
    struct channel *channel = channel_of(transfer);
    enum packet_kind kind = transfer->next_packet;

    packet->kind = kind;
    packet->from = comm->me;
    packet->id = transfer->id;
    packet->size = transfer->capacity;
    if (kind == OFFER)
        write_offer(comm, transfer, packet);
    if (kind == DATA) {
        packet->size = MIN(transfer->size - transfer->moved, RDZV_PACKET_DATA_MAX);
        rdzv_copy(packet->data, transfer->data + transfer->moved, packet->size);
        transfer->moved += packet->size;
        if (transfer->moved < transfer->size)
            return;
    }

    TAILQ_REMOVE(&channel->outgoing, transfer, link);
    comm->messages->outgoing--;
    if (kind == OFFER)
        rdzv_match_push(&comm->messages->offered, transfer->id, &transfer->match);
    else if (kind == PROCEED)
        TAILQ_INSERT_TAIL(&channel->receiving, transfer, link);
    else
        rdzv_messages_finish(transfer);
}

static void send_packets(struct rdzv_comm *comm, int peer, bool *moved)
{
    struct transfers *outgoing = &comm->messages->channels[peer].outgoing;

    for (int i = 0; i < RDZV_INBOX_CELLS && !TAILQ_EMPTY(outgoing); i++) {
        struct rdzv_packet *packet = rdzv_inbox_claim(inbox_of(comm, peer));

        if (!packet)
            return;
        write_packet(comm, TAILQ_FIRST(outgoing), packet);
        rdzv_inbox_seal(packet);
        rdzv_wake_peer(comm, peer);
        *moved = true;
    }
}

bool rdzv_messages_pending(const struct rdzv_comm *comm)
{
    return comm->messages && comm->messages->unfinished > 0;
}

enum rdzv_status rdzv_messages_progress(struct rdzv_comm *comm, bool *moved)
{
    const struct rdzv_messages *messages = comm->messages;

    /* Offers can wait in the inbox: until this rank posts something, none of them can finish. */
    if (!rdzv_messages_pending(comm))
        return RDZV_OK;

    /* After a failure the buffers are the caller's again. */
    enum rdzv_status status = rdzv_comm_health(comm);
    if (status == RDZV_OK)
        status = take_packets(comm, moved);
    for (int peer = 0; status == RDZV_OK && messages->outgoing > 0 && peer < comm->peer_count;
         peer++)
        send_packets(comm, peer, moved);
    return status;
}

bool rdzv_messages_use(const struct rdzv_comm *comm, const struct rdzv_window *window)
{
    const struct rdzv_request *request;

    if (!comm->messages)
        return false;
    LIST_FOREACH (request, &comm->messages->requests, link) {
        for (size_t i = 0; request->unfinished > 0 && i < request->count; i++) {
            if (rdzv_window_holding(&comm->windows, request->transfers[i].data, 1) == window)
                return true;
        }
    }
    return false;
}

bool rdzv_messages_in_transit(const struct rdzv_comm *comm)
{
    const struct rdzv_inbox *inbox = inbox_of(comm, comm->me);

    return atomic_load(&inbox->claimed) != atomic_load(&inbox->taken);
}
