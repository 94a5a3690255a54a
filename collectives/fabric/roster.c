/* SPDX-License-Identifier: MIT */
/* Exchanges addresses through the group, and connects every rank with those of other nodes. */
#include <rdma/fi_cm.h>
#include <stdio.h>
#include <stdlib.h>

#include "collectives/fabric/state.h"
#include "collectives/failure.h"

enum {
    NAME_SIZE_MAX = 128,
};

/** What a rank tells the others before it has an endpoint. */
struct place {
    int32_t node, local_rank, local_size;
    struct sockaddr_in6 source; /* Or a sockaddr_in. Zeroes if it is the daemon's own machine. */
};

/** What it tells them afterwards. */
struct card {
    char provider[64];
    uint64_t piece_max;
    char name[NAME_SIZE_MAX];
};

static enum rdzv_status gather(struct rdzv_comm *comm, const void *mine, void *all, size_t size)
{
    return rdzv_group_all_gather(comm->group, mine, all, size,
                                 rdzv_timeout_until(rdzv_comm_deadline(comm)));
}

static bool leads_outside(const struct rdzv_sockaddr *address)
{
    const struct in6_addr *v6 = &address->v6.sin6_addr;

    if (address->any.sa_family == AF_INET)
        return ntohl(address->v4.sin_addr.s_addr) >> IN_CLASSA_NSHIFT != IN_LOOPBACKNET;
    return address->any.sa_family == AF_INET6 && !IN6_IS_ADDR_LOOPBACK(v6);
}

/*
 * A rank beside the daemon may reach it by loopback or a Unix socket, which say nothing of the
 * network. It takes its address towards a rank that came from outside. If none did, all are here.
 */
static void borrow_route(const struct rdzv_comm *comm, const struct place *places,
                         struct rdzv_sockaddr *source)
{
    for (int rank = 0; rank < comm->size; rank++) {
        struct rdzv_sockaddr theirs = {.size = sizeof(theirs.v6), .v6 = places[rank].source};

        if (leads_outside(&theirs) && rdzv_address_source(&theirs, source))
            return;
    }
    *source = (struct rdzv_sockaddr){
        .size = sizeof(source->v4),
        .v4 = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}},
    };
}

static enum rdzv_status find_places(struct rdzv_comm *comm, struct rdzv_sockaddr *source)
{
    struct place *places = calloc((size_t)comm->size, sizeof(*places));
    struct place mine = {rdzv_group_node(comm->group), comm->me, comm->peer_count, {0}};

    if (!places)
        return rdzv_fail_nomem("the ranks' addresses");
    rdzv_client_source(comm->client, source);
    if (leads_outside(source))
        mine.source = source->v6;

    enum rdzv_status status = gather(comm, &mine, places, sizeof(mine));
    for (int rank = 0; status == RDZV_OK && rank < comm->size; rank++)
        rdzv_fabric_of(comm)->remotes[rank] = (struct rdzv_remote){
            .node = places[rank].node,
            .local_rank = places[rank].local_rank,
            .local_size = places[rank].local_size,
        };
    if (status == RDZV_OK && !leads_outside(source))
        borrow_route(comm, places, source);
    free(places);
    return status;
}

/** As "tcp;ofi_rxm on eth0, at fi_sockaddr_in://10.0.0.1:40123". */
static const char *describe_endpoint(const struct rdzv_endpoint *endpoint, char *text, size_t size)
{
    char name[NAME_SIZE_MAX] = "", address[NAME_SIZE_MAX] = "";
    size_t name_size = sizeof(name), address_size = sizeof(address) - 1;

    if (fi_getname(&endpoint->ep->fid, name, &name_size) == 0)
        fi_av_straddr(endpoint->av, name, address, &address_size);
    snprintf(text, size, "%s on %s, at %s", endpoint->info->fabric_attr->prov_name,
             endpoint->info->domain_attr->name, address);
    return text;
}

static enum rdzv_status write_card(const struct rdzv_endpoint *endpoint, struct card *card)
{
    const struct fi_info *info = endpoint->info;
    size_t size = sizeof(card->name);

    *card = (struct card){.piece_max = rdzv_endpoint_message_max(endpoint)};
    snprintf(card->provider, sizeof(card->provider), "%s%s", info->fabric_attr->prov_name,
             info->addr_format == FI_SOCKADDR_IN6 ? " over IPv6" : "");
    return rdzv_fi_check(fi_getname(&endpoint->ep->fid, card->name, &size), "fi_getname");
}

