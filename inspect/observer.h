/* SPDX-License-Identifier: MIT */
/*
 * A launcher's reports on its ranks: what the kernel says of each, and on demand its Python stack.
 * They cover the ranks that cannot speak for themselves. A thread does the looking, and no function
 * here waits for it, since reading a process that hangs on a file system can hang too.
 */
#pragma once

#include <sys/types.h>

#include "common/report.h"

struct rdzv_observer;

/**
 * @param pids Of the world ranks from @p first_rank on. They are copied.
 * @param out  Receives NULL on failure. Release it with rdzv_observer_free().
 */
enum rdzv_status rdzv_observer_new(uint32_t first_rank, const pid_t *pids, size_t count,
                                   struct rdzv_observer **out);

/**
 * Report through @p client, when it connects and whenever the daemon asks. The client that was
 * attached before may then be freed. One thread at a time may call.
 * @param client Is borrowed. It is for the ranks' job, and has yet to connect. NULL only detaches.
 */
void rdzv_observer_attach(struct rdzv_observer *observer, struct rdzv_client *client);

/**
 * The rank at @p index of the pids has ended, so its pid may soon be another process's.
 * @param note As in a rank's report.
 */
void rdzv_observer_note_end(struct rdzv_observer *observer, size_t index,
                            enum rdzv_rank_state state, const char *note);

/** It detaches the client. Accepts NULL. */
void rdzv_observer_free(struct rdzv_observer *observer);
