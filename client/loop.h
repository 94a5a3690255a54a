/* SPDX-License-Identifier: MIT */
/* The client's event loop, and the blocking of callers until their answers arrive. */
#pragma once

#include "client/pending.h"

/** Send the request, and block until it is answered, times out or is cancelled. */
enum rdzv_status rdzv_client_call(struct rdzv_client *client, struct rdzv_rpc *rpc);

/** Set up the lock and the lists, and start the client's thread. */
enum rdzv_status rdzv_client_start(struct rdzv_client *client);

/** Stop the thread, and end the session. */
void rdzv_client_stop(struct rdzv_client *client);

/** Interrupt the thread that polls. Safe in a signal handler. */
void rdzv_client_wake(struct rdzv_client *client);
