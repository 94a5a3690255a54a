/* SPDX-License-Identifier: MIT */
/* Opens libfabric's objects, and translates between its addresses and those of sockets. */
#include "collectives/fabric/endpoint.h"

#include <poll.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_endpoint.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "collectives/fabric/cloexec.h"
#include "common/error.h"
#include "common/text.h"
#include "common/units.h"

struct opening {
    struct rdzv_endpoint *endpoint;
    const struct rdzv_sockaddr *source;
    size_t rank_count;
};

static enum rdzv_status open_queue(struct rdzv_endpoint *endpoint)
{
    struct fi_cq_attr attributes = {
        .size = endpoint->info->tx_attr->size + endpoint->info->rx_attr->size,
        .format = FI_CQ_FORMAT_MSG,
        .wait_obj = FI_WAIT_FD,
    };

    if (fi_cq_open(endpoint->domain, &attributes, &endpoint->cq, NULL) == 0) {
        if (fi_control(&endpoint->cq->fid, FI_GETWAIT, &endpoint->wait_fd) != 0)
            endpoint->wait_fd = -1;
        return RDZV_OK;
    }
    attributes.wait_obj = FI_WAIT_NONE;
    endpoint->cq = NULL;
    return rdzv_fi_check(fi_cq_open(endpoint->domain, &attributes, &endpoint->cq, NULL),
                         "fi_cq_open");
}

static enum rdzv_status open_domain(struct rdzv_endpoint *endpoint, size_t rank_count)
{
    struct fi_info *info = endpoint->info;
    struct fi_av_attr addresses = {.type = info->domain_attr->av_type, .count = rank_count};
    enum rdzv_status status =
        rdzv_fi_check(rdzv_fi.fi_fabric(info->fabric_attr, &endpoint->fabric, NULL), "fi_fabric");

    if (status == RDZV_OK)
        status =
            rdzv_fi_check(fi_domain(endpoint->fabric, info, &endpoint->domain, NULL), "fi_domain");
    if (status == RDZV_OK)
        status = rdzv_fi_check(fi_av_open(endpoint->domain, &addresses, &endpoint->av, NULL),
                               "fi_av_open");
    return status == RDZV_OK ? open_queue(endpoint) : status;
}

/** @return 0, or a negative libfabric error. */
static int enable(struct rdzv_endpoint *endpoint)
{
    int result = fi_endpoint(endpoint->domain, endpoint->info, &endpoint->ep, NULL);

    if (result != 0) {
        endpoint->ep = NULL;
        return result;
    }
    result = fi_ep_bind(endpoint->ep, &endpoint->av->fid, 0);
    if (result == 0)
        result = fi_ep_bind(endpoint->ep, &endpoint->cq->fid, FI_TRANSMIT | FI_RECV);
    return result == 0 ? fi_enable(endpoint->ep) : result;
}

static enum rdzv_status read_port(const char *variable, int64_t min, int64_t *port)
{
    const char *text = rdzv_getenv(variable);

    if (!text)
        return rdzv_fail(RDZV_ERR_INVALID, "a range of ports needs %s too", variable);
    if (rdzv_parse_int(text, min, UINT16_MAX, port) != RDZV_OK)
        return rdzv_fail(RDZV_ERR_INVALID, "%s: %s", variable, rdzv_errmsg());
    return RDZV_OK;
}

/* Applies the tcp provider's port range here, as the net provider that we prefer ignores it. */
static enum rdzv_status enable_in_port_range(struct rdzv_endpoint *endpoint,
                                             struct rdzv_sockaddr address)
{
    struct fi_info *info = endpoint->info;
    int64_t low, high;
    enum rdzv_status status = read_port("FI_TCP_PORT_LOW_RANGE", 1, &low);

    if (status == RDZV_OK)
        status = read_port("FI_TCP_PORT_HIGH_RANGE", low, &high);
    if (status != RDZV_OK)
        return status;

