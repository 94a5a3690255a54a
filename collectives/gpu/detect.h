/* SPDX-License-Identifier: MIT */
/* What code outside CUDA may ask about GPUs. driver.c answers, or absent.c in a build without. */
#pragma once

#include <rdzv/coll.h>
#include <stdbool.h>

/** Whether this process can use a GPU at all. The detail says why not. */
enum rdzv_status rdzv_cuda_available(void);

/** Whether the program has loaded the CUDA driver, and so might hand us device pointers. */
bool rdzv_cuda_in_use(void);

/** Only if rdzv_cuda_in_use(): whether the CPU would fault on @p pointer, as it is a GPU's. */
bool rdzv_cuda_owns(const void *pointer);
