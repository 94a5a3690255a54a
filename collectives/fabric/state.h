/* SPDX-License-Identifier: MIT */
/*
 * Host memory between nodes, over libfabric. From the top:
 *
 *   network.c    the network's life, its progress thread, and its table of calls
 *   connect.c    the exchange of addresses, with interface.c and probe.c
 *   concord.c    the nodes' agreement on each call
 *   letters.c    the messages that carry that agreement, and short parts with it
 *   plans.c      the collectives, as rounds of parts that go straight from rank to rank
 *   parts.c      the eager and the rendezvous protocol for those parts
 *   notices.c    control messages, among them the notices that steer tagged messages
 *   link.c       sequence numbers and pings, which show a loss; diagnosis.c finds its cause
 *   delivery.c   sends and receives
 *   endpoint.c   libfabric's objects, with provider.c and cloexec.c
 *
 * Both ends of a delivery know its size beforehand, or its largest, so the provider never meets a
 * message that is too long for its buffer, which not all of them survive.
 */
#pragma once

#include "collectives/core/backend.h"
#include "collectives/fabric/diagnosis.h"
#include "collectives/fabric/endpoint.h"
#include "collectives/fabric/link.h"
#include "collectives/fabric/parts.h"
#include "collectives/fabric/probe.h"

#define RDZV_RESET_ADVICE \
    "check the network and the firewalls between their nodes, and make a new communicator"

/** What a control message is. */
enum rdzv_content {
    RDZV_CONTENT_LETTER,
    RDZV_CONTENT_PART,
    RDZV_CONTENT_CLEAR_TO_SEND,
    RDZV_CONTENT_NOTICE,
    RDZV_CONTENT_GOODBYE,
    RDZV_CONTENT_PING,
    RDZV_CONTENT_PONG,
    RDZV_CONTENT_COUNT
};

/** What a node has agreed on. */
struct rdzv_stance {
    struct rdzv_signature signature;
    uint64_t balance;
};

/** What this rank knows of another. Only ranks of other nodes have more than a place. */
struct rdzv_remote {
    int node, local_rank, local_size;
    struct rdzv_bytes name; /* Of its endpoint. */
    fi_addr_t address;      /* Once the name is resolved, on first use. */
    bool resolved;

    struct rdzv_backlog sends;
    size_t sends_posted; /* Those that the provider has. */
    struct rdzv_link link;
    struct rdzv_parts parts;

    uint64_t heard;                 /* How many letters have come from it. */
    struct rdzv_letter *letters[2]; /* The last two, by the parity of their number. */
};

struct rdzv_fabric {
    struct rdzv_endpoint endpoint;
    uint64_t id;      /* Random, so that no other communicator's message is taken for ours. */
    size_t piece_max; /* The longest message that every rank's provider takes. */
    struct rdzv_value *addresses; /* Hold the remotes' names. */

    pthread_t thread;
    atomic_bool tick_due, stopping;
    uint64_t ticks;
    bool has_new_sockets; /* The provider may have opened some that are not yet close-on-exec. */
    bool leaving;
    struct rdzv_diagnosis diagnosis;

    LIST_HEAD(, rdzv_delivery) deliveries;
    TAILQ_HEAD(, rdzv_backlog) backlogs; /* Those that are not empty. */
    struct rdzv_backlog receives;
    size_t under_way; /* Deliveries, apart from the standing receives for notices. */
    size_t sends_posted;
    size_t awaited; /* Parts of the current collective. */

    struct rdzv_mailbox *mailbox;
    struct rdzv_stance *stances; /* By node. */
    uint64_t exchanges;          /* Of letters, so far. */
    bool enclosing;              /* The current call's short parts travel in letters. */
    const void **inputs;         /* Of a reduction, by rank. */
    char *scratch;
    size_t scratch_size;

    struct rdzv_remote remotes[]; /* By rank. */
};

static inline struct rdzv_fabric *rdzv_fabric_of(const struct rdzv_comm *comm)
{
    return comm->network_state;
}

static inline bool rdzv_is_remote(const struct rdzv_comm *comm, int rank)
{
    const struct rdzv_remote *remotes = rdzv_fabric_of(comm)->remotes;

    return remotes[rank].node != remotes[comm->rank].node;
}

/** Collective: open the endpoint, and fill in the remotes. */
enum rdzv_status rdzv_fabric_connect(struct rdzv_comm *comm);

/** Start to listen for notices. Release the mailbox with free(), once the endpoint is stopped. */
enum rdzv_status rdzv_notices_open(struct rdzv_comm *comm);

/** Send a control message. @p enclosure is copied, and @p done may be NULL. */
void rdzv_notices_send(struct rdzv_comm *comm, int rank, enum rdzv_content content,
                       struct rdzv_bytes enclosure, rdzv_done_fn *done);

void rdzv_notices_ping(struct rdzv_comm *comm, int rank);

/** Tell the connected ranks that this one is leaving, and wait until they have all that it sent. */
enum rdzv_status rdzv_notices_say_goodbye(struct rdzv_comm *comm);

/** Have rdzv_letter_keep() called on @p rank. The sending is a part of the current collective. */
void rdzv_notices_send_letter(struct rdzv_comm *comm, int rank, const struct rdzv_stance *stance,
                              const void *part, size_t size);

/**
 * Send this node's stance, and fill in those of the others.
 * @param call     NULL unless it moves data.
 * @param describe As for rdzv_parts_await().
 */
enum rdzv_status rdzv_letters_exchange(struct rdzv_comm *comm, const struct rdzv_call *call,
                                       void (*describe)(const struct rdzv_comm *comm));

/** Whether a part of the current call, of @p size bytes, goes in a letter. */
bool rdzv_letter_encloses(const struct rdzv_comm *comm, int from, int to, size_t size);

/* Copy a letter that has come, or the current one's part. A failure ends the communicator. */
void rdzv_letter_keep(struct rdzv_comm *comm, int rank, const struct rdzv_stance *stance,
                      const char *part, size_t size);
void rdzv_letter_unpack(struct rdzv_comm *comm, int rank, void *data, size_t size);

void rdzv_letters_release(struct rdzv_comm *comm);

/* These three are described with struct rdzv_carrier, and the fourth with struct rdzv_network. */
void rdzv_fabric_notify(struct rdzv_comm *comm, int rank, const struct rdzv_notice *notice,
                        const void *enclosure, struct rdzv_transfer *ends);
void rdzv_fabric_carry(struct rdzv_comm *comm, struct rdzv_transfer *transfer);
enum rdzv_status rdzv_fabric_agree(struct rdzv_comm *comm, const struct rdzv_signature *signature,
                                   const struct rdzv_call *call, enum rdzv_status status);
enum rdzv_status rdzv_fabric_run(struct rdzv_comm *comm, const struct rdzv_call *call,
                                 bool remote_only);

/** Whether the call is small enough, or its ranks few enough, for its parts to go as they are. */
bool rdzv_fabric_goes_direct(const struct rdzv_comm *comm, const struct rdzv_call *call);

/** Move every part of an agreed call: by memcpy on this node, and by libfabric beyond it. */
enum rdzv_status rdzv_fabric_move(struct rdzv_comm *comm, const struct rdzv_call *call);

/** Get memory that lasts until the next call of this. NULL sets the detail. */
void *rdzv_fabric_scratch(struct rdzv_comm *comm, size_t size);
