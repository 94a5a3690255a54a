/* SPDX-License-Identifier: MIT */
/*
 * The joins with which launchers find each other. Not installed; RDZV_PRIVATE_2 has the
 * elastic ones, for Python. The rules of an elastic group are in docs/protocol.md.
 */
#pragma once

#include "common/wire.h"

/** The join would have to wait as a spare. A join gives this status for no other reason. */
#define RDZV_ERR_GROUP_FULL RDZV_ERR_TOO_LONG

/** The durations of the first join count, and RDZV_NEVER is one. */
struct rdzv_elastic_options {
    const char *name, *attempt; /* Used as given. A NULL attempt is an empty one. */
    const char *terms;          /* What else all must agree on; up to RDZV_TERMS_MAX bytes. */
    int min, max;
    uint64_t last_call_ms; /* How long min members wait for more. */
    uint64_t timeout_ms;   /* How long fewer than min wait. */
    bool may_be_spare;
};

/**
 * Wait for a place in the next generation of an elastic group. A spare may wait for ever, so only
 * rdzv_client_cancel() or rdzv_client_limit_outage() ends the wait for a daemon that is absent.
 *
 * The group fails with RDZV_ERR_CANCELLED when it should form again, because a newcomer has come or
 * a member has joined again. Members may shrink it first, and must then join again, or leave.
 *
 * @param previous NULL, or the caller's group: if it was shrunk, the latest. It is left and freed,
 *     whatever the result, and its member keeps its place in the order.
 * @param out      Receives the group; or NULL, after a failure or if the job has ended.
 * @param result   If the job has ended, receives what rdzv_group_end_elastic() was given. Release
 *     it with rdzv_value_free(). May be NULL.
 * @return RDZV_ERR_GROUP_FULL without may_be_spare; RDZV_ERR_TIMEOUT if too few came;
 *     RDZV_ERR_CONFLICT if min, max or the terms differ; RDZV_ERR_PEER_LOST or RDZV_ERR_EXPIRED if
 *     the daemon gave up on this client while it waited.
 */
RDZV_API enum rdzv_status rdzv_group_join_elastic(struct rdzv_client *client,
                                                  const struct rdzv_elastic_options *options,
                                                  struct rdzv_group *previous,
                                                  struct rdzv_group **out,
                                                  struct rdzv_value *result);

/**
 * Say that the job has ended. Whoever waits, and any member that joins again, gets
 * @p result, of up to RDZV_RESULT_MAX bytes. Any member may call, in a failed group too, and the
 * first counts. It does nothing in a group that is not an elastic group's running generation.
 */
RDZV_API enum rdzv_status rdzv_group_end_elastic(struct rdzv_group *group,
                                                 struct rdzv_bytes result);

/**
 * Like rdzv_group_join(), but a disagreement on the size, on RDZV_ANY_RANK or on being elastic also
 * fails those that wait, with RDZV_ERR_CONFLICT.
 */
enum rdzv_status rdzv_group_join_strictly(struct rdzv_client *client,
                                          const struct rdzv_group_options *options,
                                          struct rdzv_group **out);
