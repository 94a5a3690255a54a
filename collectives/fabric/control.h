/* SPDX-License-Identifier: MIT */
/* Control messages: the short ones that steer all traffic between nodes. */
#pragma once

#include "collectives/fabric/transfer.h"
#include "collectives/node/p2p.h"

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

/** Its enclosure follows. */
struct rdzv_envelope {
    union {
        struct rdzv_stance stance; /* The larger comes first, so that it is what zeroes fill. */
        struct rdzv_notice notice;
    };
    uint64_t id;                       /* The communicator's. */
    struct rdzv_counts sent, received; /* By the sender, before this message. */
    int32_t from;
    int32_t content;
};

/** Whether such a message has a sequence number of its own. */
static inline bool rdzv_control_is_counted(enum rdzv_content content)
{
    return content != RDZV_CONTENT_PING && content != RDZV_CONTENT_PONG;
}

/**
 * Send a control message, whose header needs only its content filled in. The payload is copied.
 * @param done NULL, or the callback of the delivery, whose subject is @p subject.
 */
void rdzv_notices_send(struct rdzv_comm *comm, int rank, struct rdzv_envelope *envelope,
                       struct rdzv_bytes enclosure, rdzv_done_fn *done, void *subject);

/** The same, for a message that is only a header. */
void rdzv_notices_signal(struct rdzv_comm *comm, int rank, enum rdzv_content content,
                         rdzv_done_fn *done);

/** Send a ping, or the answer to one. */
void rdzv_notices_ping(struct rdzv_comm *comm, int rank, enum rdzv_content content);

/** Tell the connected ranks that this one is leaving, and wait until they have all that it sent. */
enum rdzv_status rdzv_notices_say_goodbye(struct rdzv_comm *comm);

/* These two are described with struct rdzv_carrier. */
void rdzv_fabric_notify(struct rdzv_comm *comm, int rank, const struct rdzv_notice *notice,
                        const void *enclosure, struct rdzv_transfer *ends);
void rdzv_fabric_carry(struct rdzv_comm *comm, struct rdzv_transfer *transfer);
