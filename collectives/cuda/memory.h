/* SPDX-License-Identifier: MIT */
/* The CUDA back end's buffers and windows. struct rdzv_backend has each function's contract. */
#pragma once

#include "collectives/core/backend.h"

enum rdzv_status rdzv_cuda_check_buffer(struct rdzv_comm *comm, const char *name,
                                        const void *buffer, size_t size);
enum rdzv_status rdzv_cuda_check_window(const struct rdzv_comm *comm, const char *name,
                                        const struct rdzv_window *window);
enum rdzv_status rdzv_cuda_share(struct rdzv_comm *comm, struct rdzv_window *window,
                                 struct rdzv_handle *handle);
enum rdzv_status rdzv_cuda_map(struct rdzv_comm *comm, struct rdzv_window *window, int local,
                               const struct rdzv_handle *handle);
