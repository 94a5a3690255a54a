/* SPDX-License-Identifier: MIT */
/* Runs commands: checks each, calls its handler, answers, and records it for the journal. */
#pragma once

#include "daemon/commands/command.h"

/** Run a request of the link's client. The answer is delivered now or later. */
void core_apply(struct link *link, const struct rdzv_wire_request *request);

/** Drop a PyTorch client's wait, if it has one, without answering. */
void client_drop_torch_wait(struct client *client);

/** Answer a request with @p status and the thread's error detail, changing nothing. */
void core_refuse(struct core *core, struct link *link, uint64_t id, enum rdzv_status status);

/**
 * Run a command, and journal it if it changes the state. @p client is NULL if the command has none.
 */
enum rdzv_status command_run(struct core *core, struct client *client,
                             const struct rdzv_wire_request *request);

/** Replay a record for the client that it names. Its op must pass command_exists(). */
enum rdzv_status command_run_again(struct core *core, struct client *client,
                                   const struct record *record);

bool command_exists(unsigned op);

/** Journal the hello that recreates the client, unless that has been done. */
void command_record_hello(struct client *client);
