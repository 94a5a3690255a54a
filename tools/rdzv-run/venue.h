/* SPDX-License-Identifier: MIT */
/* Where one attempt's ranks meet: the job that was named, or a fresh one that ends with them. */
#pragma once

#include <sys/types.h>

#include "common/text.h"
#include "tools/rdzv-run/route.h"

#define LAUNCHERS_GROUP "rdzv-run"

/* Follows a rank's end, in a report and in the reason for an abort, which would hide the rest. */
#define EARLIER_FAILURE "; before that, "

/** All the launchers of a job work out the same names. */
struct venue {
    const struct job *job;
    int restarts;                  /* Before this attempt. */
    char tag[LAUNCH_ID_SIZE + 12]; /* Of this attempt alone. */
    char name[RDZV_NAME_MAX + 1];
    bool is_fresh;
    char torch_host[RDZV_HOST_MAX];
    int torch_port; /* 0 without --torch. */
    uint64_t since_ms;
};

/** Choose the names. Nothing is created yet. */
struct venue venue_plan(const struct job *job, const struct options *options,
                        const struct route *route, int restarts);

/** On one node only: create the job if it is a fresh one, with a port for @p sources if asked. */
enum rdzv_status venue_open(struct venue *venue, bool torch, const json_t *sources);

/** On one node only: destroy the job if it is a fresh one. */
void venue_close(const struct venue *venue);

/**
 * The daemon's words for the last loss or failed round in this attempt; or "" if there was none, or
 * the ranks have got over it and formed a group since. Returns @p out.
 */
char *venue_last_failure(const struct venue *venue, char *out, size_t capacity);

/** The process that such words blame, if it is on this host; else 0. */
pid_t venue_casualty(const char *failure);
