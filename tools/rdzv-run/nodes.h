/* SPDX-License-Identifier: MIT */
/*
 * The launchers of a job, one on each node. They are the ranks of a group, and write no key. One
 * whose ranks fail aborts the group, which is every other's alarm. Once their ranks are gone they
 * shrink it, which shows who is left, and gather their outcomes in the new group. All that they
 * tell each other is a JSON object from each, through nodes_gather().
 *
 * A lone launcher has no group, and agrees with itself.
 */
#pragma once

#include <stdatomic.h>

#include "tools/rdzv-run/attempt_job.h"
#include "tools/rdzv-run/outcome.h"

struct nodes {
    const struct options *options;
    int first_rank; /* Of this node. */
    int world_size;
    struct route route;
    json_t *sources; /* Those of all nodes' routes. */
    int abort_fd;    /* Readable once another node needs ours to stop; or -1. */

    struct rdzv_client *client;
    struct rdzv_group *group;
    json_t *infos; /* By node. */

    bool is_served;           /* The daemon runs in node 0's launcher. */
    uint64_t outage_limit_ms; /* How long the daemon may be out of reach. */
    atomic_bool daemon_lost;  /* Set by the client's loop. The client is then cancelled for good. */
    bool daemon_has_ended;    /* Once it is lost: its endpoint refuses connections. */
};

/** Wait for the others, and take node 0's launch ID. Call nodes_leave() whatever the result. */
enum rdzv_status nodes_join(struct nodes *nodes, struct daemon *daemon,
                            const struct options *options);

/** Leave. The launcher that serves the daemon stays until the others have gone. */
void nodes_leave(struct nodes *nodes);

/** Have node 0 open the venue, and learn its port. Once this fails, it has for all nodes. */
enum rdzv_status nodes_create_job(struct nodes *nodes, struct attempt_job *job);

/**
 * Ring the other nodes' alarms. @p reason is for the daemon's log and report: no launcher reads it.
 * @param daemon_knows_cause The job's failure is then left as it is.
 */
void nodes_abort(struct nodes *nodes, const char *reason, bool daemon_knows_cause);

/** Wait until no node has ranks, and replace our own outcome with that of the job. */
void nodes_agree(struct nodes *nodes, struct outcome *outcome);

/** Whether closing the venue falls to us: to the lowest node that is left. */
bool nodes_is_leader(const struct nodes *nodes);
