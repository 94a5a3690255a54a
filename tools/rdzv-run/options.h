/* SPDX-License-Identifier: MIT */
/* The command line, merged with the variables that stand in for its flags. */
#pragma once

#include "common/text.h"

/* The longest job name that leaves room for the prefix that --torch adds. */
enum {
    TORCH_JOB_NAME_MAX = 92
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
    char **program;
};

/**
 * Exits after --help, --version or a mistake. The strings are borrowed from @p argv and from the
 * environment, into which it puts --token-file; so no other thread may run yet.
 */
struct options options_parse(int argc, char **argv);

/** Returns @p out, with the name of the job that our token is for; or NULL for any other token. */
char *options_job_in_token(const struct options *options, char out[RDZV_NAME_MAX + 1]);
