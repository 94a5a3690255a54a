/* SPDX-License-Identifier: MIT */
/* The process-wide list of communicators on CUDA. */
#pragma once

#include "collectives/core/comm.h"

void rdzv_registry_add(struct rdzv_comm *comm);
void rdzv_registry_remove(struct rdzv_comm *comm);

/**
 * Return the failure of another communicator of this rank, if that one is blocking its streams.
 * @param tell Whether the result will reach the program, so that those streams can be released.
 */
enum rdzv_status rdzv_registry_check(struct rdzv_comm *comm, bool tell);
