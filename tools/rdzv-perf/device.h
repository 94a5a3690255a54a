/* SPDX-License-Identifier: MIT */
/* Where the buffers lie: in host memory, or on a GPU. */
#pragma once

#include <rdzv/coll.h>

struct device {
    char name[112];
    struct CUstream_st *stream;

    enum rdzv_status (*allocate)(size_t size, void **out);
    void (*release)(void *buffer); /* Accepts NULL. */

    /* In stream order. @p from may be reused at once; @p to is ready after rdzv_comm_wait(). */
    enum rdzv_status (*upload)(void *to, const void *from, size_t size);
    enum rdzv_status (*download)(void *to, const void *from, size_t size);

    void (*close)(void); /* May be NULL. */
};

extern const struct device host_device;

/** Make a GPU current on this thread. Local ranks take the visible ones in turn. */
enum rdzv_status cuda_device_open(int local_rank, struct device *out);
