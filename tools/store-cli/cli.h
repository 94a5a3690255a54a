/* SPDX-License-Identifier: MIT */
/* What the files of store-cli share: a command's description, and the state of one invocation. */
#pragma once

#include <jansson.h>
#include <rdzv/rdzv.h>

#include "common/buffer.h"
#include "common/text.h"
#include "tools/store-cli/launches.h"

/* Options that only some commands take. */
enum cli_option {
    OPTION_WAIT,
    OPTION_ABSENT,
    OPTION_RANK,
    OPTION_SIZE,
    OPTION_OWNER,
    OPTION_TTL,
    OPTION_PEER_TIMEOUT,
    OPTION_RESUME_GRACE,
    OPTION_FORCE,
    OPTION_TORCH,
    OPTION_ALLOW,
    OPTION_CHILD,
    OPTION_NODE,
    OPTION_STACKS,
    OPTION_ALL,
    OPTION_WATCH,
    OPTION_FOLLOW,
    OPTION_SINCE,
    OPTION_HOST,
    OPTION_BY_HOST,
    OPTION_COUNT
};
#define TAKES(option) (1U << (option))

struct cli;

struct cli_command {
    const char *name; /* One word, or two. */
    const char *usage;
    const char *summary;
    size_t min_args, max_args;
    unsigned options;
    bool reads_value; /* Standard input stands in for a second argument. */
    bool is_admin;
    bool prints_exports;                          /* Its output is for a shell's eval. */
    bool runs_unconnected;                        /* It needs no daemon, or connects by itself. */
    enum rdzv_status (*prepare)(struct cli *cli); /* Reads the arguments; may be NULL. */
    enum rdzv_status (*locate)(struct cli *cli);  /* Finds the job and its daemon; may be NULL. */
    enum rdzv_status (*run)(struct cli *cli);
};

struct cli {
    /* From the command line. */
    const struct cli_command *command;
    struct rdzv_bytes *args; /* Each ends in a NUL, unless it came from standard input. */
    size_t arg_count;
    const char *options[OPTION_COUNT]; /* NULL if not given. */
    const char **allowed;              /* Every --allow. */
    size_t allowed_count;
    const char *endpoint;
    const char *job;
    const char *token_file;
    bool has_timeout;
    uint64_t timeout_ms;
    bool json;

    /* From the command's prepare(). */
    int64_t delta;
    char owner_id[16];
    struct rdzv_group_options group;
    int64_t since_ms; /* Unix time. */

    /* From the command's locate(). The endpoint and the first argument may then point here. */
    struct launch launch; /* Its pid is 0 unless the job is a launch's. */
    char found_name[RDZV_NAME_MAX + 1];

    struct rdzv_client *client;
    int64_t wait_ms;    /* The timeout, less the time spent connecting. */
    int64_t log_cursor; /* How far --follow has read. */

    /* The result, as text or as JSON. It is written after the client has disconnected. */
    struct rdzv_buffer text;
    json_t *document;
    bool is_false;
    struct rdzv_value popped; /* Pushed back on its queue if the result cannot be written. */
};
