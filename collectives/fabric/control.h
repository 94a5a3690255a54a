/* SPDX-License-Identifier: MIT */
/* Control messages: a header and a short payload, sent to the other rank's receive ring. */
#pragma once

#include "collectives/fabric/transfer.h"
#include "collectives/node/p2p.h"

enum rdzv_control_kind {
    RDZV_CONTROL_CALL,    /* A call header, with an inline payload. See eager.h. */
    RDZV_CONTROL_PART,    /* A short part of a collective, sent eagerly. See parts.h. */
    RDZV_CONTROL_CTS,     /* Clear to send: the buffer for the next long part is posted. */
    RDZV_CONTROL_P2P,     /* The RTS, CTS or FIN of a point-to-point message. See node/p2p.h. */
    RDZV_CONTROL_GOODBYE, /* The sender is freeing the communicator. */
    RDZV_CONTROL_PING,    /* Asks for a pong. Both carry only sequence numbers. See link.h. */
    RDZV_CONTROL_PONG,
    RDZV_CONTROL_COUNT
};

/** The start of every control message. The payload follows it. */
struct rdzv_control_header {
    union {
        struct rdzv_call_header call; /* First, as the larger: an initialiser then zeroes both. */
        struct rdzv_p2p_header p2p;
    };
    uint64_t id;                       /* The communicator's random ID. */
    struct rdzv_counts sent, received; /* The sender's counts, not including this message. */
    int32_t from;
    int32_t kind;
};

/** Whether a message of this kind consumes a sequence number. */
static inline bool rdzv_control_is_counted(enum rdzv_control_kind kind)
{
    return kind != RDZV_CONTROL_PING && kind != RDZV_CONTROL_PONG;
}

/**
 * Send a control message. The caller fills in the header's kind and union. The payload is copied.
 * @param done NULL, or the completion callback, which finds @p done_arg in the transfer.
 */
void rdzv_control_send(struct rdzv_comm *comm, int rank, struct rdzv_control_header *header,
                       struct rdzv_bytes payload, rdzv_done_fn *done, void *done_arg);

/** Send a control message that has only a kind. */
void rdzv_control_signal(struct rdzv_comm *comm, int rank, enum rdzv_control_kind kind,
                         rdzv_done_fn *done);

/** Send a ping or a pong, unless one is still being sent to @p rank. */
void rdzv_control_ping(struct rdzv_comm *comm, int rank, enum rdzv_control_kind kind);

/** Tell the connected ranks that this one is leaving, and wait for their acknowledgements. */
enum rdzv_status rdzv_control_say_goodbye(struct rdzv_comm *comm);

/* These two implement send_header() and move_data() of struct rdzv_host_net_ops. */
void rdzv_fabric_send_header(struct rdzv_comm *comm, int rank, const struct rdzv_p2p_header *p2p,
                             const void *payload, struct rdzv_message *ends);
void rdzv_fabric_move_data(struct rdzv_comm *comm, struct rdzv_message *message);
