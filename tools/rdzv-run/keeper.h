/* SPDX-License-Identifier: MIT */
/*
 * The keeper is the process between the launcher and its ranks. It is their parent and a subreaper,
 * so it inherits their orphans. It kills them all when its socket to the launcher closes, even if
 * the launcher died of SIGKILL. The keeper has a session of its own, so signals to the launcher's
 * process group miss it. The ranks stay in that group, where the shell's job control reaches them.
 */
#pragma once

#include <sys/types.h>

#include "tools/rdzv-run/environment.h"
#include "tools/rdzv-run/output.h"

struct keeper_config {
    int ranks;
    int first_rank; /* In the whole job. The keeper's events count ranks from 0. */
    char **program;
    struct environment *environment;
    struct output *output;
};

enum keeper_event_type {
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

enum keeper_target {
    TO_RANKS,
    TO_DESCENDANTS,
};

struct keeper {
    pid_t pid;
    int socket; /* Readable when keeper_next() would not block. */
};

/** Start the keeper, which starts every rank or none. */
enum rdzv_status keeper_start(struct keeper *keeper, const struct keeper_config *config);

/** Read the next event. False once the keeper has exited, as it does when it has no child left. */
bool keeper_next(struct keeper *keeper, struct keeper_event *event);

/** Signal the ranks that still run, or everything below the keeper. */
void keeper_signal(struct keeper *keeper, enum keeper_target target, int signal);

/**
 * Kill whatever still runs, and wait until it is gone. Fails if the keeper itself was killed.
 * @param spared A child of the launcher's own, which is none of the keeper's orphans; or 0.
 */
enum rdzv_status keeper_finish(struct keeper *keeper, pid_t spared);
