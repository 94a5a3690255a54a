/* SPDX-License-Identifier: MIT */
/* Control messages: the short ones that steer all traffic between nodes. */
#pragma once

#include "collectives/fabric/transfer.h"
#include "collectives/node/p2p.h"

/** What a control message is. */
enum rdzv_control_kind {
    RDZV_CONTROL_CALL,
    RDZV_CONTROL_PART,
    RDZV_CONTROL_CTS,
    RDZV_CONTROL_P2P,
    RDZV_CONTROL_GOODBYE,
    RDZV_CONTROL_PING,
    RDZV_CONTROL_PONG,
    RDZV_CONTROL_COUNT
};

/** Its payload follows. */
struct rdzv_control_header {
    union {
        struct rdzv_call_header call; /* The larger comes first, so that it is what zeroes fill. */
        struct rdzv_p2p_header p2p;
    };
    uint64_t id;                       /* The communicator's. */
    struct rdzv_counts sent, received; /* By the sender, before this message. */
    int32_t from;
    int32_t kind;
};

/** Whether such a message has a sequence number of its own. */
static inline bool rdzv_control_is_counted(enum rdzv_control_kind kind)
{
    return kind != RDZV_CONTROL_PING && kind != RDZV_CONTROL_PONG;
}

/**
 * Send a control message, whose header needs only its content filled in. The payload is copied.
 * @param done NULL, or the callback of the transfer, whose subject is @p done_arg.
 */
void rdzv_control_send(struct rdzv_comm *comm, int rank, struct rdzv_control_header *header,
                       struct rdzv_bytes payload, rdzv_done_fn *done, void *done_arg);

/** The same, for a message that is only a header. */
void rdzv_control_signal(struct rdzv_comm *comm, int rank, enum rdzv_control_kind kind,
                         rdzv_done_fn *done);

/** Send a ping, or the answer to one. */
void rdzv_control_ping(struct rdzv_comm *comm, int rank, enum rdzv_control_kind kind);

/** Tell the connected ranks that this one is leaving, and wait until they have all that it sent. */
enum rdzv_status rdzv_control_say_goodbye(struct rdzv_comm *comm);

/* These two are described with struct rdzv_host_net_ops. */
void rdzv_fabric_send_header(struct rdzv_comm *comm, int rank, const struct rdzv_p2p_header *p2p,
                             const void *payload, struct rdzv_message *ends);
void rdzv_fabric_move_data(struct rdzv_comm *comm, struct rdzv_message *message);
