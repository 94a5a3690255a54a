/* SPDX-License-Identifier: MIT */
/* Sets up the two modes of --torch-store. Every node takes every step, even after a failure. */
#include "tools/rdzv-run/relay_port.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "client/environment.h"
#include "common/error.h"
#include "tools/rdzv-run/master_address.h"
#include "tools/rdzv-run/probe.h"
#include "tools/rdzv-run/report.h"

/* Above the daemon's torch-ports, and below the ports of torchrun and the kernel's own choices. */
enum {
    COMMON_PORT_FIRST = 22000,
    COMMON_PORT_COUNT = 7000,
    COMMON_PORT_STEP = 101, /* It shares no factor with the count, so every port has its turn. */
    COMMON_PORT_TRIES = 16,
};

static const char store_is_gone[] =
    "PyTorch's store is gone with it, so the ranks fail when they next use the store";
static const char vouching_is_gone[] =
    "this node's ranks can make no new connection to PyTorch's store";

/* Listens at job->master, and fills in its port. */
static enum rdzv_status open_port(const struct options *options, struct attempt_job *job)
{
    char address[RDZV_ADDRESS_TEXT_MAX];
    json_t *answer;
    int port;
    enum rdzv_status status = relay_ask(
        &job->daemon->relay,
        json_pack("{ss ss ss so}", "do", "open-port", "job", job->name, "listen",
                  rdzv_address_format(address, &job->master), "allow", options_allowed(options)),
        &answer);

    if (status == RDZV_OK && json_unpack(answer, "{si}", "port", &port) != 0)
        status = rdzv_fail(RDZV_ERR_PROTOCOL, "rdzv-relay named no port");
    json_decref(answer);
    if (status != RDZV_OK)
        return rdzv_fail(status, "open a port for PyTorch: %s", rdzv_errmsg());
    job->master.port = (uint16_t)port;
    job->daemon->relay.if_lost = store_is_gone;
    return RDZV_OK;
}

static enum rdzv_status vouch_and_probe(struct attempt_job *job, json_t *all)
{
    const char *address;

    if (json_unpack(all, "[{ss}]", "master", &address) != 0 ||
        rdzv_address_parse(address, &job->master) != RDZV_OK)
        return rdzv_fail(RDZV_ERR_PROTOCOL, "node 0 does not speak as this rdzv-run does");

    enum rdzv_status status =
        relay_ask(&job->daemon->relay,
                  json_pack("{ss ss ss}", "do", "vouch", "job", job->name, "for", address), NULL);
    if (status != RDZV_OK)
        return rdzv_fail(status, "vouch for this node's ranks: %s", rdzv_errmsg());
    job->daemon->relay.if_lost = vouching_is_gone;

    status = probe_torch_port(&job->master);
    if (status != RDZV_OK)
        return rdzv_fail(status,
                         "cannot use node 0's port for PyTorch, %s: %s; with --torch-store "
                         "each-node, ranks connect to their own node instead",
                         address, rdzv_errmsg());
    return RDZV_OK;
}

static enum rdzv_status ping_relay(const struct attempt_job *job)
{
    return relay_ask(&job->daemon->relay, json_pack("{ss}", "do", "ping"), NULL);
}

/*
 * A probe also fails if node 0 dies or stalls, and node 0 may have entered the exchange by then. So
 * a node is to blame only if it fails again after node 0 and its relay have proved to be alive.
 */
static enum rdzv_status probe_from_other_nodes(struct nodes *nodes, struct attempt_job *job,
                                               json_t *all)
{
    bool is_first = nodes->node == 0;
    enum rdzv_status status =
        nodes_exchange(nodes, is_first ? RDZV_OK : vouch_and_probe(job, all), json_object(), NULL);
    bool has_failed = nodes->has_problem;

    if (nodes->problem_node < 0)
        return status;
    status = nodes_exchange(nodes, is_first ? ping_relay(job) : RDZV_OK, json_object(), NULL);
    if (status != RDZV_OK)
        return status;
    return nodes_exchange(nodes, has_failed ? vouch_and_probe(job, all) : RDZV_OK, json_object(),
                          NULL);
}

