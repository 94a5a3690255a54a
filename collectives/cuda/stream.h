/* SPDX-License-Identifier: MIT */
/* The CUDA back end's work on streams. core/backend.h has each function's contract. */
#pragma once

#include "collectives/core/backend.h"

extern const struct rdzv_stream_ops rdzv_cuda_stream_ops;
enum rdzv_status rdzv_cuda_check_stream(struct rdzv_comm *comm, struct CUstream_st *stream,
                                        bool *capturing);
void rdzv_cuda_copy(struct rdzv_comm *comm, void *to, const void *from, size_t size);
