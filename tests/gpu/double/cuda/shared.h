/* SPDX-License-Identifier: MIT */
/* Memory that processes share and sleep on. It has no name, so a kill leaves nothing behind. */
#pragma once

#include <stddef.h>
#include <stdint.h>

/** Tells another process where to find a file, for as long as its creator keeps it open. */
struct share {
    uint64_t token; /* random: a reused pid or descriptor does not match it */
    int pid;
    int fd;
};

/** Create a file of @p size zeroes. The caller closes its descriptor. */
struct share double_share_create(size_t size);

/** A new descriptor for the file, or -1 if its creator has closed it or is dead. */
int double_share_open(const struct share *share);

void *double_share_map(int fd, size_t size);

/** Sleep while the 32 bits at @p word equal @p seen, for at most 10 ms. */
void double_sleep_on(const void *word, uint32_t seen);

/** Wake every process that sleeps on @p word. */
void double_wake(const void *word);
