/* SPDX-License-Identifier: MIT */
/*
 * The launchers' connection, and the steps that they take together. Once they have met, their waits
 * for each other need no deadline: the daemon ends a wait if a launcher is lost, and the client's
 * outage limit ends it if the daemon is lost.
 */
#include "tools/rdzv-run/nodes.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "client/admin.h"
#include "client/private.h"
#include "common/clock.h"
#include "common/error.h"
#include "common/units.h"
#include "tools/rdzv-run/report.h"

enum {
    /* For connecting, aborting and leaving. Calls that wait for other nodes have other timeouts. */
    REQUEST_TIMEOUT_MS = 3000,
    OUTAGE_MIN_MS = 1000, /* A shorter silence is only a slow answer. */
    /* Whoever asks a launcher to stop does not want it to wait minutes for an absent daemon. */
    STOPPING_OUTAGE_MS = 2000,
    SUSPENSION_MIN_MS = 500,
    FAILURES_KEY_MAX = 64,
};

void nodes_init(struct nodes *nodes, struct daemon *daemon, const struct options *options)
{
    *nodes = (struct nodes){
        .options = options,
        .daemon = daemon,
        .node = options->node_rank,
        .abort_fd = -1,
        .problem_node = -1,
        .server = -1,
    };
}

static void on_daemon_lost(void *context, bool was_refused)
{
    struct nodes *nodes = context;

    nodes->daemon_has_ended = was_refused;
    nodes->daemon_lost = true;
    eventfd_write(nodes->abort_fd, 1);
}

static uint64_t outage_limit_ms(const struct nodes *nodes)
{
    const struct options *options = nodes->options;
    uint64_t ms = nodes->daemon->is_served ? options->peer_timeout_ms : options->timeout_ms;

    return nodes->is_stopping ? MIN(ms, STOPPING_OUTAGE_MS) : ms;
}

/* A daemon that a launcher serves cannot come back, so losing it ends the job. */
void nodes_limit_outage(struct nodes *nodes, bool ranks_run)
{
    const struct daemon *daemon = nodes->daemon;
    struct rdzv_outage_limit limit = {.ms = MAX(outage_limit_ms(nodes), OUTAGE_MIN_MS),
                                      .refusal_is_final = nodes->server >= 0,
                                      .context = nodes};

    if (daemon->is_served ? !daemon->server : !ranks_run)
        limit.on_exceeded = on_daemon_lost;
    rdzv_client_limit_outage(nodes->client, limit);
}

enum rdzv_status nodes_connect(struct nodes *nodes)
{
    if (nodes->client)
        return RDZV_OK;
    if (nodes->abort_fd < 0)
        nodes->abort_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (nodes->abort_fd < 0)
        return rdzv_fail_errno("watch the other nodes");

    enum rdzv_status status = daemon_ensure_relay(nodes->daemon, nodes->options);
    if (status == RDZV_OK)
        status = daemon_connect(nodes->daemon, nodes->daemon->job, REQUEST_TIMEOUT_MS, true,
                                &nodes->client);
    if (status == RDZV_ERR_DENIED && nodes->daemon->user_key[0])
        return rdzv_fail(status,
                         "%s; this node's key is %s: copy that file from the node that serves, or "
                         "give all nodes one --token-file",
                         rdzv_errmsg(), RDZV_ESCAPED(rdzv_str(nodes->daemon->user_key)));
    return status;
}

void nodes_disconnect(struct nodes *nodes)
{
    rdzv_client_free(nodes->client);
    nodes->client = NULL;
    nodes->group = NULL;
    nodes->stopped_ms = 0;
}

void nodes_leave(struct nodes *nodes)
{
    struct rdzv_group *alone;

    /* A shrink ends when all other nodes have left. Freeing the client frees the new group. */
    if (nodes->group && nodes->daemon->server)
        rdzv_group_shrink(nodes->group, NODES_LINGER_MS, &alone);
    else if (!nodes->daemon_lost)
        rdzv_group_leave(nodes->group);
    nodes_disconnect(nodes);
    if (nodes->abort_fd >= 0)
        close(nodes->abort_fd);
    json_decref(nodes->infos);
    json_decref(nodes->sources);
    json_decref(nodes->route.sources);
}

const char *nodes_host(const struct nodes *nodes, int node)
{
    const json_t *info = json_array_get(nodes->infos, (size_t)node);
    const char *host = json_string_value(json_object_get(info, "host"));

    return host ? host : "?";
}

enum rdzv_status nodes_explain(const struct nodes *nodes, enum rdzv_status status)
{
    if (status == RDZV_ERR_ABORTED)
        return status;
    if (!nodes->daemon_lost)
        return rdzv_fail(status, "lost touch with the other nodes: %s", rdzv_errmsg());
    if (nodes->daemon_has_ended)
        rdzv_set_errmsg("it has ended");
    else
        rdzv_set_errmsg("it was out of reach for %s", RDZV_DURATION(outage_limit_ms(nodes)));
    if (nodes->server >= 0)
        return rdzv_fail(status, "lost node %d (%s), which served the daemon: %s", nodes->server,
                         nodes_host(nodes, nodes->server), rdzv_errmsg());
    return rdzv_fail(status, "lost the daemon, and with it the other nodes: %s", rdzv_errmsg());
}

enum rdzv_status nodes_gather(struct nodes *nodes, json_t *mine, json_t **all)
{
    char *text = json_dumps(mine, JSON_COMPACT);
    struct rdzv_value *values = NULL;
    enum rdzv_status status =
        text ? rdzv_group_all_gatherv(nodes->group, rdzv_str(text), RDZV_FOREVER, &values)
             : rdzv_fail_nomem("a message to the other nodes");

