/* SPDX-License-Identifier: MIT */
/* One request and its answer, as the thread that waits for it sees them. */
#pragma once

#include "client/client.h"

struct rdzv_call {
    struct rdzv_wire_request request; /* RDZV_OP_HELLO sends nothing, and waits for a connection. */
    int64_t timeout_ms;               /* As in the public functions. */
    bool single_pass;                 /* Give up once every address has refused. */
    const char *group_name;           /* For messages; may be NULL. */

    /* Listed as soon as its place arrives, since the very next reply may announce its failure. */
    struct rdzv_group *new_group;

    int64_t number;          /* The answer's. */
    struct rdzv_value *body; /* If not NULL, receives the answer's; absent after a failure. */

    bool done;
    bool failed_here; /* The message is ours, and does not say yet what was asked. */
    struct rdzv_failure failure;
    pthread_cond_t finished;
};

/** Send the request, and wait for the answer. */
enum rdzv_status rdzv_client_call(struct rdzv_client *client, struct rdzv_call *call);

/** Set up the lock and the lists, and start the client's thread. */
enum rdzv_status rdzv_client_start(struct rdzv_client *client);

/** Stop the thread, and say goodbye to the daemon. */
void rdzv_client_stop(struct rdzv_client *client);

/** Make the thread that polls look at the client again. Safe in a signal handler. */
void rdzv_client_wake(struct rdzv_client *client);
