/* SPDX-License-Identifier: MIT */
/*
 * A delivery is one end of a message to or from a rank of another node. Data fills only the receive
 * that has its communicator, line, sender and number. It goes in pieces if the provider needs that,
 * and then a receive that has lost a piece can never become complete.
 *
 * Starting one has no status: a failure ends the communicator, which the next wait notices. A
 * delivery that the network fails is never done. It marks its link as broken, for diagnosis.c.
 */
#pragma once

#include "collectives/fabric/state.h"

enum rdzv_line {
    RDZV_LINE_COLLECTIVE,
    RDZV_LINE_MESSAGE,
    RDZV_LINE_NOTICE, /* Received from any rank, at any size. These are done even if they fail. */
};

struct rdzv_delivery;

typedef void rdzv_done_fn(struct rdzv_comm *comm, const struct rdzv_delivery *delivery);

struct rdzv_delivery {
    struct fi_context2 context; /* The provider's. */
    LIST_ENTRY(rdzv_delivery) link;
    STAILQ_ENTRY(rdzv_delivery) backlog_link;
    struct fid_mr *region;

    bool sends;
    bool dispensable; /* A ping or its answer, whose failure loses nothing. */
    enum rdzv_line line;
    int rank;
    uint64_t number;
    char *data;
    size_t size;  /* Not 0. */
    size_t moved; /* So far. */

    rdzv_done_fn *done; /* Optional. */
    void *subject;
    char copy[];
};

/**
 * Make a delivery like @p model, to be given to rdzv_delivery_start(); or return NULL.
 * @param copy_size The room in its own copy[].
 */
struct rdzv_delivery *rdzv_delivery_new(struct rdzv_comm *comm, const struct rdzv_delivery *model,
                                        size_t copy_size);

/** Accepts NULL. The delivery is released once it is done. */
void rdzv_delivery_start(struct rdzv_comm *comm, struct rdzv_delivery *delivery);

/** Let the provider work, and act on what it has finished. */
enum rdzv_status rdzv_deliveries_progress(struct rdzv_comm *comm, bool *moved);

/** Stop the endpoint, and release every delivery. */
void rdzv_deliveries_halt(struct rdzv_comm *comm);
