/* SPDX-License-Identifier: MIT */
/*
 * A transfer is one end of a message to or from a rank of another node. Data fills only the receive
 * that has its communicator, tag class, sender and number. It goes in pieces if the provider needs
 * that, and then a receive that has lost a piece can never become complete.
 *
 * Starting one has no status: a failure ends the communicator, which the next wait reports. A
 * transfer that the network fails is never done. It marks its link as broken, for diagnosis.c.
 */
#pragma once

#include "collectives/fabric/state.h"

enum rdzv_tag_class {
    RDZV_TAG_COLLECTIVE,
    RDZV_TAG_P2P,
    RDZV_TAG_CONTROL, /* Received from any rank, at any size. These are done even if they fail. */
};

struct rdzv_transfer;

typedef void rdzv_done_fn(struct rdzv_comm *comm, const struct rdzv_transfer *transfer);

struct rdzv_transfer {
    struct fi_context2 context; /* The provider's. */
    LIST_ENTRY(rdzv_transfer) link;
    STAILQ_ENTRY(rdzv_transfer) backlog_link;
    struct fid_mr *region;

    bool sends;
    bool is_ping; /* A ping or its answer, whose failure loses nothing. */
    enum rdzv_tag_class tag_class;
    int rank;
    uint64_t number;
    char *data;
    size_t size;  /* Not 0. */
    size_t moved; /* So far. */

    rdzv_done_fn *done; /* Optional. */
    void *done_arg;
    char copy[];
};

/**
 * Make a transfer like @p model, to be given to rdzv_transfer_start(); or return NULL.
 * @param copy_size The room in its own copy[].
 */
struct rdzv_transfer *rdzv_transfer_new(struct rdzv_comm *comm, const struct rdzv_transfer *model,
                                        size_t copy_size);

/** Accepts NULL. The transfer is released once it is done. */
void rdzv_transfer_start(struct rdzv_comm *comm, struct rdzv_transfer *transfer);

/** Let the provider work, and act on what it has finished. */
enum rdzv_status rdzv_transfers_progress(struct rdzv_comm *comm, bool *moved);

/** Stop the endpoint, and release every transfer. */
void rdzv_transfers_halt(struct rdzv_comm *comm);
