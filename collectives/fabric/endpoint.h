/* SPDX-License-Identifier: MIT */
/* A reliable, ordered, tagged libfabric endpoint, for one thread at a time. */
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
    int wait_fd; /* The queue's, or -1 if the provider can only be polled. */
    uint64_t last_key;

    void *name; /* Its address, in the provider's form. */
    size_t name_size;
    struct rdzv_sockaddr listener; /* The same if the provider uses TCP, and otherwise zeroes. */
};

/** Open one as rdzv_provider_choose() says. It must be closed even if this fails. */
enum rdzv_status rdzv_endpoint_open(struct rdzv_endpoint *endpoint,
                                    const struct rdzv_sockaddr *source, size_t rank_count);

/** As "net on eth0, at fi_sockaddr_in://10.0.0.1:40123". Returns @p text. */
const char *rdzv_endpoint_describe(const struct rdzv_endpoint *endpoint, char *text, size_t size);

/** If the provider uses TCP, find the socket behind another endpoint's name. */
bool rdzv_endpoint_locate(const struct rdzv_endpoint *endpoint, struct rdzv_bytes name,
                          struct rdzv_sockaddr *out);

/** Make another endpoint's name fit to send to. @return 0, or a negative error of libfabric's. */
int rdzv_endpoint_resolve(struct rdzv_endpoint *endpoint, struct rdzv_bytes name, fi_addr_t *out);

/** Discard all that was posted, so that the provider touches those buffers no more. */
void rdzv_endpoint_stop(struct rdzv_endpoint *endpoint);

/** Its registrations must have been closed. All zeroes is a closed one. */
void rdzv_endpoint_close(struct rdzv_endpoint *endpoint);

/** @param out Receives NULL if the provider needs no registration. Release it with fi_close(). */
enum rdzv_status rdzv_endpoint_register(struct rdzv_endpoint *endpoint, void *buffer, size_t size,
                                        bool sends, struct fid_mr **out);

/** Sleep until the provider has something to do, for at most @p timeout_ms. */
void rdzv_endpoint_sleep(struct rdzv_endpoint *endpoint, int timeout_ms);
