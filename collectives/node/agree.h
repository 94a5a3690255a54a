/* SPDX-License-Identifier: MIT */
/*
 * Consensus within a node: barriers at which the ranks compare their statuses and arguments. All
 * read the same call descriptors, so all reach the same result, and stay in step after an error.
 */
#pragma once

#include "collectives/core/call.h"

/**
 * Run a node barrier, and fail on all ranks if any rank's @p status is a failure.
 * @param status This rank's result so far, with its message in rdzv_errmsg().
 */
enum rdzv_status rdzv_vote(struct rdzv_comm *comm, enum rdzv_status status);

/** Like rdzv_vote(), but also fail if the ranks' signatures differ. */
enum rdzv_status rdzv_agree(struct rdzv_comm *comm, const struct rdzv_signature *signature,
                            enum rdzv_status status);

/**
 * Like rdzv_agree(), for a public call. On host memory the other nodes must agree too.
 * @param call NULL unless the operation moves data.
 */
enum rdzv_status rdzv_agree_everywhere(struct rdzv_comm *comm,
                                       const struct rdzv_signature *signature,
                                       const struct rdzv_coll *call, enum rdzv_status status);

/** Fail unless ranks @p a and @p b have the same signature. */
enum rdzv_status rdzv_compare_signatures(int a, const struct rdzv_signature *x, int b,
                                         const struct rdzv_signature *y);

/** Fail unless rank @p to expects what rank @p from sends it. */
enum rdzv_status rdzv_compare_sizes(int from, size_t sent, int to, size_t expected);

/** After the first barrier of a variable-size call, check that each pair agrees on its size. */
enum rdzv_status rdzv_check_part_sizes(const struct rdzv_comm *comm);
