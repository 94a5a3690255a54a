/* SPDX-License-Identifier: MIT */
/* Asks libfabric for its providers, and picks among them. */
#include "collectives/fabric/provider.h"

#include "common/error.h"
#include "common/text.h"

/* The oldest API that has the mr_mode bits and FI_CONTEXT2. */
#define API_VERSION FI_VERSION(1, 5)

#define RXM_OVER_TCP "tcp;ofi_rxm"

/* libfabric 1.17, in the providers' numbering. An older net provider has not been tested. */
#define NET_VERSION_MIN FI_VERSION(117, 0)

enum {
    /*
     * Above this size ofi_rxm uses its rendezvous protocol, in which the receiver reads from the
     * sender. Over 1.17's tcp provider that crashes if the connection ends midway, as on a failure.
     */
    RXM_OVER_TCP_MAX = 16 << 10,

    /* A ping queues behind the data, so only completed pieces tell a slow link from a dead one. */
    TCP_MAX = 1 << 20,
};

/** Score a candidate, given the one chosen so far. A score of 0 rules it out. */
typedef int score_fn(const struct fi_info *candidate, const struct fi_info *chosen,
                     const struct rdzv_sockaddr *source);

/* libfabric returns only the providers whose required mode bits are all set in the hints. */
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

    /* Only FI_MR_LOCAL needs work: our buffers are allocated, and no remote rank uses a key. */
    hints->domain_attr->mr_mode = FI_MR_LOCAL | FI_MR_ALLOCATED | FI_MR_VIRT_ADDR | FI_MR_PROV_KEY;
}

static bool is_from(const struct fi_info *candidate, const char *provider)
{
    return strcmp(candidate->fabric_attr->prov_name, provider) == 0;
}

/* The net provider, which libfabric 2 calls tcp: no ofi_rxm layer slows short messages. */
static bool is_plain_tcp(const struct fi_info *candidate)
{
    return is_from(candidate, "tcp") ||
           (is_from(candidate, "net") && candidate->fabric_attr->prov_version >= NET_VERSION_MIN);
}

bool rdzv_provider_is_tcp(const struct fi_info *info)
{
    return is_plain_tcp(info) || is_from(info, RXM_OVER_TCP) || is_from(info, "net;ofi_rxm");
}

bool rdzv_provider_lacks_trywait(const struct fi_info *info)
{
    return is_from(info, "net");
}

size_t rdzv_provider_message_max(const struct fi_info *info)
{
    size_t promised = info->ep_attr->max_msg_size;

    if (is_from(info, RXM_OVER_TCP))
        return MIN(promised, RXM_OVER_TCP_MAX);
    return rdzv_provider_is_tcp(info) ? MIN(promised, TCP_MAX) : promised;
}

/* psm3 aborts the process when a peer is out of reach, so it has to be asked for by name. */
static int score_safety(const struct fi_info *candidate, const struct fi_info *chosen,
                        const struct rdzv_sockaddr *source)
{
    const char *wanted = rdzv_getenv("FI_PROVIDER");

    (void)chosen, (void)source;
    return !strstr(candidate->fabric_attr->prov_name, "psm3") || (wanted && strstr(wanted, "psm3"));
}

static int score_tcp(const struct fi_info *candidate, const struct fi_info *chosen,
                     const struct rdzv_sockaddr *source)
{
    (void)source;
    return is_plain_tcp(candidate) ? 2 : is_from(candidate, chosen->fabric_attr->prov_name);
}

/** Prefer the chosen provider's candidate with the address @p source, then one of its family. */
static int score_closeness(const struct fi_info *candidate, const struct fi_info *chosen,
                           const struct rdzv_sockaddr *source)
{
    struct rdzv_sockaddr own = {0};
    uint32_t format = candidate->addr_format;

    if (!is_from(candidate, chosen->fabric_attr->prov_name))
        return 0;
    if (candidate->src_addr &&
        (format == FI_SOCKADDR || format == FI_SOCKADDR_IN || format == FI_SOCKADDR_IN6))
        memcpy(&own.v6, candidate->src_addr, MIN(candidate->src_addrlen, sizeof(own.v6)));
    return 1 + (own.any.sa_family == source->any.sa_family) + rdzv_sockaddr_equal(&own, source);
}

/** Replace @p chosen by the first of the best candidates. @return -FI_ENODATA if there is none. */
static int pick(const struct fi_info *hints, score_fn *score, const struct rdzv_sockaddr *source,
                struct fi_info **chosen)
{
    const struct fi_info *best = NULL;
    struct fi_info *candidates;
    int best_score = 0, result = rdzv_fi.fi_getinfo(API_VERSION, NULL, NULL, 0, hints, &candidates);

    if (result != 0)
        return result;
    for (const struct fi_info *candidate = candidates; candidate; candidate = candidate->next) {
        int points = score(candidate, *chosen, source);

        if (points > best_score) {
            best = candidate;
            best_score = points;
        }
    }
    if (best) {
        rdzv_fi.fi_freeinfo(*chosen);
        *chosen = rdzv_fi.fi_dupinfo(best);
    }
    rdzv_fi.fi_freeinfo(candidates);
    if (!best)
        return -FI_ENODATA;
    return *chosen ? 0 : -FI_ENOMEM;
}

/* Ask for the address, since a TCP provider lists only some, and in libfabric 2 perhaps none. */
static int pick_tcp(const struct fi_info *hints, const struct rdzv_sockaddr *source,
                    struct fi_info **chosen)
{
    struct rdzv_sockaddr address = *source;
    struct fi_info wanted = *hints;

    wanted.addr_format = address.any.sa_family == AF_INET ? FI_SOCKADDR_IN : FI_SOCKADDR_IN6;
    wanted.src_addr = &address.any;
    wanted.src_addrlen = address.size;
    return pick(&wanted, score_tcp, source, chosen);
}

static int pick_provider(struct fi_info *hints, const struct rdzv_sockaddr *source,
                         struct fi_info **chosen)
{
    int result = pick(hints, score_safety, source, chosen);

    if (result != 0)
        return result;

    /* Try without FI_MR_LOCAL first: given that bit, EFA turns off its own registration cache. */
    hints->domain_attr->mr_mode &= ~FI_MR_LOCAL;
    for (int tries = 0; tries < 2; tries++) {
        result = rdzv_provider_is_tcp(*chosen) ? pick_tcp(hints, source, chosen)
                                               : pick(hints, score_closeness, source, chosen);
        if (result != -FI_ENODATA)
            break;
        hints->domain_attr->mr_mode |= FI_MR_LOCAL;
    }
    return result;
}

enum rdzv_status rdzv_provider_choose(const struct rdzv_sockaddr *source, struct fi_info **out)
{
    struct fi_info *hints = rdzv_fi.fi_dupinfo(NULL);

    *out = NULL;
    if (!hints)
        return rdzv_fail_nomem("libfabric");
    write_hints(hints);

    int result = pick_provider(hints, source, out);
    rdzv_fi.fi_freeinfo(hints);
    if (result == -FI_ENODATA)
        return rdzv_fail(RDZV_ERR_UNSUPPORTED,
                         "libfabric has no provider of reliable, ordered, tagged messages: check "
                         "FI_PROVIDER, and compare with fi_info -t FI_EP_RDM -c FI_TAGGED");
    return rdzv_fi_check(result, "fi_getinfo");
}
