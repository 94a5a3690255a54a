/* SPDX-License-Identifier: MIT */
/* What a join does when it disagrees with those that came before it. */
#pragma once

#include "daemon/commands/command.h"
#include "daemon/core/elastic.h"

/** Fail the call and the forming group with RDZV_ERR_CONFLICT. Takes over @p message. */
enum rdzv_status conflict_fail_group(struct call *call, struct group *group, struct blob *message);

/**
 * Fail the call with RDZV_ERR_CONFLICT. If it @p is_strict and the job has yet to start, nobody can
 * tell who is right, so the candidates fail too.
 * @param wish What the call asked for: "a fixed size of 4".
 */
enum rdzv_status conflict_with_elastic(struct call *call, struct elastic *elastic, const char *wish,
                                       bool is_strict);