    for (int64_t port = low; port <= high; port++) {
        rdzv_sockaddr_set_port(&address, (uint16_t)port);
        memcpy(info->src_addr, &address.any, MIN(info->src_addrlen, address.size));

        int result = enable(endpoint);
        if (result != -FI_EADDRINUSE)
            return rdzv_fi_check(result, "fi_endpoint");
        rdzv_endpoint_stop(endpoint);
    }
    return rdzv_fail(RDZV_ERR_SYSTEM,
                     "ports %d to %d are all in use, and each rank of a communicator needs one: "
                     "raise FI_TCP_PORT_HIGH_RANGE",
                     (int)low, (int)high);
}

static enum rdzv_status read_name(struct rdzv_endpoint *endpoint)
{
    char too_small;
    size_t size = 0;
    int result = fi_getname(&endpoint->ep->fid, &too_small, &size);

    if (result != -FI_ETOOSMALL)
        return rdzv_fi_check(result != 0 ? result : -FI_EADDRNOTAVAIL, "fi_getname");
    endpoint->name = calloc(1, size);
    if (!endpoint->name)
        return rdzv_fail_nomem("libfabric");
    endpoint->name_size = size;
    result = fi_getname(&endpoint->ep->fid, endpoint->name, &size);
    if (result == 0 && rdzv_provider_is_tcp(endpoint->info)) {
        endpoint->listener.size = (socklen_t)MIN(size, sizeof(endpoint->listener.v6));
        memcpy(&endpoint->listener.v6, endpoint->name, endpoint->listener.size);
    }
    return rdzv_fi_check(result, "fi_getname");
}

static enum rdzv_status open_objects(void *context)
{
    const struct opening *opening = context;
    struct rdzv_endpoint *endpoint = opening->endpoint;
    enum rdzv_status status = open_domain(endpoint, opening->rank_count);

    if (status != RDZV_OK)
        return status;
    if (rdzv_provider_is_tcp(endpoint->info) &&
        (rdzv_getenv("FI_TCP_PORT_LOW_RANGE") || rdzv_getenv("FI_TCP_PORT_HIGH_RANGE")))
        status = enable_in_port_range(endpoint, *opening->source);
    else
        status = rdzv_fi_check(enable(endpoint), "fi_endpoint");
    return status == RDZV_OK ? read_name(endpoint) : status;
}

static enum rdzv_status open_all(void *context)
{
    const struct opening *opening = context;
    struct rdzv_endpoint *endpoint = opening->endpoint;
    enum rdzv_status status = rdzv_provider_choose(opening->source, &endpoint->info);

    if (status != RDZV_OK)
        return status;
    status = rdzv_cloexec_during(open_objects, context);
    if (status != RDZV_OK)
        rdzv_set_errmsg("%s (the provider is %s, on %s)", rdzv_errmsg(),
                        endpoint->info->fabric_attr->prov_name, endpoint->info->domain_attr->name);
    return status;
}

enum rdzv_status rdzv_endpoint_open(struct rdzv_endpoint *endpoint,
                                    const struct rdzv_sockaddr *source, size_t rank_count)
{
    *endpoint = (struct rdzv_endpoint){.wait_fd = -1};
    return rdzv_fi_start(open_all, &(struct opening){endpoint, source, rank_count});
}

const char *rdzv_endpoint_describe(const struct rdzv_endpoint *endpoint, char *text, size_t size)
{
    char address[RDZV_ADDRESS_TEXT_MAX] = "";
    size_t address_size = sizeof(address) - 1;

    fi_av_straddr(endpoint->av, endpoint->name, address, &address_size);
    snprintf(text, size, "%s on %s, at %s, of libfabric %u.%u",
             endpoint->info->fabric_attr->prov_name, endpoint->info->domain_attr->name, address,
             FI_MAJOR(rdzv_fi.fi_version()), FI_MINOR(rdzv_fi.fi_version()));
    return text;
}

bool rdzv_endpoint_locate(const struct rdzv_endpoint *endpoint, struct rdzv_bytes name,
                          struct rdzv_sockaddr *out)
{
    const struct rdzv_sockaddr *own = &endpoint->listener;