    *all = json_array();
    for (int i = 0; status == RDZV_OK && i < rdzv_group_size(nodes->group); i++) {
        if (json_array_append_new(*all, json_loadb(values[i].data, values[i].size, 0, NULL)) != 0)
            status = rdzv_fail(RDZV_ERR_PROTOCOL, "cannot read what another launcher sent: \"%s\"",
                               RDZV_ESCAPED(rdzv_mem(values[i].data, values[i].size)));
    }
    rdzv_values_free(values);
    free(text);
    json_decref(mine);
    return status;
}

static enum rdzv_status find_problem(struct nodes *nodes, const json_t *all)
{
    for (size_t node = 0; node < json_array_size(all); node++) {
        const char *host, *problem;

        if (json_unpack(json_array_get(all, node), "{ss ss}", "host", &host, "problem", &problem))
            continue;
        nodes->problem_node = (int)node;
        return rdzv_fail(RDZV_ERR_ABORTED, "node %zu (%s): %s", node, host, problem);
    }
    return RDZV_OK;
}

enum rdzv_status nodes_exchange(struct nodes *nodes, enum rdzv_status status, json_t *mine,
                                json_t **all)
{
    json_t *gathered;

    nodes->has_problem = status != RDZV_OK;
    nodes->problem_node = -1;
    if (nodes->group) {
        if (nodes->has_problem) {
            json_decref(mine);
            mine = json_pack("{ss ss}", "host", own_host_name(), "problem", rdzv_errmsg());
        }
        status = nodes_gather(nodes, mine, &gathered);
        status = status == RDZV_OK ? find_problem(nodes, gathered) : nodes_explain(nodes, status);
    } else {
        gathered = json_pack("[o]", mine);
        if (!gathered && status == RDZV_OK)
            status = rdzv_fail_nomem("the attempt's set-up");
    }
    if (all)
        *all = gathered;
    else
        json_decref(gathered);
    return status;
}

static enum rdzv_status adopt_job(json_t *all, struct attempt_job *job)
{
    const char *name;
    int port;

    if (json_unpack(all, "[{ss si}]", "job", &name, "port", &port) != 0)
        return rdzv_fail(RDZV_ERR_PROTOCOL, "node 0 does not speak as this rdzv-run does");
    snprintf(job->name, sizeof(job->name), "%s", name);
    job->exists = true;
    job->master.port = (uint16_t)port;
    return RDZV_OK;
}

enum rdzv_status nodes_create_job(struct nodes *nodes, enum rdzv_status status,
                                  struct attempt_job *job)
{
    bool is_first = nodes->node == 0;
    json_t *all;

    if (status == RDZV_OK)
        status = daemon_ensure_relay(job->daemon, nodes->options);
    if (status == RDZV_OK && is_first)
        status = attempt_job_create(job, nodes->options, nodes->sources);

    json_t *mine =
        is_first ? json_pack("{ss si}", "job", job->name, "port", job->master.port) : json_object();
    status = nodes_exchange(nodes, status, mine, &all);
    if (status == RDZV_OK)
        status = adopt_job(all, job);
    json_decref(all);
    return status;
}

static void on_group_failure(void *context, const struct rdzv_failure *failure)
{
    (void)failure;
    eventfd_write(((struct nodes *)context)->abort_fd, 1);
}

void nodes_start_ranks(struct nodes *nodes)
{
    eventfd_t stale;

    if (!nodes->group)
        return;
    eventfd_read(nodes->abort_fd, &stale);
    if (nodes->daemon_lost)
        eventfd_write(nodes->abort_fd, 1);
    rdzv_group_on_failure(nodes->group, on_group_failure, nodes);
    nodes_limit_outage(nodes, true);
}

/* The client's run clock stands still while the process is stopped. */
bool nodes_were_suspended(struct nodes *nodes)
{
    uint64_t run_ms = rdzv_client_now(nodes->client), before_ms = nodes->stopped_ms;

    nodes->stopped_ms = rdzv_now_ms() - run_ms;
    return nodes->stopped_ms >= before_ms + SUSPENSION_MIN_MS;
}

static struct rdzv_bytes failures_key(char out[FAILURES_KEY_MAX], const struct attempt_job *job)
{
    snprintf(out, FAILURES_KEY_MAX, "rdzv-run/failures/%s", job->tag);
    return rdzv_str(out);
}

int nodes_count_failure(struct nodes *nodes, const struct attempt_job *job)
{
    char key[FAILURES_KEY_MAX];
    int64_t count;

    if (!nodes->group || rdzv_add(nodes->client, failures_key(key, job), 1, &count) != RDZV_OK)
        return 0;
    return (int)MIN(count, INT_MAX);
}

void nodes_forget_failures(struct nodes *nodes, const struct attempt_job *job)
{
    char key[FAILURES_KEY_MAX];

    if (nodes->group && nodes->options->max_failures > 0)
        rdzv_delete(nodes->client, failures_key(key, job));
}

/* If the abort does not get through, the shrink that follows fails the group too. */
void nodes_abort(struct nodes *nodes, const char *reason, bool daemon_knows_cause)
{
    if (!nodes->group || nodes->daemon_lost)
        return;
    if (daemon_knows_cause)
        rdzv_group_abort_in_consequence(nodes->group, reason);
    else
        rdzv_group_abort(nodes->group, reason);
}

bool nodes_is_leader(const struct nodes *nodes)
{
    if (!options_have_peers(nodes->options))
        return true;
    return nodes->group && rdzv_group_rank(nodes->group) == 0 && !nodes->daemon_lost;
}
