/* SPDX-License-Identifier: MIT */
/*
 * Close-on-fork descriptors. A child that held its parent's connection open would hide the parent's
 * death from the daemon, and one that held a node's shared memory would keep it allocated.
 */
#pragma once

#include <stdbool.h>
#include <sys/queue.h>

/** Must not move while it is open. */
struct rdzv_descriptor {
    int fd; /* -1 once closed, and in a forked child. */
    LIST_ENTRY(rdzv_descriptor) entry;
};

/**
 * Open a placeholder on each of descriptors 0, 1 and 2 that is closed. Otherwise a socket of ours,
 * or of libevent, libfabric or CUDA, could get that number and receive the program's output. Reads
 * and writes on a placeholder still fail with EBADF, and exec closes it. Sets errno on failure.
 */
bool rdzv_reserve_standard_descriptors(void);

/** For programs: raise the soft limit on open files to the hard one. Sets errno on failure. */
bool rdzv_raise_descriptor_limit(void);

/* Both open a non-blocking descriptor, and set errno on failure. */
bool rdzv_descriptor_open_socket(struct rdzv_descriptor *descriptor, int family);
bool rdzv_descriptor_open_eventfd(struct rdzv_descriptor *descriptor);

/** Take ownership of a close-on-exec @p fd, even on failure. An @p fd of -1 fails, with errno. */
bool rdzv_descriptor_adopt(struct rdzv_descriptor *descriptor, int fd);

/** Accepts a descriptor that failed to open. */
void rdzv_descriptor_close(struct rdzv_descriptor *descriptor);
