/* SPDX-License-Identifier: MIT */
/* The launchers of the job "train", which RDZV_NODE tells apart. */
#pragma once

#include "tests/integration/run/launch.h"
#include "tests/lib/daemon.h"

enum {
    CLUSTER_MAX = 3
};

struct cluster {
    int size;
    const char *endpoint;
    const char *script;       /* For each rank. $CLI is store-cli. */
    const char *const *flags; /* For each launcher; or NULL. */
    const char *variable;     /* Likewise. */
    struct process *node[CLUSTER_MAX];
};

/** Node 0 gets 2 ranks, node 1 gets 1 and node 2 gets 3. @p flag, if not NULL, comes last. */
struct process *cluster_start_node(struct cluster *cluster, int node, const char *flag);

void cluster_start(struct cluster *cluster);

/** Wait until the first rank of each node has printed "ready". */
void cluster_wait_ready(struct cluster *cluster);

/** Kill a node's launcher, and leave it out from then on. */
void cluster_kill(struct cluster *cluster, int node);

/** Require one status and one last line of every launcher, release them, and return that line. */
const char *cluster_finish(struct cluster *cluster, int status);

/** Returns the file of a new cluster key. */
const char *new_key(void);

/** Create the job unless it exists, and save its token, as its owner would for the nodes. */
const char *token_file_of_job(const struct daemon *daemon, const char *key_file);

void add_node_tests(Suite *suite);
void add_serving_tests(Suite *suite);
void add_host_tests(Suite *suite);
void add_hang_tests(Suite *suite);
