/* SPDX-License-Identifier: MIT */
/* Sleeping and waking on the control block's two futexes, and back-off for polling loops. */
#pragma once

#include "collectives/core/control_block.h"

/** Call these after making a sleeper's condition true, with a sequentially consistent store. */
void rdzv_wake_local(struct rdzv_comm *comm, int local);
void rdzv_wake_all(struct rdzv_comm *comm);

/** Sleep while the wake futex is still @p seen, for at most @p timeout_ms. */
void rdzv_wake_futex_wait(struct rdzv_comm *comm, uint32_t seen, uint64_t timeout_ms);

/** Wake the node's background threads: watchdogs on CUDA, and progress threads on the host. */
void rdzv_abort_futex_wake(struct rdzv_comm *comm);

/** Sleep while the abort futex is still @p seen, for at most @p timeout_ms. */
void rdzv_abort_futex_wait(struct rdzv_comm *comm, uint32_t seen, uint64_t timeout_ms);

/** Pause a polling loop: first yield, then sleep for longer each time. @p turn starts at 0. */
void rdzv_back_off(unsigned *turn);