    if (own->size == 0 || name.size < own->size)
        return false;
    *out = (struct rdzv_sockaddr){.size = own->size};
    memcpy(&out->v6, name.data, own->size);

    /* A link-local address names its interface by a number, which differs between machines. */
    if (own->any.sa_family == AF_INET6)
        out->v6.sin6_scope_id = own->v6.sin6_scope_id;
    return out->any.sa_family == own->any.sa_family;
}

int rdzv_endpoint_resolve(struct rdzv_endpoint *endpoint, struct rdzv_bytes name, fi_addr_t *out)
{
    void *aligned = calloc(1, MAX(name.size, endpoint->name_size));
    struct rdzv_sockaddr socket;

    if (!aligned)
        return -FI_ENOMEM;
    memcpy(aligned, name.data, name.size);
    if (rdzv_endpoint_locate(endpoint, name, &socket))
        memcpy(aligned, &socket.any, socket.size);

    int count = fi_av_insert(endpoint->av, aligned, 1, out, 0, NULL);
    free(aligned);
    if (count == 1)
        return 0;
    return count < 0 ? count : -FI_EADDRNOTAVAIL;
}

void rdzv_endpoint_stop(struct rdzv_endpoint *endpoint)
{
    if (!endpoint->ep)
        return;

    int listener = endpoint->listener.size > 0 ? rdzv_copy_listener(&endpoint->listener) : -1;
    fi_close(&endpoint->ep->fid);
    endpoint->ep = NULL;
    if (listener >= 0) {
        shutdown(listener, SHUT_RDWR);
        close(listener);
    }
}

void rdzv_endpoint_close(struct rdzv_endpoint *endpoint)
{
    rdzv_endpoint_stop(endpoint);
    if (endpoint->cq)
        fi_close(&endpoint->cq->fid);
    if (endpoint->av)
        fi_close(&endpoint->av->fid);
    if (endpoint->domain)
        fi_close(&endpoint->domain->fid);
    if (endpoint->fabric)
        fi_close(&endpoint->fabric->fid);
    if (endpoint->info)
        rdzv_fi.fi_freeinfo(endpoint->info);
    free(endpoint->name);
    *endpoint = (struct rdzv_endpoint){0};
}

enum rdzv_status rdzv_endpoint_register(struct rdzv_endpoint *endpoint, void *buffer, size_t size,
                                        bool sends, struct fid_mr **out)
{
    *out = NULL;
    if (!(endpoint->info->domain_attr->mr_mode & FI_MR_LOCAL))
        return RDZV_OK;

    /* Unless the provider assigns the keys, each open region needs a distinct one. */
    size_t key_size = endpoint->info->domain_attr->mr_key_size;
    uint64_t key = ++endpoint->last_key;
    if (key_size < sizeof(key))
        key %= UINT64_C(1) << (CHAR_BIT * key_size);
    return rdzv_fi_check(
        fi_mr_reg(endpoint->domain, buffer, size, sends ? FI_SEND : FI_RECV, 0, key, 0, out, NULL),
        "fi_mr_reg");
}

void rdzv_endpoint_sleep(struct rdzv_endpoint *endpoint, int timeout_ms)
{
    struct pollfd interest = {.fd = endpoint->wait_fd, .events = POLLIN};
    struct fid *queue = &endpoint->cq->fid;

    /*
     * The caller polls again whatever ends the sleep. A blocking read of no entries also clears the
     * descriptor, where poll() would return at once. poll() ignores a negative descriptor.
     */
    if (interest.fd >= 0 && rdzv_provider_lacks_trywait(endpoint->info))
        fi_cq_sread(endpoint->cq, NULL, 0, NULL, timeout_ms);
    else if (interest.fd < 0 || fi_trywait(endpoint->fabric, &queue, 1) != -FI_EAGAIN)
        poll(&interest, 1, timeout_ms);
}
