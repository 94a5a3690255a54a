/* SPDX-License-Identifier: MIT */
/* Chooses a provider and an interface, and opens libfabric's objects on them. */
#include "collectives/fabric/endpoint.h"

#include <poll.h>
#include <rdma/fi_endpoint.h>
#include <stdlib.h>

#include "common/error.h"

/* The oldest that has the mr_mode bits and FI_CONTEXT2. */
#define API_VERSION FI_VERSION(1, 5)

#define RXM_OVER_TCP "tcp;ofi_rxm"

/* That of libfabric 1.17, as providers number it. An older net provider has not been tested. */
#define NET_VERSION_MIN FI_VERSION(117, 0)

enum {
    /*
     * Above this, ofi_rxm has the receiver read the message from the sender. Over the tcp
     * provider of 1.17 it then crashes if the connection ends midway, as it does after a failure.
     */
    RXM_OVER_TCP_MAX = 16 << 10,
};

struct opening {
    struct rdzv_endpoint *endpoint;
    const struct rdzv_sockaddr *source;
    size_t rank_count;
};

/* libfabric offers only the providers whose demands are among the mode bits here. */
static void write_hints(struct fi_info *hints)
{
    hints->caps = FI_TAGGED | FI_SEND | FI_RECV | FI_REMOTE_COMM;
    hints->mode = FI_CONTEXT | FI_CONTEXT2;
    hints->ep_attr->type = FI_EP_RDM;
    hints->ep_attr->mem_tag_format = (UINT64_C(1) << RDZV_TAG_BITS) - 1;
    hints->tx_attr->msg_order = FI_ORDER_SAS;
    hints->rx_attr->msg_order = FI_ORDER_SAS;
    hints->domain_attr->threading = FI_THREAD_DOMAIN;
    hints->domain_attr->resource_mgmt = FI_RM_ENABLED;

    /* Only the first asks anything of us: our buffers are allocated, and nobody else uses a key. */
    hints->domain_attr->mr_mode = FI_MR_LOCAL | FI_MR_ALLOCATED | FI_MR_VIRT_ADDR | FI_MR_PROV_KEY;
}

/** 2 if the offer has the address @p source, 1 if it has another of that family, or else 0. */
static int closeness(const struct fi_info *offer, const struct rdzv_sockaddr *source)
{
    struct rdzv_sockaddr own = {0};
    uint32_t format = offer->addr_format;

    if (!offer->src_addr ||
        (format != FI_SOCKADDR && format != FI_SOCKADDR_IN && format != FI_SOCKADDR_IN6))
        return 0;
    memcpy(&own.v6, offer->src_addr, MIN(offer->src_addrlen, sizeof(own.v6)));
    if (own.any.sa_family != source->any.sa_family)
        return 0;
    if (own.any.sa_family == AF_INET)
        return own.v4.sin_addr.s_addr == source->v4.sin_addr.s_addr ? 2 : 1;
    return IN6_ARE_ADDR_EQUAL(&own.v6.sin6_addr, &source->v6.sin6_addr) ? 2 : 1;
}

static bool is_from(const struct fi_info *offer, const char *provider)
{
    return strcmp(offer->fabric_attr->prov_name, provider) == 0;
}

/* Only the first provider counts, or one that FI_TCP_IFACE confines would lose to the next. */
static const struct fi_info *choose(const struct fi_info *offers,
                                    const struct rdzv_sockaddr *source)
{
    const struct fi_info *best = offers;

    for (const struct fi_info *offer = offers; offer; offer = offer->next) {
        if (is_from(offer, offers->fabric_attr->prov_name) &&
            closeness(offer, source) > closeness(best, source))
            best = offer;
    }
    return best;
}

/*
 * The net provider is TCP too, but takes whole messages, and has no layer to slow the short ones.
 * It is asked for the address that was chosen, since by itself it offers only some.
 */
static void prefer_net(const struct fi_info *hints, struct fi_info **chosen)
{
    struct fi_fabric_attr provider = {.prov_name = (char[]){"net"}};
    struct fi_info wanted = *hints, *offers;

    wanted.fabric_attr = &provider;
    wanted.addr_format = (*chosen)->addr_format;
    wanted.src_addr = (*chosen)->src_addr;
    wanted.src_addrlen = (*chosen)->src_addrlen;
    if (rdzv_fi.fi_getinfo(API_VERSION, NULL, NULL, 0, &wanted, &offers) != 0)
        return;
    if (is_from(offers, "net") && offers->fabric_attr->prov_version >= NET_VERSION_MIN) {
        rdzv_fi.fi_freeinfo(*chosen);
        *chosen = rdzv_fi.fi_dupinfo(offers);
    }
    rdzv_fi.fi_freeinfo(offers);
}

