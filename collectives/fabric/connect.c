/* SPDX-License-Identifier: MIT */
/*
 * Bootstraps the libfabric network through the daemon. Only the endpoint addresses are
 * all-gathered, since an all-gather costs the daemon O(N²). Everything else is gathered to rank 0,
 * which broadcasts a decision, so that all ranks get a communicator or the same error.
 */
#include "collectives/fabric/connect.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

#include "collectives/fabric/interface.h"
#include "collectives/fabric/probe.h"
#include "collectives/fabric/receive_ring.h"
#include "collectives/fabric/state.h"
#include "common/io.h"

enum {
    /* How often a probe checks for a timeout or a cancellation. */
    PROBE_POLL_MS = RDZV_INTERRUPT_PERIOD_MS
};

/** What rank 0 broadcasts, after reading every rank's report. */
struct decision {
    enum rdzv_status status;
    char message[RDZV_ERRMSG_MAX / 2];

    uint64_t id;
    struct rdzv_sockaddr example; /* One rank's address, in the family that all are to use. */
    uint64_t piece_max;
};

/** A rank's report in the last round. The message is empty if the status is RDZV_OK. */
struct report {
    char provider[80]; /* Its name, protocol and address family, which must all match. */
    uint32_t version;  /* libfabric's. */
    enum rdzv_status status;
    uint64_t piece_max;
    char message[RDZV_ERRMSG_MAX / 2];
};

typedef enum rdzv_status decide_fn(const struct rdzv_value *reports, int count,
                                   struct decision *decision);

/** Collective: gather each rank's @p report to rank 0, which decides and broadcasts. */
static enum rdzv_status decide_on_rank_0(struct rdzv_comm *comm, struct rdzv_bytes report,
                                         decide_fn *decide, struct decision *decision)
{
    struct rdzv_value *reports;
    enum rdzv_status status =
        rdzv_group_gatherv(comm->group, report, 0, rdzv_comm_time_left(comm), &reports);

    if (status != RDZV_OK)
        return status;
    memset(decision, 0, sizeof(*decision));
    if (comm->rank == 0)
        decision->status = decide(reports, comm->size, decision);
    if (decision->status != RDZV_OK)
        snprintf(decision->message, sizeof(decision->message), "%s", rdzv_errmsg());
    rdzv_values_free(reports);

    status = rdzv_group_broadcast(comm->group, decision, sizeof(*decision), 0,
                                  rdzv_comm_time_left(comm));
    if (status == RDZV_OK && decision->status != RDZV_OK)
        return rdzv_fail(decision->status, "%.*s", (int)sizeof(decision->message),
                         decision->message);
    return status;
}

/** Copy a value into a struct, and zero the rest of the struct if the value is shorter. */
static void unpack(void *to, size_t size, const struct rdzv_value *value)
{
    memset(to, 0, size);
    memcpy(to, value->data, MIN(size, value->size));
}

/* Dual-stack nodes may reach the daemon by different families. Then IPv4 is the safer guess. */
static enum rdzv_status choose_id_and_family(const struct rdzv_value *reports, int count,
                                             struct decision *decision)
{
    struct rdzv_interface example = {0};
    sa_family_t family = AF_INET6;
    int without_v4 = -1, without_v6 = -1; /* The first rank with no address of that family. */

    if (!rdzv_random_bytes(&decision->id, sizeof(decision->id)))
        return rdzv_fail_errno("rank 0 cannot read random bytes");
    for (int rank = 0; rank < count; rank++) {
        struct rdzv_interface interface;

        unpack(&interface, sizeof(interface), &reports[rank]);
        if (interface.preferred == AF_UNSPEC)
            continue;
        example = interface;
        if (interface.preferred == AF_INET)
            family = AF_INET;
        if (without_v4 < 0 && interface.v4.size == 0)
            without_v4 = rank;
        if (without_v6 < 0 && interface.v6.size == 0)
            without_v6 = rank;
    }
    if (without_v4 >= 0 && without_v6 >= 0)
        return rdzv_fail(RDZV_ERR_NETWORK,
                         "the interface of rank %d has only IPv6, and that of rank %d only IPv4: "
                         "choose interfaces of one network with FI_TCP_IFACE",
                         without_v4, without_v6);
    decision->example = family == AF_INET && without_v4 < 0 ? example.v4 : example.v6;
    return RDZV_OK;
}