static enum rdzv_status read_card(struct rdzv_comm *comm, const struct card *cards, int rank)
{
    struct rdzv_fabric *fabric = rdzv_fabric_of(comm);
    const struct card *card = &cards[rank];
    int length = sizeof(card->provider);

    if (memcmp(card->provider, cards->provider, sizeof(card->provider)) != 0)
        return rdzv_fail(RDZV_ERR_CONFLICT,
                         "ranks disagree on libfabric's provider: rank 0 has %.*s, rank %d has "
                         "%.*s: give all the same FI_PROVIDER",
                         length, cards->provider, rank, length, card->provider);

    fabric->piece_max = MIN(fabric->piece_max, card->piece_max);
    if (rdzv_is_remote(comm, rank) && fi_av_insert(fabric->endpoint.av, card->name, 1,
                                                   &fabric->remotes[rank].address, 0, NULL) != 1)
        return rdzv_fail(RDZV_ERR_SYSTEM, "libfabric cannot use the address of rank %d", rank);
    return RDZV_OK;
}

static enum rdzv_status exchange_cards(struct rdzv_comm *comm)
{
    struct rdzv_fabric *fabric = rdzv_fabric_of(comm);
    struct card mine, *cards = calloc((size_t)comm->size, sizeof(*cards));
    enum rdzv_status status =
        cards ? write_card(&fabric->endpoint, &mine) : rdzv_fail_nomem("the ranks' addresses");

    if (status == RDZV_OK)
        status = gather(comm, &mine, cards, sizeof(mine));
    fabric->piece_max = SIZE_MAX;
    for (int rank = 0; status == RDZV_OK && rank < comm->size; rank++)
        status = read_card(comm, cards, rank);
    free(cards);
    return status;
}

static void name_the_unreached(const struct rdzv_comm *comm)
{
    struct rdzv_ranges ranks = {0};
    char own[RDZV_ERRMSG_MAX / 4];

    rdzv_set_errmsg("%s: rank %d (%s) cannot connect with %s: open the firewall between the nodes, "
                    "or choose an interface with FI_TCP_IFACE",
                    rdzv_errmsg(), comm->rank,
                    describe_endpoint(&rdzv_fabric_of(comm)->endpoint, own, sizeof(own)),
                    rdzv_parts_awaited(comm, &ranks));
}

/*
 * Providers connect on first use, and only while both ends poll. Doing it now shows a broken route
 * at creation, and lets a goodbye reach a rank that is busy.
 */
static enum rdzv_status greet(struct rdzv_comm *comm)
{
    char *greetings = rdzv_fabric_scratch(comm, (size_t)comm->size);

    if (!greetings)
        return RDZV_ERR_NOMEM;
    greetings[comm->rank] = 0;
    for (int turn = 1; turn < comm->size; turn++) {
        int rank = (comm->rank + turn) % comm->size;

        if (rdzv_is_remote(comm, rank)) {
            rdzv_part_receive(comm, rank, &greetings[rank], 1);
            rdzv_part_send(comm, rank, &greetings[comm->rank], 1);
        }
    }

    enum rdzv_status status = rdzv_parts_await(comm, name_the_unreached);
    if (status == RDZV_ERR_PEER_LOST && !rdzv_comm_has_failed(comm))
        name_the_unreached(comm);
    return status;
}

enum rdzv_status rdzv_roster_gather(struct rdzv_comm *comm)
{
    struct rdzv_endpoint *endpoint = &rdzv_fabric_of(comm)->endpoint;
    struct rdzv_sockaddr source;
    char own[RDZV_ERRMSG_MAX / 4];
    enum rdzv_status status = find_places(comm, &source);

    if (status == RDZV_OK)
        status = rdzv_endpoint_open(endpoint, &source, (size_t)comm->size);
    if (status != RDZV_OK)
        return status;
    rdzv_client_log(comm->client, RDZV_LOG_INFO, "rank %d reaches other nodes with %s", comm->rank,
                    describe_endpoint(endpoint, own, sizeof(own)));
    status = exchange_cards(comm);
    return status == RDZV_OK ? greet(comm) : status;
}
