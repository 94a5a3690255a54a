/* SPDX-License-Identifier: MIT */
/*
 * A delivery is one end of a message to or from a rank of another node. Messages on one line, from
 * one rank and with one number, fill their receives in the order in which both were started.
 *
 * Starting one has no status: a failure ends the communicator, which the next wait notices. A
 * delivery that the network fails is never done. It marks its rank as down, and a wait that needs
 * that rank gives the daemon a moment to name a death, and then fails.
 */
#pragma once

#include <rdma/fi_domain.h>
#include <sys/queue.h>

#include "collectives/comm.h"
#include "common/ranges.h"

enum rdzv_line {
    RDZV_LINE_COLLECTIVE,
    RDZV_LINE_MESSAGE,
    RDZV_LINE_NOTICE, /* Received from any rank, at any size. These are done even if they fail. */
};

struct rdzv_delivery {
    struct fi_context2 context; /* The provider's. */
    LIST_ENTRY(rdzv_delivery) link;
    STAILQ_ENTRY(rdzv_delivery) backlog_link;
    struct fid_mr *region;

    bool sends;
    enum rdzv_line line;
    int rank;
    uint64_t number;
    char *data;
    size_t size;  /* Not 0. */
    size_t moved; /* So far. */

    void (*done)(struct rdzv_comm *comm, const struct rdzv_delivery *delivery); /* Optional. */
    void *subject;
    char copy[];
};

/** Deliveries that the provider has had no room for, oldest first. */
struct rdzv_backlog {
    TAILQ_ENTRY(rdzv_backlog) link;
    STAILQ_HEAD(, rdzv_delivery) waiting;
};

/**
 * Make a delivery like @p model, to be given to rdzv_delivery_start(); or return NULL.
 * @param copy_size The room in its own copy[].
 */
struct rdzv_delivery *rdzv_delivery_new(struct rdzv_comm *comm, const struct rdzv_delivery *model,
                                        size_t copy_size);

/** Accepts NULL. The delivery is released once it is done. */
void rdzv_delivery_start(struct rdzv_comm *comm, struct rdzv_delivery *delivery);

/* Start a part of the current collective. */
void rdzv_part_send(struct rdzv_comm *comm, int rank, const void *data, size_t size);
void rdzv_part_receive(struct rdzv_comm *comm, int rank, void *data, size_t size);

/* Count a part that travels in another way, and count it off. */
void rdzv_part_expect(struct rdzv_comm *comm, int rank);
void rdzv_part_settle(struct rdzv_comm *comm, int rank);

/**
 * Wait for all such parts. The caller ends the communicator if this fails.
 * @param describe Adds to the detail of a timeout, while the remotes show what is awaited.
 */
enum rdzv_status rdzv_parts_await(struct rdzv_comm *comm,
                                  void (*describe)(const struct rdzv_comm *comm));

/** The ranks that parts are awaited with, as "ranks 2,5-7". The text lives in @p ranges. */
const char *rdzv_parts_awaited(const struct rdzv_comm *comm, struct rdzv_ranges *ranges);

/** Let the provider work, and act on what it has finished. */
enum rdzv_status rdzv_deliveries_progress(struct rdzv_comm *comm, bool *moved);

/** Stop the endpoint, and release every delivery. */
void rdzv_deliveries_halt(struct rdzv_comm *comm);

/** @param error libfabric's, or 0 if @p rank said goodbye. */
void rdzv_remote_mark_down(struct rdzv_comm *comm, int rank, int error);

/** Fail if @p rank has been down for a while. */
enum rdzv_status rdzv_remote_check(struct rdzv_comm *comm, int rank);
