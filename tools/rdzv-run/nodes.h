/* SPDX-License-Identifier: MIT */
/*
 * Coordinates the launchers of a job, one on each node. They are the ranks of a group, exchange
 * JSON objects by all-gather, and write no key. A launcher whose ranks fail aborts the group, which
 * tells the others to stop. Once their ranks are gone, the launchers shrink the group to find out
 * who is left, and gather their outcomes in the new group. A single launcher has no group.
 */
#pragma once

#include <net/if.h>
#include <stdatomic.h>

#include "tools/rdzv-run/attempt_job.h"
#include "tools/rdzv-run/outcome.h"

struct nodes {
    const struct options *options;
    int node, count; /* This node, and how many the attempt has. */
    int first_rank;  /* Of this node. */
    int world_size;
    char interface[IF_NAMESIZE]; /* For Gloo, if it would not find the way to the others. */
    struct route route;          /* Only for a PyTorch port on the daemon. */
    json_t *sources;             /* The source addresses of all nodes' routes. */
    int abort_fd; /* An eventfd, readable once the group fails or the daemon is lost; or -1. */

    struct rdzv_client *client;
    struct rdzv_group *group;
    json_t *infos; /* What each launcher said about itself, by node. */

    bool is_served;           /* The daemon runs in node 0's launcher. */
    uint64_t outage_limit_ms; /* How long the daemon may be out of reach. */
    atomic_bool daemon_lost;  /* Set by the client's loop. The client is then cancelled for good. */
    bool daemon_has_ended;    /* Once it is lost: its endpoint refuses connections. */
};

/** Wait for the other launchers, and adopt node 0's launch ID. Call nodes_leave() in any case. */
enum rdzv_status nodes_join(struct nodes *nodes, struct daemon *daemon,
                            const struct options *options);

/** Leave the group. The launcher that serves the daemon stays until the others have gone. */
void nodes_leave(struct nodes *nodes);

/**
 * End a step of an attempt's set-up on all nodes together. If it failed on any, it fails on all,
 * with the lowest such node's error.
 * @param status How it went here. A failure's detail is in the thread's error.
 * @param mine   An object for the other launchers, which is released; NULL if out of memory.
 * @param all    May be NULL. Receives each node's object; release the array with json_decref().
 */
enum rdzv_status nodes_exchange(struct nodes *nodes, enum rdzv_status status, json_t *mine,
                                json_t **all);

/** Replace a relay that has died, have node 0 create the attempt's job, and learn its name. */
enum rdzv_status nodes_create_job(struct nodes *nodes, struct attempt_job *job);

/** From now until nodes_agree(), a shared daemon may stay away for any time. */
void nodes_start_ranks(struct nodes *nodes);

/**
 * Tell the other nodes to stop. @p reason is for the daemon's log and report, not for launchers.
 * @param daemon_knows_cause Keep the failure that the daemon has recorded for the job.
 */
void nodes_abort(struct nodes *nodes, const char *reason, bool daemon_knows_cause);

/** Wait until no node has ranks, and replace our own outcome with that of the job. */
void nodes_agree(struct nodes *nodes, struct outcome *outcome);

/** Whether this is the lowest node that is left, which creates and destroys the attempt's job. */
bool nodes_is_leader(const struct nodes *nodes);
