/* SPDX-License-Identifier: MIT */
/*
 * Descriptors that no child inherits, whether or not it goes on to exec. A child that held its
 * parent's connection open would hide the parent's death from the daemon.
 */
#pragma once

#include <stdbool.h>
#include <sys/queue.h>

/** Must not move while it is open. */
struct rdzv_descriptor {
    int fd; /* Non-blocking. -1 once closed, and so in a forked child. */
    LIST_ENTRY(rdzv_descriptor) entry;
};

/* Both set errno on failure. */
bool rdzv_descriptor_open_socket(struct rdzv_descriptor *descriptor, int family);
bool rdzv_descriptor_open_eventfd(struct rdzv_descriptor *descriptor);

/** Accepts one that failed to open. */
void rdzv_descriptor_close(struct rdzv_descriptor *descriptor);
