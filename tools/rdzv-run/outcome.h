/* SPDX-License-Identifier: MIT */
/* How an attempt ended on one node, and which node's outcome explains the whole job's. */
#pragma once

#include <jansson.h>

#include "common/error.h"
#include "tools/rdzv-run/culprit.h"
#include "tools/rdzv-run/output.h"

/* How likely a node's failure is to be the root cause. The highest is reported. */
enum blame {
    BLAME_NONE,
    BLAME_STOPPED,   /* Its ranks failed only once they had been told to stop. */
    BLAME_PEER_GONE, /* Its rank says that it lost the connection to another. */
    BLAME_FOLLOWER,  /* The node failed after hearing of another node's failure. */
    BLAME_FIRST,     /* The node failed, or was told to stop, before hearing of any. */
    BLAME_LOST_RANK, /* The daemon says that the others failed for having lost this rank. */
    BLAME_HANG,      /* The ranks were stopped for --hang-timeout, before any had failed. */
};

/* What may follow an attempt. Of the nodes' answers, the highest counts. */
enum next_step {
    NEXT_RESTART, /* If it failed, and restarts are left. */
    NEXT_RESIZE,  /* An elastic job goes on with other nodes, and spends no restart. */
    NEXT_LEAVE,   /* This node cannot go on. Only an elastic job survives that. */
    NEXT_END,
};

struct outcome {
    int status;       /* For our own exit. */
    int stop_signal;  /* The signal that asked this launcher to stop, or 0. */
    int other_signal; /* That of the launcher which explains the job's outcome, or 0. */
    enum blame blame;
    enum next_step next;
    bool was_interrupted; /* Ranks were told to stop, or never started, whatever their status. */
    bool others_go_on;    /* This node leaves an elastic job that has other nodes. */
    int tolerated;        /* How many ranks failed under --max-failures, */
    int tolerated_status; /* and the status of the last. */
    uint64_t failed_at_ms;
    struct culprit culprit;
    char message[RDZV_ERRMSG_MAX]; /* May be empty. */
    bool names_node;               /* The message says already which node it is about. */
    /* The end of the failed rank's standard error, under a heading. May be empty. */
    char last_lines[OUTPUT_LAST_LINES_SIZE];
};

/** A failure of the launcher's own, with the thread's error detail. */
struct outcome outcome_of_error(void);

/** Encode an outcome for the other launchers, without its last lines. NULL if out of memory. */
json_t *outcome_encode(const struct outcome *outcome, int node, const char *host);

/** The node that sent @p encoded, or -1. */
int outcome_node(const json_t *encoded);

/**
 * The outcome of the job, from an array of each node's. Every node works out the same.
 * @param most_failures How many ranks of all nodes may have been tolerated.
 * @param lines_from Receives the index of the node that has the last lines, or -1.
 */
struct outcome outcome_merge(const json_t *encoded, int most_failures, int *lines_from);

/** How many nodes in @p encoded cannot go on. @p first receives the first one's message. */
int outcome_count_leavers(const json_t *encoded, const char **first);

/** What the spares of an elastic job exit with. Release it with free(); NULL if out of memory. */
char *outcome_to_result(const struct outcome *outcome);

struct outcome outcome_of_result(struct rdzv_bytes result);
