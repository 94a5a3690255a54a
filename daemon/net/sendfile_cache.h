/* SPDX-License-Identifier: MIT */
/*
 * An all-gather's answer goes to every rank, and send() would copy it into fresh kernel memory for
 * each. The spool holds one such answer in a file in memory, whose pages all the sockets share.
 */
#pragma once

#include <sys/types.h>

#include "daemon/base/blob.h"

/** All zeroes is an empty spool. */
struct spool {
    struct blob *blob;
    int fd; /* -1 if the file could not be made. */
};

/** Take a reference to @p blob, which may be NULL, if it is worth spooling and there is room. */
void spool_offer(struct spool *spool, struct blob *blob);

/** Whether @p bytes lie in the spooled blob. */
bool spool_holds(const struct spool *spool, const void *bytes);

/** Like send(), for such bytes. It may raise SIGPIPE. */
ssize_t spool_send(const struct spool *spool, int socket, const void *bytes, size_t size);

/** Let go of a blob that few still want. Sockets keep the pages that they have yet to send. */
void spool_tidy(struct spool *spool);

void spool_clear(struct spool *spool);
