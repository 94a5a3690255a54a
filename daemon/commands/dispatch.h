/* SPDX-License-Identifier: MIT */
/* Runs commands: checks each, calls its handler, answers, and records it for the journal. */
#pragma once

#include "daemon/commands/command.h"

/** Run a request of the link's client. The answer is delivered now or later. */
void core_apply(struct link *link, const struct rdzv_wire_request *request);

/** Forget the wait of a PyTorch client, if it has one, with no answer. */
void core_drop_wait(struct link *link);

/** Answer a request with @p status and the thread's error detail, changing nothing. */
void core_refuse(struct core *core, struct link *link, uint64_t id, enum rdzv_status status);

enum rdzv_status command_run(struct core *core, struct client *client,
                             const struct rdzv_wire_request *request);

/** Run a recorded command, which exists, for the client that the record names. */
enum rdzv_status command_run_again(struct core *core, struct client *client,
                                   const struct record *record);

bool command_exists(unsigned op);

/** Record what makes the client again, unless that has been done. */
void command_record_hello(struct client *client);
