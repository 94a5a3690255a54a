/* SPDX-License-Identifier: MIT */
/*
 * Host memory between nodes, over libfabric. From the top:
 *
 *   network.c    the network's life, and its table of calls
 *   concord.c    the nodes' agreement on each call
 *   letters.c    the messages that carry that agreement, and short parts with it
 *   plans.c      the collectives, as rounds of parts that go straight from rank to rank
 *   notices.c    the mailbox for letters, goodbyes, and the notices that steer tagged messages
 *   roster.c     who is where, and how to reach them
 *   delivery.c   sends and receives, and the waits for them
 *   endpoint.c   libfabric's objects
 *
 * Both ends of a delivery know its size beforehand, or its largest, so the provider never meets a
 * message that is too long for its buffer, which not all of them survive.
 */
#pragma once

#include "collectives/backend.h"
#include "collectives/fabric/delivery.h"
#include "collectives/fabric/endpoint.h"

/** What a node has agreed on. */
struct rdzv_stance {
    struct rdzv_signature signature;
    uint64_t balance;
};

/** What this rank knows of another. Only ranks of other nodes have more than a place. */
struct rdzv_remote {
    int node, local_rank, local_size;
    fi_addr_t address;
    struct rdzv_backlog sends;
    unsigned awaited;       /* Deliveries of the current collective. */
    uint64_t down_since_ms; /* 0 until it says goodbye, or a delivery fails. */
    int error;              /* libfabric's; 0 if it said goodbye. */

    uint64_t heard;                 /* How many letters have come from it. */
    struct rdzv_letter *letters[2]; /* The last two, by the parity of their number. */
};

struct rdzv_fabric {
    struct rdzv_endpoint endpoint;
    size_t piece_max; /* The longest message that every rank's provider takes. */

    LIST_HEAD(, rdzv_delivery) deliveries;
    TAILQ_HEAD(, rdzv_backlog) backlogs; /* Those that are not empty. */
    struct rdzv_backlog receives;
    size_t under_way; /* Deliveries, apart from the standing receives for notices. */
    size_t awaited;   /* Those of the current collective. */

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

/** Collective: open the endpoint, fill in the remotes, and connect to each. */
enum rdzv_status rdzv_roster_gather(struct rdzv_comm *comm);

/** Start to listen for notices. Release the mailbox with free(), once the endpoint is stopped. */
enum rdzv_status rdzv_notices_open(struct rdzv_comm *comm);

/** Tell the other nodes that this rank is leaving, without waiting long for any. */
void rdzv_notices_say_goodbye(struct rdzv_comm *comm);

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
