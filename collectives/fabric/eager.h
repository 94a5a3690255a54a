/* SPDX-License-Identifier: MIT */
/*
 * A letter tells a rank of another node what this node has agreed on. It encloses the call's part
 * for that rank if that is short, which saves the pair a second trip.
 */
#pragma once

#include "collectives/fabric/state.h"

/**
 * Send this node's stance, and fill in those of the others.
 * @param call     The call whose short parts go with the stance, or NULL.
 * @param describe As for rdzv_parts_await().
 */
enum rdzv_status rdzv_letters_exchange(struct rdzv_comm *comm, const struct rdzv_call *call,
                                       void (*describe)(const struct rdzv_comm *comm));

/** Whether a part of the current call, of @p size bytes, goes in a letter. */
bool rdzv_letter_encloses(const struct rdzv_comm *comm, int from, int to, size_t size);

/* Copy a letter that has come, or the current one's part. A failure ends the communicator. */
void rdzv_letter_keep(struct rdzv_comm *comm, int rank, const struct rdzv_stance *stance,
                      const char *part, size_t size);
void rdzv_letter_unpack(struct rdzv_comm *comm, int rank, void *data, size_t size);
