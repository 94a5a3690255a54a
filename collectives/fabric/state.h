/* SPDX-License-Identifier: MIT */
/*
 * The state of the libfabric network, which moves host memory between nodes. From the top:
 *
 *   network.c       opens and closes the network, and runs its progress thread
 *   connect.c       exchanges endpoint addresses, with interface.c and probe.c
 *   agree.c         checks that all nodes make the same call
 *   algorithms.c    the collectives, as rounds of direct rank-to-rank exchanges
 *   receive_ring.c  receives control messages, and dispatches each to a file below
 *   eager.c         exchanges call headers, with their inline payloads
 *   parts.c         the eager and rendezvous protocols for the other parts of a collective
 *   control.c       sends control messages, and the data of point-to-point messages
 *   transfer.c      posts sends and receives, and polls the completion queue
 *   link.c          detects loss, by sequence numbers and pings; diagnosis.c finds the cause
 *   endpoint.c      opens libfabric's objects, with provider.c, library.c and cloexec.c
 *
 * A part is what one rank sends to one other in a collective. A receiver always knows a message's
 * size, or its maximum, because some providers do not survive a truncated receive.
 */
#pragma once

#include <sys/queue.h>

#include "collectives/core/backend.h"
#include "collectives/core/failure.h"
#include "collectives/fabric/endpoint.h"

enum {
    RDZV_TICK_MS = 100 /* The period of the progress thread, and the unit of link timers. */
};

/** The sequence numbers of one direction of a link. Both wrap around. */
struct rdzv_counts {
    uint32_t messages; /* Control messages, apart from pings and pongs. */
    uint32_t pieces;   /* Completed pieces of data. See transfer.h. */
};

/** Loss detection for the connection with one remote rank. See link.h. */
struct rdzv_link {
    struct rdzv_counts sent, acknowledged, received;
    uint32_t pieces_announced; /* The remote rank's sent.pieces, from its last control header. */

    bool connected;   /* A send has completed. */
    bool waited_for;  /* A wait has needed the remote rank since the last ping. */
    bool pinging;     /* The send of a ping or pong has not completed. */
    int error;        /* libfabric's error, once a transfer has failed. Nothing more is sent. */
    uint64_t gone_ms; /* When we learned that the remote rank freed the communicator, or 0. */
    unsigned idle;    /* Ticks since the last control message was sent. */

    /* Timers: each is 0 while its condition is false, and otherwise counts ticks from 1. */
    unsigned stalled;    /* The provider refuses sends, though none is in flight on the link. */
    unsigned unanswered; /* Nothing has arrived since a ping was sent. */
    unsigned overdue;    /* Announced pieces have not arrived. */
};

/** What is wrong with a link, from the mildest to the worst. */
enum rdzv_symptom {
    RDZV_SYMPTOM_NONE,
    RDZV_SYMPTOM_CONNECTING, /* The first connection is slow. */
    RDZV_SYMPTOM_SILENT,     /* A collective is about to time out on unanswered pings. */
    RDZV_SYMPTOM_BROKEN,     /* A transfer failed, or the connection ended and is not back. */
};

/** The one link that diagnosis.c is examining. */
struct rdzv_diagnosis {
    enum rdzv_symptom symptom;
    int rank;
    uint64_t since_ms;    /* Times are on the clock of rdzv_client_now(). */
    uint64_t ask_at_ms;   /* When to ask the daemon about the rank again. */
    uint64_t alive_at_ms; /* When the daemon first showed that the rank is alive, or 0. */

    struct rdzv_descriptor probe; /* A plain TCP connection, if the link has never connected. */
    int probe_result;             /* 0, EINPROGRESS or another errno. */
};

/** A FIFO of transfers to retry, because posting returned FI_EAGAIN. */
struct rdzv_backlog {
    TAILQ_ENTRY(rdzv_backlog) link;
    STAILQ_HEAD(, rdzv_transfer) waiting;
};

/** The state of the eager and rendezvous protocols with one remote rank. See parts.h. */
struct rdzv_parts {
    unsigned awaited; /* Unfinished sends and receives of the current collective. */

    uint64_t long_sent, long_received;  /* Sequence numbers of long parts. */
    uint64_t cts_count;                 /* How many CTS messages have arrived. */
    struct rdzv_transfer *awaiting_cts; /* The long part that cannot be sent yet, or NULL. */

    STAILQ_HEAD(, rdzv_unexpected_part) unexpected; /* Short parts that await a receive. */
    void *buffer; /* The posted receive of a short part, or NULL. */
    size_t buffer_size;
};

/** What a node tells the others about a call, once its own ranks agree. See agree.c. */
struct rdzv_call_header {
    struct rdzv_signature signature;
    uint64_t size_checksum;
};

/** The state for another rank. For a rank of this node, only the first three fields matter. */
struct rdzv_remote {
    int node, local_rank, local_size;
    struct rdzv_bytes name; /* The address of its endpoint, in the provider's format. */
    fi_addr_t address;      /* Its entry in the address vector, inserted at the first send. */
    bool resolved;

    struct rdzv_backlog sends;
    size_t sends_posted; /* Sends that are posted and not yet complete. */
    struct rdzv_link link;
    struct rdzv_parts parts;

    uint64_t eager_count;                /* How many call headers have arrived from it. */
    struct rdzv_eager_message *eager[2]; /* The last two, double-buffered by parity. */
};

struct rdzv_fabric {
    struct rdzv_endpoint endpoint;
    uint64_t id;      /* Random. Tells this communicator's messages from those of any other. */
    size_t piece_max; /* The longest message that every rank's provider accepts. */
    struct rdzv_value *addresses; /* The memory that each remote's name points into. */

    pthread_t thread; /* The progress thread. */
    atomic_bool tick_due, stopping;
    uint64_t ticks;
    bool has_new_sockets; /* The provider may have opened some that are not yet close-on-exec. */
    bool leaving; /* This rank has sent its goodbyes, and is waiting for acknowledgements. */
    struct rdzv_diagnosis diagnosis;

    LIST_HEAD(, rdzv_transfer) transfers;
    TAILQ_HEAD(, rdzv_backlog) backlogs; /* The backlogs that are not empty. */
    struct rdzv_backlog receives;
    size_t in_flight; /* Unfinished transfers, apart from the receive ring's. */
    size_t sends_posted;
    size_t awaited; /* The sum of the remotes' parts.awaited. */

    struct rdzv_receive_ring *ring;
    struct rdzv_call_header *call_headers; /* By node. */
    uint64_t exchanges;                    /* How often call headers have been exchanged. */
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
