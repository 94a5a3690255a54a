/* SPDX-License-Identifier: MIT */
/*
 * A transfer is one tagged send or receive, to or from a rank of another node. Data matches on the
 * communicator, tag class, sender and number. Data longer than piece_max is split into pieces with
 * one tag, and a receive that has lost a piece can never complete.
 *
 * Starting a transfer returns no status: a failure ends the communicator, and the next wait reports
 * it. A data transfer that fails in the network never completes, but marks its link as broken.
 */
#pragma once

#include "collectives/fabric/state.h"

enum rdzv_tag_class {
    RDZV_TAG_COLLECTIVE,
    RDZV_TAG_P2P,
    RDZV_TAG_CONTROL, /* Matches any sender and size. done() runs even after an error. */
};

struct rdzv_transfer;

typedef void rdzv_done_fn(struct rdzv_comm *comm, const struct rdzv_transfer *transfer);

struct rdzv_transfer {
    struct fi_context2 context; /* Scratch space for the provider. */
    LIST_ENTRY(rdzv_transfer) link;
    STAILQ_ENTRY(rdzv_transfer) backlog_link;
    struct fid_mr *region; /* NULL unless the provider needs buffers registered. */

    bool sends;
    bool is_ping; /* A ping or a pong, whose failure loses no data. */
    enum rdzv_tag_class tag_class;
    int rank;        /* The other end. */
    uint64_t number; /* Part of the tag: a long part's sequence number, or a message's ID. */
    char *data;
    size_t size;  /* Never 0. */
    size_t moved; /* The bytes that have completed. */

    rdzv_done_fn *done; /* The completion callback, or NULL. */
    void *done_arg;
    char copy[]; /* A control message's own copy of its data. */
};

/**
 * Allocate a copy of @p model, for rdzv_transfer_start(). NULL means a failed communicator.
 * @param copy_size The size of the new transfer's copy[].
 */
struct rdzv_transfer *rdzv_transfer_new(struct rdzv_comm *comm, const struct rdzv_transfer *model,
                                        size_t copy_size);

/** Post the transfer, or queue it in a backlog. It is freed once it completes. Accepts NULL. */
void rdzv_transfer_start(struct rdzv_comm *comm, struct rdzv_transfer *transfer);

/** Poll the completion queue, run the callbacks, and retry the backlogs. */
enum rdzv_status rdzv_transfers_progress(struct rdzv_comm *comm, bool *moved);

/** Stop the endpoint, and release every transfer. */
void rdzv_transfers_halt(struct rdzv_comm *comm);
