/* SPDX-License-Identifier: MIT */
/* The command line, merged with the variables that stand in for its flags. */
#pragma once

#include <jansson.h>

#include "common/text.h"

enum {
    ALLOWED_MAX = 64
};

/* Who has the port that PyTorch's ranks connect to. */
enum torch_port {
    PORT_NONE,
    PORT_ON_DAEMON,
    PORT_ON_FIRST_NODE, /* Node 0's relay. */
    PORT_ON_EACH_NODE,  /* Every node's relay, on loopback. */
};

struct options {
    int ranks; /* On this node. */
    int nodes;
    int node_rank;
    int max_restarts;
    const char *endpoint; /* NULL for a private daemon. */
    const char *job;      /* NULL if none was named. */
    const char *token_file;
    uint64_t grace_ms;
    uint64_t timeout_ms;      /* How long to wait for the daemon and the other launchers. */
    uint64_t peer_timeout_ms; /* The peer timeout of a daemon that a launcher serves. */
    bool serve;               /* Set on node 0 alone. */
    bool torch;
    bool label;
    bool no_relay;
    const char *torch_store; /* NULL if it was not given. */
    const char *allowed[ALLOWED_MAX];
    size_t allowed_count;
    char **program;

    /* These follow from the rest. */
    bool needs_relay;
    enum torch_port torch_port;
    bool master_is_rank_0; /* Rank 0 can open ports of its own at MASTER_ADDR. */
};

/**
 * Exits after --help, --version or a mistake. The strings are borrowed from @p argv and from the
 * environment, into which it puts --token-file; so no other thread may run yet.
 */
struct options options_parse(int argc, char **argv);

/** The ranges of --allow as an array, or NULL if out of memory. Release it with json_decref(). */
json_t *options_allowed(const struct options *options);

/** Returns @p out, with the name of the job that our token is for; or NULL for any other token. */
char *options_job_in_token(const struct options *options, char out[RDZV_NAME_MAX + 1]);
