/* SPDX-License-Identifier: MIT */
/*
 * The launchers of a job, one on each node. They are the ranks of a group, and exchange JSON
 * objects by all-gather. launchers_join.h forms the group. A launcher whose ranks fail aborts it,
 * which tells the others to stop, and agreement.h then finds the attempt's outcome. A single
 * launcher has no group.
 */
#pragma once

#include <net/if.h>
#include <stdatomic.h>

#include "tools/rdzv-run/attempt_job.h"

/* How long the launcher that serves waits for the others to leave. */
enum {
    NODES_LINGER_MS = 10000
};

struct nodes {
    const struct options *options;
    struct daemon *daemon;
    int attempts, restarts; /* So far. A newcomer learns them from the others. */

    /* The launchers' last attempt, if we were lost before they had agreed on its outcome. */
    uint64_t lost_attempt_ms; /* When it began; else 0. */
    int finished_among;       /* If our own ranks finished it, how many nodes it had; else 0. */
    bool all_have_finished;   /* The nodes have met again, and all say so. */

    int node, count; /* This node, and how many the attempt has. */
    int first_rank;  /* Of this node. */
    int world_size;
    int role_first_rank, role_size; /* The same two, among the nodes that have our --role. */
    json_t *infos;                  /* What each launcher said about itself, by node. */
    struct route route;             /* Only for a PyTorch port on the daemon. */
    json_t *sources;                /* The source addresses of all nodes' routes. */
    char interface[IF_NAMESIZE];    /* For Gloo, if it would not find the way to the others. */

    struct rdzv_client *client;
    struct rdzv_group *group;
    int abort_fd;     /* An eventfd, readable once the group fails or the daemon is lost; or -1. */
    bool has_problem; /* The last exchange failed for a problem on this node. */
    int problem_node; /* The lowest node that had one, or -1. */
    uint64_t stopped_ms; /* How far the run clock was behind at the last look. */

    int server;              /* The node whose launcher runs the daemon, or -1. */
    bool is_stopping;        /* This launcher has had a signal to stop. */
    atomic_bool daemon_lost; /* Set by the client's loop. The client is then cancelled for good. */
    bool daemon_has_ended;   /* Once it is lost: its endpoint refuses connections. */
};

/** Call nodes_leave() afterwards. */
void nodes_init(struct nodes *nodes, struct daemon *daemon, const struct options *options);

/** Enter the job in which the launchers meet, unless we are in it. */
enum rdzv_status nodes_connect(struct nodes *nodes);

/** Drop the group and the client, which the daemon has declared lost. */
void nodes_disconnect(struct nodes *nodes);

/** Leave the group. The launcher that serves the daemon stays until the others have gone. */
void nodes_leave(struct nodes *nodes);

/** A shared daemon may stay away for any time while ranks run, and else only for a limited one. */
void nodes_limit_outage(struct nodes *nodes, bool ranks_run);

/** The host of a node of this attempt. */
const char *nodes_host(const struct nodes *nodes, int node);

/** Reword the failure of a call to the daemon in terms of nodes. Returns @p status. */
enum rdzv_status nodes_explain(const struct nodes *nodes, enum rdzv_status status);

/**
 * Gather an object from each launcher.
 * @param mine Is released. NULL stands for a lack of memory.
 * @param all  Release the array with json_decref(), whatever the result.
 */
enum rdzv_status nodes_gather(struct nodes *nodes, json_t *mine, json_t **all);

/**
 * End a step of the set-up on all nodes together, with nodes_gather(). If the step failed on any
 * node, this fails on all, with RDZV_ERR_ABORTED and the lowest such node's error.
 * @param status How it went here. A failure's detail is in the thread's error.
 * @param all    May be NULL.
 */
enum rdzv_status nodes_exchange(struct nodes *nodes, enum rdzv_status status, json_t *mine,
                                json_t **all);

/**
 * Replace a relay that has died, have node 0 create the attempt's job, and learn its name.
 * @param status As for nodes_exchange(), about an earlier step.
 */
enum rdzv_status nodes_create_job(struct nodes *nodes, enum rdzv_status status,
                                  struct attempt_job *job);

/** From now until the agreement, abort_fd tells when the ranks must stop. */
void nodes_start_ranks(struct nodes *nodes);

/** Whether the launchers' group fails with @p status when a node, perhaps this one, comes or goes.
 */
static inline bool nodes_is_change(enum rdzv_status status)
{
    return status == RDZV_ERR_CANCELLED || status == RDZV_ERR_PEER_LOST ||
           status == RDZV_ERR_EXPIRED;
}

/** Whether this launcher has been suspended since it last asked. */
bool nodes_were_suspended(struct nodes *nodes);

/** How many ranks may fail under --max-failures. Some rank must finish, or nothing was done. */
static inline int nodes_most_failures(const struct nodes *nodes)
{
    return MIN(nodes->options->max_failures, nodes->world_size - 1);
}

/** Add a failed rank to the count of all nodes. Returns that, or 0 if the daemon did not answer. */
int nodes_count_failure(struct nodes *nodes, const struct attempt_job *job);

/** On one node, once no node has ranks: delete that count. */
void nodes_forget_failures(struct nodes *nodes, const struct attempt_job *job);

/**
 * Tell the other nodes to stop. @p reason is for the daemon's log and report, not for launchers.
 * @param daemon_knows_cause Keep the failure that the daemon has recorded for the job.
 */
void nodes_abort(struct nodes *nodes, const char *reason, bool daemon_knows_cause);

/** Whether this is the lowest node that is left, which acts for all. */
bool nodes_is_leader(const struct nodes *nodes);
