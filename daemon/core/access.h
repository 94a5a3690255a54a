/* SPDX-License-Identifier: MIT */
/* Who may do what. Proving who a peer is, is the network layer's job. */
#pragma once

#include "daemon/core/job.h"

/** Refuse a peer that has shown no credential, or one that is void, or is not a user of ours. */
enum rdzv_status access_check_credential(struct core *core, const struct identity *who);

/** Whether the peer may enter the job, and see, abort and reset it. */
bool access_may_use(const struct identity *who, const struct job *job);

/** Check a hello that names a job. @p job is NULL if there is none of that name. */
enum rdzv_status access_check_entry(struct core *core, const struct identity *who,
                                    struct rdzv_bytes name, const struct job *job);

/** Check an admin request. */
enum rdzv_status access_check_admin(struct core *core, const struct identity *who,
                                    const struct rdzv_wire_request *request);

/** Log and count a refusal of @p what, and return RDZV_ERR_DENIED with the same detail. */
enum rdzv_status access_deny(struct core *core, const struct identity *who, const char *what,
                             struct rdzv_bytes job_name);
