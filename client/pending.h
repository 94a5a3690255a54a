/* SPDX-License-Identifier: MIT */
/* The list of requests that have no answer yet. Everything here needs the client's lock. */
#pragma once

#include "client/state.h"

/** One request and its answer, as the thread that waits for it sees them. */
struct rdzv_rpc {
    struct rdzv_wire_request request; /* RDZV_OP_HELLO sends nothing, and waits for a connection. */
    int64_t timeout_ms;               /* As in the public functions. */
    bool single_pass;                 /* Give up once every address has refused. */
    const char *group_name;           /* For messages; may be NULL. */

    /* Joins the client's list as the answer arrives, since the next reply may fail the group. */
    struct rdzv_group *new_group;

    int64_t number;          /* The answer's number. */
    struct rdzv_value *body; /* If not NULL, receives the body, which is absent after a failure. */

    bool done;
    bool failed_locally; /* The message is not the daemon's, and does not name the request yet. */
    struct rdzv_failure failure;
    pthread_cond_t finished;
};

/**
 * Queue an RPC's request, and take over its encoding in @p frame.
 * @return When rdzv_pending_expire() must run for it; 0 if the RPC has failed already.
 */
uint64_t rdzv_pending_add(struct rdzv_client *client, struct rdzv_rpc *rpc,
                          struct rdzv_buffer *frame);

/** Hand the oldest unsent request to the link, which must be idle. False if there is none. */
bool rdzv_pending_send_next(struct rdzv_client *client);

/** Complete the request that @p reply answers. The link must have just parsed that reply. */
void rdzv_pending_answer(struct rdzv_client *client, const struct rdzv_wire_reply *reply);

/** After a welcome, mark for resending the requests that the daemon does not hold. */
void rdzv_pending_resume(struct rdzv_client *client, struct rdzv_list held);

/** Cancel one caller's request, with little time for an answer. rdzv_pending_expire() must run. */
void rdzv_pending_interrupt(struct rdzv_client *client, const struct rdzv_rpc *rpc);

/** Act on deadlines and on cancellation. Returns when to do that next. */
uint64_t rdzv_pending_expire(struct rdzv_client *client);

/**
 * Fail the waiting callers with the session's error. RDZV_ERR_UNREACHABLE is temporary, so it fails
 * only the callers that asked for a single pass over the addresses.
 */
void rdzv_pending_give_up(struct rdzv_client *client, enum rdzv_status status);

/** Fail and forget every request: the daemon will never answer one. */
void rdzv_pending_drop_all(struct rdzv_client *client, const struct rdzv_failure *failure);

/** Read the failure in a reply, whatever bytes that holds. */
void rdzv_failure_from_reply(struct rdzv_failure *failure, const struct rdzv_wire_reply *reply);

/** Whether a request that its caller gave up on is still unanswered. */
bool rdzv_pending_has_abandoned(const struct rdzv_client *client);
