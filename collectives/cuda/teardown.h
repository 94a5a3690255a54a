/* SPDX-License-Identifier: MIT */
/* The end of a communicator on CUDA. */
#pragma once

#include "collectives/core/comm.h"

enum rdzv_status rdzv_cuda_close(struct rdzv_comm *comm, bool *in_use);
