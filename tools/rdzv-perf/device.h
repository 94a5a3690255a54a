/* SPDX-License-Identifier: MIT */
/* The interface to the memory under test. host.c and cuda.c implement it. */
#pragma once

#include <rdzv/coll.h>

struct device {
    char name[112];
    struct CUstream_st *stream;

    enum rdzv_status (*allocate)(size_t size, void **out);
    void (*release)(void *buffer); /* Accepts NULL. */

    /* Asynchronous copies in stream order. Leave both buffers alone until rdzv_comm_wait(). */
    enum rdzv_status (*upload)(void *to, const void *from, size_t size);
    enum rdzv_status (*download)(void *to, const void *from, size_t size);

    void (*close)(void); /* May be NULL. */
};

extern const struct device host_device;

/** Make a GPU current on this thread. Local ranks take the visible GPUs round-robin. */
enum rdzv_status cuda_device_open(int local_rank, struct device *out);
