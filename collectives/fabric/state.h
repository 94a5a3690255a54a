/* SPDX-License-Identifier: MIT */
/*
 * Host memory between nodes, over libfabric. From the top:
 *
 *   network.c       the network's life, its progress thread, and its table of calls
 *   connect.c       the exchange of addresses, with interface.c and probe.c
 *   agree.c         the nodes' agreement on each call
 *   algorithms.c    the collectives, as rounds of parts that go straight from rank to rank
 *   receive_ring.c  receives control messages, and hands each to the file below that handles it
 *   eager.c         the call headers that carry the agreement, and their inline payloads
 *   parts.c         the eager and the rendezvous protocol for the other parts
 *   control.c       sends control messages, among them those that steer tagged messages
 *   transfer.c      sends and receives
 *   link.c          sequence numbers and timers, which show a loss; diagnosis.c finds its cause
 *   endpoint.c      libfabric's objects, with provider.c and cloexec.c
 *
 * Both ends of a transfer know its size beforehand, or its largest, so the provider never gets a
 * message that is too long for its buffer, which not all of them survive.
 */
#pragma once

#include <sys/queue.h>

#include "collectives/core/backend.h"
#include "collectives/core/failure.h"
#include "collectives/fabric/endpoint.h"

enum {
    RDZV_TICK_MS = 100
};

/** What has gone in one direction. Both wrap around. */
struct rdzv_counts {
    uint32_t messages; /* Control messages, apart from pings and their answers. */
    uint32_t pieces;   /* Of data, once they are complete. */
};

struct rdzv_link {
    struct rdzv_counts sent, acknowledged, received;
    uint32_t pieces_announced; /* How many the other rank says that it has sent. */

    bool connected;   /* A send has completed. */
    bool waited_for;  /* Since the last ping. */
    bool pinging;     /* A ping or an answer has yet to leave. */
    int error;        /* libfabric's, once a message has failed. Nothing more is sent. */
    uint64_t gone_ms; /* When this rank learned that the other has freed the communicator, or 0. */
    unsigned idle;    /* Ticks since the last control message was sent. */

    /* Each is 0 while all is well, and otherwise 1 more than the ticks for which this has held. */
    unsigned stalled;    /* The provider takes no message, although it has none under way. */
    unsigned unanswered; /* Nothing has come since a ping. */
    unsigned overdue;    /* Pieces were announced that have not come. */
};

/** From the mildest to the worst. */
enum rdzv_symptom {
    RDZV_SYMPTOM_NONE,
    RDZV_SYMPTOM_CONNECTING, /* The first connection is slow. */
    RDZV_SYMPTOM_SILENT,     /* A collective is about to time out on unanswered pings. */
    RDZV_SYMPTOM_BROKEN,     /* A message failed, or the connection ended and is not back. */
};

struct rdzv_diagnosis {
    enum rdzv_symptom symptom;
    int rank;
    uint64_t since_ms; /* Times are on the clock of rdzv_client_now(). */
    uint64_t ask_at_ms;
    uint64_t alive_at_ms; /* When the daemon first showed that the rank runs, or 0. */

    struct rdzv_descriptor probe; /* A plain connection, while the first one is slow. */
    int probe_result;
};

/** Transfers that the provider has had no room for, oldest first. */
struct rdzv_backlog {
    TAILQ_ENTRY(rdzv_backlog) link;
    STAILQ_HEAD(, rdzv_transfer) waiting;
};

/** The parts between this rank and one other. */
struct rdzv_parts {
    unsigned awaited; /* Of the current collective. */

    uint64_t long_sent, long_received; /* Long parts are numbered. */
    uint64_t cts_count;                /* How many of them the other rank has posted buffers for. */
    struct rdzv_transfer *awaiting_cts; /* A long part that has to wait for that. */

    STAILQ_HEAD(, rdzv_unexpected_part) unexpected; /* Short parts without a buffer yet. */
    void *buffer;                                   /* For the next short part, or NULL. */
    size_t buffer_size;
};

/** What a node has agreed on. */
struct rdzv_call_header {
    struct rdzv_signature signature;
    uint64_t size_checksum;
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

    uint64_t eager_count;                /* How many call headers have come from it. */
    struct rdzv_eager_message *eager[2]; /* The last two, by the parity of their number. */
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

    LIST_HEAD(, rdzv_transfer) transfers;
    TAILQ_HEAD(, rdzv_backlog) backlogs; /* Those that are not empty. */
    struct rdzv_backlog receives;
    size_t in_flight; /* Transfers, apart from those of the receive ring. */
    size_t sends_posted;
    size_t awaited; /* Parts of the current collective. */

    struct rdzv_receive_ring *ring;
    struct rdzv_call_header *call_headers; /* By node. */
    uint64_t exchanges;                    /* Of call headers, so far. */
    bool inlining; /* The current call's short parts travel inline with its headers. */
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
