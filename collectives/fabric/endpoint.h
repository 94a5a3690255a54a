/* SPDX-License-Identifier: MIT */
/* A reliable, tagged libfabric endpoint that keeps the order of messages, for one thread. */
#pragma once

#include <rdma/fi_domain.h>

#include "collectives/fabric/library.h"
#include "common/address.h"

enum {
    RDZV_TAG_BITS = 48 /* Providers keep some of the 64 for themselves. */
};

struct rdzv_endpoint {
    struct fi_info *info;
    struct fid_fabric *fabric;
    struct fid_domain *domain;
    struct fid_av *av;
    struct fid_cq *cq;
    struct fid_ep *ep;
    int wait_fd; /* The queue's, or -1 if the provider can only be polled. */
    uint64_t last_key;
};

/**
 * Open one on the provider that libfabric prefers, or on a faster one for TCP, and on the interface
 * that has @p source if the provider offers that. It must be closed even if this fails.
 */
enum rdzv_status rdzv_endpoint_open(struct rdzv_endpoint *endpoint,
                                    const struct rdzv_sockaddr *source, size_t rank_count);

/** The longest message that is safe to post. */
size_t rdzv_endpoint_message_max(const struct rdzv_endpoint *endpoint);

/** Discard all that was posted, so that the provider touches those buffers no more. */
void rdzv_endpoint_stop(struct rdzv_endpoint *endpoint);

/** Its registrations must have been closed. All zeroes is a closed one. */
void rdzv_endpoint_close(struct rdzv_endpoint *endpoint);

/** @param out Receives NULL if the provider needs no registration. Release it with fi_close(). */
enum rdzv_status rdzv_endpoint_register(struct rdzv_endpoint *endpoint, void *buffer, size_t size,
                                        bool sends, struct fid_mr **out);

/** Sleep until the provider has something to do, for at most @p timeout_ms. */
void rdzv_endpoint_sleep(struct rdzv_endpoint *endpoint, int timeout_ms);