/** Collective: agree on the ID and the address family, and choose this rank's own address. */
static enum rdzv_status choose_source(struct rdzv_comm *comm, struct rdzv_sockaddr *source)
{
    struct rdzv_interface interface;
    struct decision decision;

    rdzv_client_source(comm->client, source);

    enum rdzv_status status = rdzv_interface_find(source, &interface);
    if (status == RDZV_OK)
        status = decide_on_rank_0(comm, rdzv_mem(&interface, sizeof(interface)),
                                  choose_id_and_family, &decision);
    if (status != RDZV_OK)
        return status;

    rdzv_fabric_of(comm)->id = decision.id;
    if (interface.preferred == AF_UNSPEC)
        return rdzv_interface_towards(&decision.example, source);
    *source = decision.example.any.sa_family == AF_INET ? interface.v4 : interface.v6;
    return RDZV_OK;
}

static enum rdzv_status open_endpoint(struct rdzv_comm *comm)
{
    struct rdzv_endpoint *endpoint = &rdzv_fabric_of(comm)->endpoint;
    struct rdzv_sockaddr source;
    char text[RDZV_ERRMSG_MAX / 4];
    enum rdzv_status status = choose_source(comm, &source);

    if (status == RDZV_OK)
        status = rdzv_endpoint_open(endpoint, &source, (size_t)comm->size);
    if (status != RDZV_OK)
        return rdzv_check_descriptors(comm->rank) == RDZV_OK ? status : RDZV_ERR_SYSTEM;
    rdzv_fabric_of(comm)->piece_max = rdzv_provider_message_max(endpoint->info);
    rdzv_client_log(comm->client, RDZV_LOG_INFO, "rank %d reaches other nodes with %s", comm->rank,
                    rdzv_endpoint_describe(endpoint, text, sizeof(text)));
    return RDZV_OK;
}

/* Each value is a rank's node number, followed by its endpoint address. */
static enum rdzv_status read_addresses(struct rdzv_comm *comm)
{
    struct rdzv_fabric *fabric = rdzv_fabric_of(comm);
    uint32_t node_count = (uint32_t)rdzv_group_node_count(comm->group), node;
    int *sizes = calloc(node_count, sizeof(*sizes));

    if (!sizes)
        return rdzv_fail_nomem("the ranks' addresses");
    for (int rank = 0; rank < comm->size; rank++) {
        const struct rdzv_value *value = &fabric->addresses[rank];
        struct rdzv_remote *remote = &fabric->remotes[rank];

        unpack(&node, sizeof(node), value);
        if (value->size <= sizeof(node) || node >= node_count) {
            free(sizes);
            return rdzv_fail(RDZV_ERR_PROTOCOL, "rank %d gave a malformed address", rank);
        }
        remote->node = (int)node;
        remote->local_rank = sizes[node]++;
        remote->name = rdzv_mem(value->data + sizeof(node), value->size - sizeof(node));
    }
    for (int rank = 0; rank < comm->size; rank++)
        fabric->remotes[rank].local_size = sizes[fabric->remotes[rank].node];
    free(sizes);
    return RDZV_OK;
}

static enum rdzv_status exchange_addresses(struct rdzv_comm *comm)
{
    struct rdzv_fabric *fabric = rdzv_fabric_of(comm);
    uint32_t node = (uint32_t)rdzv_group_node(comm->group);
    size_t size = sizeof(node) + fabric->endpoint.name_size;
    char *mine = malloc(size);

    if (!mine)
        return rdzv_fail_nomem("the ranks' addresses");
    memcpy(mine, &node, sizeof(node));
    memcpy(mine + sizeof(node), fabric->endpoint.name, fabric->endpoint.name_size);

    enum rdzv_status status = rdzv_group_all_gatherv(comm->group, rdzv_mem(mine, size),
                                                     rdzv_comm_time_left(comm), &fabric->addresses);
    free(mine);
    return status == RDZV_OK ? read_addresses(comm) : status;
}

/** The rank of the next node that has this rank's local rank, modulo that node's size. */
static int find_neighbour(const struct rdzv_comm *comm)
{
    const struct rdzv_remote *remotes = rdzv_fabric_of(comm)->remotes;
    int node = (remotes[comm->rank].node + 1) % rdzv_group_node_count(comm->group), rank = 0;

    while (remotes[rank].node != node ||
           remotes[rank].local_rank != comm->local_rank % remotes[rank].local_size)
        rank++;
    return rank;
}

