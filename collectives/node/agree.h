/* SPDX-License-Identifier: MIT */
/*
 * Barriers that end in a decision. Every rank of the node reads the same descriptors, so all reach
 * the same one, and stay in step whatever it is.
 */
#pragma once

#include "collectives/core/call.h"

/**
 * Post the next descriptor, and fail if any rank did.
 * @param status This rank's own, with the detail in rdzv_errmsg().
 */
enum rdzv_status rdzv_vote(struct rdzv_comm *comm, enum rdzv_status status);

/** The same, and fail too if the ranks' signatures differ. */
enum rdzv_status rdzv_agree(struct rdzv_comm *comm, const struct rdzv_signature *signature,
                            enum rdzv_status status);

/**
 * The same, for a public call. On host memory the other nodes must agree too.
 * @param call NULL unless it moves data.
 */
enum rdzv_status rdzv_agree_everywhere(struct rdzv_comm *comm,
                                       const struct rdzv_signature *signature,
                                       const struct rdzv_coll *call, enum rdzv_status status);

/** Fail unless ranks @p a and @p b have the same signature. */
enum rdzv_status rdzv_compare_signatures(int a, const struct rdzv_signature *x, int b,
                                         const struct rdzv_signature *y);

/** Fail unless rank @p to expects what rank @p from sends it. */
enum rdzv_status rdzv_compare_sizes(int from, size_t sent, int to, size_t expected);

/** After a barrier for variable-size parts: check that each pair of peers gave one size. */
enum rdzv_status rdzv_check_part_sizes(const struct rdzv_comm *comm);