static enum rdzv_status open_on_first_node(struct nodes *nodes, struct attempt_job *job)
{
    bool is_first = nodes->node == 0;
    char address[RDZV_ADDRESS_TEXT_MAX];
    enum rdzv_status status = RDZV_OK;
    json_t *all;

    if (is_first)
        status = master_address_choose(nodes->options, nodes->infos, &job->master);
    if (is_first && status == RDZV_OK)
        status = open_port(nodes->options, job);

    json_t *mine = is_first
                       ? json_pack("{ss}", "master", rdzv_address_format(address, &job->master))
                       : json_object();
    status = nodes_exchange(nodes, status, mine, &all);
    job->first_node_has_port = status == RDZV_OK;
    if (status == RDZV_OK)
        status = probe_from_other_nodes(nodes, job, all);
    json_decref(all);
    return status;
}

/* Launchers share a loopback if they share a host name, a kernel and a network namespace. */
static json_t *name_loopback(void)
{
    char name[RDZV_LABEL_MAX + 1];

    return json_pack("{ss}", "loopback", rdzv_default_node(own_host_name(), name));
}

static bool is_first_on_its_loopback(const json_t *all, size_t node)
{
    for (size_t lower = 0; lower < node; lower++) {
        if (json_equal(json_array_get(all, lower), json_array_get(all, node)))
            return false;
    }
    return true;
}

/* All nodes have the same launch ID, so they think of the same ports in the same order. */
static uint16_t common_port(const struct attempt_job *job, int tries)
{
    uint64_t start = strtoull(job->daemon->launch_id, NULL, 16) % COMMON_PORT_COUNT;
    uint64_t turn = (uint64_t)job->number * COMMON_PORT_TRIES + (uint64_t)tries;

    return (uint16_t)(COMMON_PORT_FIRST + (start + turn * COMMON_PORT_STEP) % COMMON_PORT_COUNT);
}

/*
 * The port has the same number on every node, because programs pass rank 0's MASTER_PORT to the
 * other ranks, as PyTorch's asynchronous checkpoint does. Of launchers that share a machine, only
 * the first can have that number, and it then serves for all.
 */
static enum rdzv_status open_on_each_node(struct nodes *nodes, struct attempt_job *job)
{
    json_t *all;
    enum rdzv_status status = nodes_exchange(nodes, RDZV_OK, name_loopback(), &all);
    bool needs_number = nodes->count > 1 && is_first_on_its_loopback(all, (size_t)nodes->node);

    json_decref(all);
    if (status != RDZV_OK)
        return status;
    for (int tries = 0; tries < COMMON_PORT_TRIES; tries++) {
        job->master = (struct rdzv_address){.host = "127.0.0.1",
                                            .port = needs_number ? common_port(job, tries) : 0};
        status = nodes_exchange(nodes, open_port(nodes->options, job), json_object(), NULL);
        if (nodes->problem_node < 0)
            break;
    }
    return status;
}

enum rdzv_status relay_port_open(struct nodes *nodes, struct attempt_job *job)
{
    if (nodes->options->torch_port == PORT_ON_FIRST_NODE)
        return open_on_first_node(nodes, job);
    if (nodes->options->torch_port == PORT_ON_EACH_NODE)
        return open_on_each_node(nodes, job);
    return RDZV_OK;
}

void relay_port_close(const struct attempt_job *job)
{
    struct relay *relay = &job->daemon->relay;

    /* Only a port, or vouching for one, sets if_lost. */
    if (!relay_check(relay) || !relay->if_lost)
        return;
    relay->if_lost = NULL;
    if (relay_ask(relay, json_pack("{ss}", "do", "close-port"), NULL) != RDZV_OK)
        report("close the port for PyTorch: %s", rdzv_errmsg());
}