/*
 * Connections are made lazily. To reveal a firewall or a wrong interface at creation anyway, each
 * rank probes one rank of the next node, so that the probes form a ring of the nodes.
 */
static enum rdzv_status probe_neighbour(struct rdzv_comm *comm)
{
    const struct rdzv_fabric *fabric = rdzv_fabric_of(comm);
    const struct rdzv_sockaddr *source = &fabric->endpoint.listener;
    int rank = find_neighbour(comm);
    struct rdzv_sockaddr destination;
    struct rdzv_descriptor probe;
    enum rdzv_status status = RDZV_OK;

    if (!rdzv_endpoint_locate(&fabric->endpoint, fabric->remotes[rank].name, &destination))
        return RDZV_OK;

    uint64_t until = rdzv_client_now(comm->client) +
                     MIN((uint64_t)rdzv_comm_time_left(comm) / 2, RDZV_CONNECT_TIMEOUT_MS);
    int error = rdzv_probe_start(&probe, source, &destination);
    while (error == EINPROGRESS && status == RDZV_OK) {
        error = rdzv_probe_wait(&probe, PROBE_POLL_MS);
        if (error == EINPROGRESS && rdzv_client_now(comm->client) >= until)
            error = ETIMEDOUT;
        status = rdzv_should_stop(comm);
    }
    rdzv_descriptor_close(&probe);
    if (status != RDZV_OK || error == 0)
        return status;
    return rdzv_probe_explain(error, comm->rank, source, rank, &destination);
}

/* A provider mismatch is reported first, since it would explain a failed probe. */
static enum rdzv_status check_reports(const struct rdzv_value *reports, int count,
                                      struct decision *decision)
{
    enum rdzv_status status = RDZV_OK;
    struct report first, report;
    int length = sizeof(first.provider);

    unpack(&first, sizeof(first), &reports[0]);
    decision->piece_max = SIZE_MAX;
    for (int rank = 0; rank < count; rank++) {
        unpack(&report, sizeof(report), &reports[rank]);
        if (memcmp(report.provider, first.provider, sizeof(first.provider)) != 0)
            return rdzv_fail(
                RDZV_ERR_CONFLICT,
                "ranks disagree on libfabric's provider: rank 0 has %.*s of libfabric %u.%u, "
                "rank %d has %.*s of libfabric %u.%u: give all the same %s",
                length, first.provider, FI_MAJOR(first.version), FI_MINOR(first.version), rank,
                length, report.provider, FI_MAJOR(report.version), FI_MINOR(report.version),
                first.version == report.version ? "FI_PROVIDER" : "version of libfabric");
        if (status == RDZV_OK && report.status != RDZV_OK)
            status = rdzv_fail(report.status, "%.*s", (int)sizeof(report.message), report.message);
        decision->piece_max = MIN(decision->piece_max, report.piece_max);
    }
    return status;
}

static enum rdzv_status check_reachability(struct rdzv_comm *comm)
{
    struct rdzv_fabric *fabric = rdzv_fabric_of(comm);
    const struct fi_info *info = fabric->endpoint.info;
    struct decision decision;
    struct report report = {
        .version = rdzv_fi.fi_version(),
        .status = probe_neighbour(comm),
        .piece_max = fabric->piece_max,
    };

    snprintf(report.provider, sizeof(report.provider), "%s (protocol %u.%u%s)",
             info->fabric_attr->prov_name, info->ep_attr->protocol, info->ep_attr->protocol_version,
             info->addr_format == FI_SOCKADDR_IN6 ? ", over IPv6" : "");
    if (report.status != RDZV_OK)
        snprintf(report.message, sizeof(report.message), "%s", rdzv_errmsg());

    size_t size = offsetof(struct report, message) + strlen(report.message);
    enum rdzv_status status =
        decide_on_rank_0(comm, rdzv_mem(&report, size), check_reports, &decision);
    if (status == RDZV_OK)
        fabric->piece_max = decision.piece_max;
    return status;
}

enum rdzv_status rdzv_fabric_connect(struct rdzv_comm *comm)
{
    enum rdzv_status status = open_endpoint(comm);

    /* Open the ring before the last round: a peer's later failure belongs to the first call. */
    if (status == RDZV_OK)
        status = rdzv_receive_ring_open(comm);
    if (status == RDZV_OK)
        status = exchange_addresses(comm);
    return status == RDZV_OK ? check_reachability(comm) : status;
}
