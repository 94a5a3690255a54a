/* SPDX-License-Identifier: MIT */
/*
 * The keeper is the process between the launcher and its ranks. It is their parent and a subreaper,
 * so it inherits their orphans. It kills them all when its socket to the launcher closes, even if
 * the launcher died of SIGKILL. The keeper has a session of its own, so signals to the launcher's
 * process group miss it. The ranks stay in that group, where the shell's job control reaches them.
 */
#pragma once

#include <rdzv/rdzv.h>
#include <sys/types.h>

/** The callbacks run after fork, so they must not allocate. Ranks count from 0 on each node. */
struct keeper_config {
    int ranks;
    bool (*prepare)(void *context, int rank); /* In each rank. On failure it sets errno. */
    void (*exec)(void *context, int rank);    /* Once all are prepared. Returns only on failure. */
    void (*forked)(void *context);            /* In the keeper, once it has all ranks; or NULL. */
    void *context;
    const char *scratch; /* A folder to remove if the launcher is killed; or NULL. */
};

enum keeper_event_type {
    RANK_FORKED,      /* Ranks are reported in their order. */
    RANK_ENDED,       /* The code is a wait status. Ranks are reported in the order they ended. */
    RANK_NOT_STARTED, /* The code is the errno of a step before exec. */
    RANK_NOT_RUN,     /* The code is the errno of exec. */
};

struct keeper_event {
    enum keeper_event_type type;
    int rank;
    pid_t pid;
    int code;
};

struct keeper {
    pid_t pid;
    int socket; /* Readable when keeper_next() would not block. */
};

/** Start the keeper, which starts every rank or none. */
enum rdzv_status keeper_start(struct keeper *keeper, const struct keeper_config *config);

/** Read the next event. False once the keeper has exited, as it does when it has no child left. */
bool keeper_next(struct keeper *keeper, struct keeper_event *event);

/** For a prepare() callback: read standard input from /dev/null. */
bool keeper_close_input(void);

/** Signal the ranks that still run. */
void keeper_signal(struct keeper *keeper, int signal);

/**
 * Send the ranks @p signal, unless it is 0, and continue any process that is stopped. Any other
 * process gets SIGTERM only once the ranks and its own parent have ended, so that a data loader
 * outlasts the rank that saves a checkpoint, and the program inside a wrapper script is reached.
 */
void keeper_stop(struct keeper *keeper, int signal);

/**
 * Kill whatever still runs, and wait until it is gone. Fails if the keeper itself was killed.
 * @param spared A child of the launcher's own, which is none of the keeper's orphans; or 0.
 */
enum rdzv_status keeper_finish(struct keeper *keeper, pid_t spared);
