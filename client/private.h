/* SPDX-License-Identifier: MIT */
/*
 * What librdzv-coll and the Python extension need of librdzv beyond the public header. These
 * symbols are in the version node RDZV_PRIVATE_2, and may change in any release.
 */
#pragma once

#include <rdzv/rdzv.h>
#include <stdatomic.h>

#include "common/address.h"
#include "common/ranges.h"
#include "common/util.h"

/** A communicator's progress. Its thread stores and heartbeats load, and relaxed order suffices. */
struct rdzv_call_counter {
    _Atomic(const char *) call;     /* The name of the last call entered: a string constant. */
    _Atomic uint64_t entered_at_ms; /* On CLOCK_MONOTONIC or CLOCK_MONOTONIC_COARSE. */
    _Atomic uint64_t entered;       /* Calls are numbered from 1. */
    _Atomic uint64_t finished;

    _Atomic uint64_t message_events; /* How many requests have been posted, and how many ended. */
    _Atomic uint32_t message_direction; /* Of the message that it waits for. Stored last. */
    _Atomic uint32_t message_peer;
    _Atomic int32_t message_tag;
    _Atomic uint64_t message_since_ms;
};

/** Runs on any thread, with the client's lock held: it must not block, nor call librdzv. */
typedef void rdzv_failure_fn(void *context, const struct rdzv_failure *failure);

RDZV_API struct rdzv_client *rdzv_group_client(const struct rdzv_group *group);

/** Lives as long as the group. */
RDZV_API struct rdzv_call_counter *rdzv_group_call_counter(struct rdzv_group *group);

/**
 * Call @p callback once when the group fails; at once, if it already has. An unreachable daemon is
 * no failure. After a call with NULL returns, the old callback is not running and never will.
 */
RDZV_API void rdzv_group_on_failure(struct rdzv_group *group, rdzv_failure_fn *callback,
                                    void *context);

/** Name @p ranks in the thread's error, which the daemon has not seen. Returns @p status. */
RDZV_API enum rdzv_status rdzv_group_blame(const struct rdzv_group *group, enum rdzv_status status,
                                           const struct rdzv_ranges *ranks);

/** rdzv_group_split(), with a word that tells people what the new group is for: "comm". */
RDZV_API enum rdzv_status rdzv_group_split_as(struct rdzv_group *group, const char *label,
                                              int color, int key, int64_t timeout_ms,
                                              struct rdzv_group **out);

/** rdzv_group_leave(), with a timeout. */
RDZV_API enum rdzv_status rdzv_group_leave_within(struct rdzv_group *group, int64_t timeout_ms);

/*
 * The next two are for cleaning up after a failure, when the caller's deadline may have passed.
 * Together they wait for under half a second, and the request still goes out when it can.
 */

/**
 * rdzv_group_abort().
 * @param status RDZV_ERR_NETWORK fails the group with that status, and any other as aborted.
 */
RDZV_API void rdzv_group_fail(struct rdzv_group *group, enum rdzv_status status,
                              const char *reason);

/** rdzv_group_leave(). */
RDZV_API void rdzv_group_abandon(struct rdzv_group *group);

/**
 * rdzv_group_abandon(), but the other ranks see this one lost, for @p reason. If the group has
 * failed already, it only leaves. Groups and communicators that were made from it are not affected.
 */
RDZV_API void rdzv_group_resign(struct rdzv_group *group, const char *reason);

/**
 * Take this rank's turn in the next round, of any kind but a shrink, and fail that round for all
 * ranks with RDZV_ERR_INVALID. The group stays usable. This waits for the daemon, but for no rank.
 * @return RDZV_OK if the turn was taken, even in a round that had failed already.
 */
RDZV_API enum rdzv_status rdzv_group_refuse(struct rdzv_group *group, const char *reason);

/**
 * Ask the daemon about another rank, which makes that rank send a heartbeat. The wait is as brief
 * as that of rdzv_group_abandon().
 * @param heard_ms_ago Receives the time since the daemon heard from the rank, or a negative number
 *     if the rank is not connected.
 */
RDZV_API enum rdzv_status rdzv_group_probe(struct rdzv_group *group, int rank,
                                           int64_t *heard_ms_ago, bool *has_left);

/** The endpoint, with its port, and the job's name. Both live as long as the client. */
RDZV_API const char *rdzv_client_endpoint(const struct rdzv_client *client);
RDZV_API const char *rdzv_client_job(const struct rdzv_client *client);

/** How often the client sends heartbeats, which is also how it keeps a firewall's state alive. */
RDZV_API uint64_t rdzv_client_heartbeat_ms(struct rdzv_client *client);

/**
 * The run clock, for deadlines, in milliseconds. It stands still while the process is stopped, so
 * that a suspended job does not time out when it resumes. Any thread may call.
 */
RDZV_API uint64_t rdzv_client_now(struct rdzv_client *client);

/** Turn a public timeout into milliseconds, or RDZV_NEVER. */
RDZV_API uint64_t rdzv_client_timeout(const struct rdzv_client *client, int64_t timeout_ms);

/** Send the call counters to the daemon now, without waiting for it. */
RDZV_API void rdzv_client_report_progress(struct rdzv_client *client);

/** This end of the latest connection to the daemon. Its family is AF_UNSPEC if it is not known. */
RDZV_API void rdzv_client_source(struct rdzv_client *client, struct rdzv_sockaddr *out);

RDZV_API bool rdzv_client_is_cancelled(const struct rdzv_client *client);

/* No wait sleeps for longer than this between calls of rdzv_thread_is_interrupted(). */
enum {
    RDZV_INTERRUPT_PERIOD_MS = 20
};

bool rdzv_thread_has_interrupt(void);

/**
 * Run the thread's interrupt check, if it has one, and keep the thread's last error. The check may
 * call rdzv, so hold no lock of a client or of the process.
 */
RDZV_API bool rdzv_thread_is_interrupted(void);

RDZV_API void rdzv_client_log(const struct rdzv_client *client, enum rdzv_log_level level,
                              const char *format, ...) PRINTF_LIKE(3);
