/* SPDX-License-Identifier: MIT */
/* Unmapping and freeing GPU memory, within a time limit. */
#pragma once

#include "collectives/core/comm.h"

/** When a clean-up step that began at @p since_ms has to give up. A failure brings it closer. */
uint64_t rdzv_cuda_limit(struct rdzv_comm *comm, uint64_t since_ms);

/** In such a step's loop: pause, and return whether there is time to look again. */
bool rdzv_cuda_back_off(struct rdzv_comm *comm, uint64_t since_ms, unsigned *turn);

/* These three keep to that limit. Whatever the result, they are not to be tried again. */
enum rdzv_status rdzv_cuda_unmap(struct rdzv_comm *comm, struct rdzv_window *const *windows,
                                 size_t count);
enum rdzv_status rdzv_cuda_free(struct rdzv_comm *comm, struct rdzv_window *const *windows,
                                size_t count);
enum rdzv_status rdzv_cuda_unregister_control_block(struct rdzv_comm *comm);
