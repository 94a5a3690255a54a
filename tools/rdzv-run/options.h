/* SPDX-License-Identifier: MIT */
/* The command line, merged with the variables that stand in for its flags. */
#pragma once

#include <jansson.h>
#include <signal.h>

#include "common/text.h"

enum {
    ALLOWED_MAX = 64,
    /* Far beyond any node, yet low enough that a typing mistake is no fork bomb. */
    RANKS_MAX = 16384,
};

/* Who has the port that PyTorch's ranks connect to. */
enum torch_port {
    PORT_NONE,
    PORT_ON_DAEMON,
    PORT_ON_FIRST_NODE, /* Node 0's relay. */
    PORT_ON_EACH_NODE,  /* Every node's relay, on loopback. */
};

/* Why one of the launchers runs the daemon, at the endpoint. */
enum serving {
    SERVE_NONE,
    SERVE_ASKED,   /* By --serve. */
    SERVE_IMPLIED, /* By torchrun's --master-addr or --rdzv-endpoint. */
};

/* Whether this launcher runs that daemon, by torchrun's --rdzv-conf is_host. */
enum host_choice {
    HOST_UNSAID,
    HOST_YES,
    HOST_NO,
};

enum binding {
    BIND_NONE,
    BIND_CORE,
    BIND_NUMA,
    /* torchrun's other values of --numa-binding. */
    BIND_SOCKET,
    BIND_EXCLUSIVE,
    BIND_CORE_COMPLEX,
};

/* What -n counts, if it is no number. */
enum rank_unit {
    RANKS_GIVEN,
    RANKS_PER_GPU,
    RANKS_PER_CPU,
    RANKS_AUTO,
};

/* The numbers are torchrun's. */
enum {
    STREAM_OUT = 1,
    STREAM_ERR = 2,
    STREAM_BOTH = STREAM_OUT | STREAM_ERR,
};

/** A set of streams for each local rank. */
struct stream_choice {
    bool is_given;
    uint8_t by_rank[RANKS_MAX];
};

struct output_options {
    bool label;
    const char *log_dir; /* NULL if none was given, as for the other texts. */
    struct stream_choice redirects, tee;
    struct stream_choice shown; /* --local-ranks-filter. */
    const char *prefix_template;
    const char *stdout_filters, *stderr_filters; /* As typed, with commas between them. */
};

struct options {
    int ranks; /* On this node. For a unit other than RANKS_GIVEN, 0 until it has been counted. */
    enum rank_unit rank_unit;
    enum binding binding;
    int nodes; /* With is_elastic, the most. */
    int min_nodes;
    bool is_elastic;
    int node_rank; /* RDZV_ANY_RANK lets the daemon number the nodes. */
    uint64_t last_call_ms;
    const char *health_check; /* A shell command, or NULL. */
    int max_restarts;
    int max_failures;
    const char *endpoint; /* NULL for a private daemon. */
    const char *job;      /* NULL if none was named. */
    const char *token_file;
    uint64_t grace_ms;
    uint64_t hang_timeout_ms; /* RDZV_NEVER without --hang-timeout. */
    uint64_t timeout_ms;      /* How long to wait for the daemon and the other launchers. */
    uint64_t peer_timeout_ms; /* The peer timeout of a daemon that a launcher serves. */
    enum serving serving;     /* The same on all nodes. */
    bool fresh_job;
    bool torch;
    bool no_relay;
    const char *torch_store; /* NULL if it was not given. */
    const char *allowed[ALLOWED_MAX];
    size_t allowed_count;
    struct output_options output;
    char **program;

    /* From torchrun's flags. */
    bool is_torchrun;    /* The command line is torchrun's. */
    bool is_unnamed_run; /* There is no --rdzv-id, and torchrun would make up none. */
    bool virtual_local_rank;
    uint16_t master_port;     /* The number that PyTorch's port must have, or 0. */
    const char *run_id;       /* --rdzv-id, or NULL. */
    const char *role;         /* Never NULL. */
    const char *local_addr;   /* The address at which others reach this node, or NULL. */
    const char *signal_names; /* --signals-to-handle as typed, or its default. */
    sigset_t stop_signals;    /* Those that it names, to add to the usual four. */
    enum host_choice is_host;

    /* These follow from the rest. */
    bool needs_relay;
    enum torch_port torch_port;
    bool master_is_rank_0; /* Rank 0 can open ports of its own at MASTER_ADDR. */
};

/** Whether there may be other launchers to meet. */
static inline bool options_have_peers(const struct options *options)
{
    return options->nodes > 1 || options->is_elastic;
}

/**
 * Exits after --help, --version or a mistake. The strings are borrowed from @p argv and from the
 * environment, into which it puts --token-file; so no other thread may run yet.
 */
struct options options_parse(int argc, char **argv);

/** The ranges of --allow as an array, or NULL if out of memory. Release it with json_decref(). */
json_t *options_allowed(const struct options *options);

/** Returns @p out, with the name of the job that our token is for; or NULL for any other token. */
char *options_job_in_token(const struct options *options, char out[RDZV_NAME_MAX + 1]);
