/* SPDX-License-Identifier: MIT */
/* The rules of access. */
#include "daemon/core/access.h"

#include <stdio.h>

#include "common/error.h"
#include "common/text.h"

/* The scheduler trusts these names, so users may neither take nor remove them. */
#define SCHEDULER_PREFIX "slurm-"

static bool is_the_schedulers(struct rdzv_bytes name)
{
    return rdzv_starts_with(name, rdzv_str(SCHEDULER_PREFIX));
}

bool access_may_use(const struct identity *who, const struct job *job)
{
    switch (who->role) {
    case ROLE_ADMIN:
        return true;
    case ROLE_USER:
        return job && job->options.has_owner && job->options.owner == who->id;
    case ROLE_JOB:
        return job && job->instance == who->id;
    default:
        return false;
    }
}

static enum rdzv_status deny(struct core *core, const struct identity *who, const char *what,
                             struct rdzv_bytes job_name)
{
    char user[32];
    const char *peer = who->role == ROLE_JOB ? "this job token" : "this credential";

    if (who->role == ROLE_USER) {
        snprintf(user, sizeof(user), "user %u", (unsigned)who->id);
        peer = user;
    }
    if (job_name.size > 0)
        rdzv_set_errmsg("denied: %s may not %s \"%s\"; ask its owner or an admin", peer, what,
                        RDZV_ESCAPED(job_name));
    else
        rdzv_set_errmsg("denied: %s may not run %s; ask an admin", peer, what);
    core->counters.denials++;
    return RDZV_ERR_DENIED;
}

enum rdzv_status access_deny(struct core *core, const struct identity *who, const char *what,
                             struct rdzv_bytes job_name)
{
    enum rdzv_status status = deny(core, who, what, job_name);

    log_rationed(core->logger, core->now_ms, "%s", rdzv_errmsg());
    return status;
}

enum rdzv_status access_check_credential(struct core *core, const struct identity *who)
{
    if (who->role != ROLE_NOBODY && who->role != ROLE_ENDED_JOB)
        return RDZV_OK;
    core->counters.denials++;
    if (who->role == ROLE_ENDED_JOB)
        return rdzv_fail(RDZV_ERR_DENIED,
                         "denied: this token's job is gone: it was destroyed or reclaimed, or the "
                         "daemon came back empty; get a new token with `store-cli job create`");
    return rdzv_fail(RDZV_ERR_DENIED,
                     "denied: this daemon has a key, so its port takes only TLS, and this client "
                     "has no token; set RDZV_TOKEN (see `store-cli job env`) or RDZV_TOKEN_FILE");
}

enum rdzv_status access_check_entry(struct core *core, const struct identity *who,
                                    struct rdzv_bytes name, const struct job *job)
{
    if (!job && core->has_credentials && (who->role == ROLE_ADMIN || who->role == ROLE_USER))
        return rdzv_fail(RDZV_ERR_NOT_FOUND,
                         "there is no job \"%s\": make it with `store-cli job create`",
                         RDZV_ESCAPED(name));
    /* A refused hello ends the connection, which is logged with the peer's address. */
    return access_may_use(who, job) ? RDZV_OK : deny(core, who, "enter the job", name);
}

static bool may_run(const struct identity *who, const struct rdzv_request *request,
                    const struct job *job)
{
    bool is_user = who->role == ROLE_USER;
    /* For a user, a job that is not there is an ordinary mistake, and the handler says so. */
    bool may_use = access_may_use(who, job) || (is_user && !job);

    switch (request->op) {
    case RDZV_OP_STATUS:
    case RDZV_OP_JOB_LIST:
        return is_user;
    case RDZV_OP_JOB_CREATE:
        return is_user && may_use && (job || !is_the_schedulers(request->key));
    case RDZV_OP_JOB_DESTROY:
        return is_user && may_use && !is_the_schedulers(request->key);
    case RDZV_OP_JOB_ENV:
        return may_use || (who->role == ROLE_NODE && is_the_schedulers(request->key));
    default:
        return may_use;
    }
}

enum rdzv_status access_check_admin(struct core *core, const struct identity *who,
                                    const struct rdzv_request *request)
{
    if (who->role == ROLE_ADMIN || may_run(who, request, job_find(core, request->key)))
        return RDZV_OK;
    return access_deny(core, who, rdzv_op_name(request->op), request->key);
}
