/* SPDX-License-Identifier: MIT */
/*
 * This node's rdzv-relay, a child process that takes commands on its standard input. It has a
 * session of its own, so the terminal's signals miss it. It exits at the end of its input, and so
 * also when the launcher is killed.
 */
#pragma once

#include <jansson.h>
#include <sys/types.h>

#include "common/address.h"
#include "common/descriptor.h"

/** Must not move while the relay runs. All zeroes is a relay that does not run. */
struct relay {
    pid_t pid;
    char address[RDZV_ADDRESS_TEXT_MAX]; /* For RDZV_RELAY. Empty unless the relay runs. */
    struct rdzv_descriptor control;      /* Close-on-fork, so that the keeper does not hold it. */
    const char *if_lost;                 /* What else its death means for the ranks; or NULL. */
};

/** Start the relay, and wait until it listens. It serves every job that our token opens. */
enum rdzv_status relay_start(struct relay *relay, const char *endpoint);

/**
 * Send a command, and wait for its answer. Releases @p command; NULL stands for a lack of memory.
 * @param answer May be NULL. Receives NULL on failure; release it with json_decref().
 */
enum rdzv_status relay_ask(struct relay *relay, json_t *command, json_t **answer);

/** A descriptor that becomes readable when the relay dies, or -1. */
int relay_fd(const struct relay *relay);

/** Whether the relay runs. The first call after its death reports that. */
bool relay_check(struct relay *relay);

/** Let the relay pass on what its clients have written, and wait until it has exited. */
void relay_stop(struct relay *relay);
