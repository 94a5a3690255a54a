/* SPDX-License-Identifier: MIT */
/* GPU queries for code that has no CUDA headers. driver.c implements them, or absent.c. */
#pragma once

#include <rdzv/coll.h>
#include <stdbool.h>

/** Whether this process can use a GPU at all. If not, rdzv_errmsg() says why. */
enum rdzv_status rdzv_cuda_available(void);

/** Whether the program has loaded the CUDA driver, and so might hand us device pointers. */
bool rdzv_cuda_in_use(void);

/** Whether @p pointer is device memory, which the CPU cannot read. Needs rdzv_cuda_in_use(). */
bool rdzv_cuda_owns(const void *pointer);
