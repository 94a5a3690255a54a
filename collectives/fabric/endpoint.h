/* SPDX-License-Identifier: MIT */
/* A reliable, ordered, tagged libfabric endpoint (FI_EP_RDM). It is not thread-safe. */
#pragma once

#include <rdma/fi_domain.h>

#include "collectives/fabric/provider.h"

struct rdzv_endpoint {
    struct fi_info *info;
    struct fid_fabric *fabric;
    struct fid_domain *domain;
    struct fid_av *av;
    struct fid_cq *cq;
    struct fid_ep *ep;
    int wait_fd;       /* The completion queue's, or -1 if the provider can only be polled. */
    uint64_t last_key; /* Of a memory registration. */

    void *name; /* The endpoint's address, in the provider's format. */
    size_t name_size;
    struct rdzv_sockaddr listener; /* The same address over TCP, and otherwise zeroes. */
};

/** Open an endpoint on rdzv_provider_choose()'s provider. Close it even if this fails. */
enum rdzv_status rdzv_endpoint_open(struct rdzv_endpoint *endpoint,
                                    const struct rdzv_sockaddr *source, size_t rank_count);

/** Write a text like "net on eth0, at fi_sockaddr_in://10.0.0.1:40123", and return @p text. */
const char *rdzv_endpoint_describe(const struct rdzv_endpoint *endpoint, char *text, size_t size);

/** Get the socket address in another endpoint's name. Fails unless the provider uses TCP. */
bool rdzv_endpoint_locate(const struct rdzv_endpoint *endpoint, struct rdzv_bytes name,
                          struct rdzv_sockaddr *out);

/** Insert a name into the address vector. @return 0, or a negative libfabric error. */
int rdzv_endpoint_resolve(struct rdzv_endpoint *endpoint, struct rdzv_bytes name, fi_addr_t *out);

/** Cancel every posted send and receive, so that the provider no longer touches their buffers. */
void rdzv_endpoint_stop(struct rdzv_endpoint *endpoint);

/** Close memory registrations first. A zeroed endpoint counts as closed. */
void rdzv_endpoint_close(struct rdzv_endpoint *endpoint);

/** @param out Receives NULL if the provider needs no registration. Release it with fi_close(). */
enum rdzv_status rdzv_endpoint_register(struct rdzv_endpoint *endpoint, void *buffer, size_t size,
                                        bool sends, struct fid_mr **out);

/** Sleep until the provider has something to do, for at most @p timeout_ms. */
void rdzv_endpoint_sleep(struct rdzv_endpoint *endpoint, int timeout_ms);