static enum rdzv_status find_provider(const struct fi_info *hints,
                                      const struct rdzv_sockaddr *source, struct fi_info **out)
{
    struct fi_info *offers;
    int result = rdzv_fi.fi_getinfo(API_VERSION, NULL, NULL, 0, hints, &offers);

    if (result == -FI_ENODATA)
        return rdzv_fail(RDZV_ERR_UNSUPPORTED,
                         "libfabric has no provider of reliable, ordered, tagged messages: check "
                         "FI_PROVIDER, and compare with fi_info -t FI_EP_RDM -c FI_TAGGED");
    if (result != 0)
        return rdzv_fi_check(result, "fi_getinfo");

    *out = rdzv_fi.fi_dupinfo(choose(offers, source));
    rdzv_fi.fi_freeinfo(offers);
    if (*out && is_from(*out, RXM_OVER_TCP))
        prefer_net(hints, out);
    return *out ? RDZV_OK : rdzv_fail_nomem("libfabric");
}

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

static enum rdzv_status enable(struct rdzv_endpoint *endpoint)
{
    enum rdzv_status status = rdzv_fi_check(
        fi_endpoint(endpoint->domain, endpoint->info, &endpoint->ep, NULL), "fi_endpoint");

    if (status == RDZV_OK)
        status = rdzv_fi_check(fi_ep_bind(endpoint->ep, &endpoint->av->fid, 0), "fi_ep_bind");
    if (status == RDZV_OK)
        status = rdzv_fi_check(fi_ep_bind(endpoint->ep, &endpoint->cq->fid, FI_TRANSMIT | FI_RECV),
                               "fi_ep_bind");
    return status == RDZV_OK ? rdzv_fi_check(fi_enable(endpoint->ep), "fi_enable") : status;
}

static enum rdzv_status open_all(void *context)
{
    const struct opening *opening = context;
    struct rdzv_endpoint *endpoint = opening->endpoint;
    struct fi_info *hints = rdzv_fi.fi_dupinfo(NULL);

    if (!hints)
        return rdzv_fail_nomem("libfabric");
    write_hints(hints);

    enum rdzv_status status = find_provider(hints, opening->source, &endpoint->info);
    rdzv_fi.fi_freeinfo(hints);
    if (status != RDZV_OK)
        return status;
    status = open_domain(endpoint, opening->rank_count);
    if (status == RDZV_OK)
        status = enable(endpoint);
    if (status != RDZV_OK)
        rdzv_set_errmsg("%s, with the provider %s on %s", rdzv_errmsg(),
                        endpoint->info->fabric_attr->prov_name, endpoint->info->domain_attr->name);
    return status;
}

enum rdzv_status rdzv_endpoint_open(struct rdzv_endpoint *endpoint,
                                    const struct rdzv_sockaddr *source, size_t rank_count)
{
    *endpoint = (struct rdzv_endpoint){.wait_fd = -1};
    return rdzv_fi_start(open_all, &(struct opening){endpoint, source, rank_count});
}

size_t rdzv_endpoint_message_max(const struct rdzv_endpoint *endpoint)
{
    size_t promised = endpoint->info->ep_attr->max_msg_size;

    if (is_from(endpoint->info, RXM_OVER_TCP))
        return MIN(promised, RXM_OVER_TCP_MAX);
    return promised;
}

void rdzv_endpoint_stop(struct rdzv_endpoint *endpoint)
{
    if (endpoint->ep)
        fi_close(&endpoint->ep->fid);
    endpoint->ep = NULL;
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
    *endpoint = (struct rdzv_endpoint){0};
}

enum rdzv_status rdzv_endpoint_register(struct rdzv_endpoint *endpoint, void *buffer, size_t size,
                                        bool sends, struct fid_mr **out)
{
    *out = NULL;
    if (!(endpoint->info->domain_attr->mr_mode & FI_MR_LOCAL))
        return RDZV_OK;

    /* Unless the provider makes the keys, each open region needs one of its own. */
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

    /* Whatever ends the sleep, the caller looks again. poll() ignores a negative descriptor. */
    if (interest.fd < 0 || fi_trywait(endpoint->fabric, &queue, 1) != -FI_EAGAIN)
        poll(&interest, 1, timeout_ms);
}
