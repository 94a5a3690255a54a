/* SPDX-License-Identifier: MIT */
/* The teardown of a communicator on CUDA: close() of struct rdzv_backend. */
#pragma once

#include "collectives/core/comm.h"

enum rdzv_status rdzv_cuda_close(struct rdzv_comm *comm, bool *in_use);
