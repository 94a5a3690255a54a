/* SPDX-License-Identifier: MIT */
/* Authorisation: who may do what. The network layer does the authentication. */
#pragma once

#include "daemon/core/job.h"

/** Refuse a peer that has no credential, an outdated token, or a user ID that is not admitted. */
enum rdzv_status access_check_credential(struct core *core, const struct identity *who);

/** Whether the peer may enter, inspect, abort and reset the job. */
bool access_may_use(const struct identity *who, const struct job *job);

/**
 * The job whose child the peer means by @p name, which need not exist yet; or NULL. Only a peer
 * that could not create an independent job of that name means a child by it.
 */
struct job *access_implied_parent(struct core *core, const struct identity *who,
                                  struct rdzv_bytes name);

/** Check a hello that names a job. @p job is NULL if there is none of that name. */
enum rdzv_status access_check_entry(struct core *core, const struct identity *who,
                                    struct rdzv_bytes name, const struct job *job);

/** Check an admin request. */
enum rdzv_status access_check_admin(struct core *core, const struct identity *who,
                                    const struct rdzv_wire_request *request);

/** Log and count a refusal of @p what. Sets the error detail, and returns RDZV_ERR_DENIED. */
enum rdzv_status access_deny(struct core *core, const struct identity *who, const char *what,
                             struct rdzv_bytes job_name);
