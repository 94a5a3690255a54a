/* SPDX-License-Identifier: MIT */
/*
 * PyTorch's clients in the core. One lives and dies with its connection, has one wait at most, and
 * spells its keys with a leading slash. Add and compare-set follow PyTorch's rules for it.
 */
#pragma once

#include "daemon/core/job.h"

/** Give @p link a client in @p job. @p peer is its address, for reports. */
enum rdzv_status torch_attach(struct job *job, struct link *link, const char *peer);

/** Forget the client's wait, if it has one, with no answer. */
void torch_drop_wait(struct client *client);

/** Close the job's PyTorch connections. An answer could only be mistaken for a real one. */
void torch_close_clients(struct job *job);
