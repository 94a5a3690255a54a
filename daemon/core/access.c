/* SPDX-License-Identifier: MIT */
/* Decides what each role may do, and words the refusals. */
#include "daemon/core/access.h"

#include <stdio.h>

#include "common/error.h"
#include "common/text.h"

/* The scheduler trusts jobs with these names, so users may neither create nor destroy them. */
#define SCHEDULER_PREFIX "slurm-"

static bool is_scheduler_job(struct rdzv_bytes name)
{
    return rdzv_starts_with(name, rdzv_str(SCHEDULER_PREFIX));
}

static bool holds_token_of(const struct identity *who, const struct job *job)
{
    return who->role == ROLE_JOB && job && job->instance == who->id;
}

bool access_may_use(const struct identity *who, const struct job *job)
{
    switch (who->role) {
    case ROLE_ADMIN:
        return true;
    case ROLE_USER:
        return job && job->options.has_owner && job->options.owner == who->id;
    case ROLE_JOB:
        return job && (holds_token_of(who, job) || holds_token_of(who, job->parent));
    default:
        return false;
    }
}

struct job *access_implied_parent(struct core *core, const struct identity *who,
                                  struct rdzv_bytes name)
{
    bool makes_only_children =
        who->role == ROLE_JOB || (who->role == ROLE_USER && is_scheduler_job(name));
    struct rdzv_bytes parent_name;
    uint64_t number;

    if (!makes_only_children || !job_split_child_name(name, &parent_name, &number))
        return NULL;

    struct job *parent = job_find(core, parent_name);
    const struct job *job = job_find(core, name);
    if (!parent || parent->parent || (job && job->parent != parent))
        return NULL;
    return access_may_use(who, parent) ? parent : NULL;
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
    if (job_name.size > 0 && who->role == ROLE_JOB &&
        !access_may_use(who, job_find(core, job_name)))
        rdzv_set_errmsg(
            "denied: %s may not %s \"%s\"; a token opens only the job that it names, "
            "after \"job:\", and that job's children: set RDZV_JOB to that, or use another token",
            peer, what, RDZV_ESCAPED(job_name));
    else if (job_name.size > 0)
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

    log_ratelimited(core->logger, core->now_ms, "%s", rdzv_errmsg());
    return status;
}

static void explain_other_user(const struct core *core, const struct identity *who)
{
    if (core->has_credentials)
        rdzv_set_errmsg("denied: this daemon has own-user-only, and does not admit user %u on its "
                        "Unix sockets; connect over TCP with a token",
                        (unsigned)who->id);
    else
        rdzv_set_errmsg(
            "denied: this daemon is another user's, and does not admit user %u; start "
            "your own with `rdzvd --listen unix:PATH`, and set RDZV_ENDPOINT=unix:PATH. "
            "A daemon for several users needs a key",
            (unsigned)who->id);
}

enum rdzv_status access_check_credential(struct core *core, const struct identity *who)
{
    switch (who->role) {
    case ROLE_NOBODY:
        rdzv_set_errmsg(
            "denied: this daemon has a key, so its port takes only TLS, and this client "
            "has no token; set RDZV_TOKEN (see `store-cli job env`) or RDZV_TOKEN_FILE");
        break;
    case ROLE_ENDED_JOB:
        rdzv_set_errmsg("denied: this token's job is gone: it was destroyed or reclaimed, or the "
                        "daemon came back empty; get a new token with `store-cli job create`");
        break;
    case ROLE_OTHER_USER:
        explain_other_user(core, who);
        break;
    case ROLE_UNKNOWN_USER:
        rdzv_set_errmsg("denied: the daemon's kernel cannot say which user this is. Under gVisor, "
                        "use a Unix socket (unix:PATH) in place of TCP. Elsewhere use a key, or if "
                        "you trust every user of this machine, give rdzvd --insecure and set "
                        "RDZV_INSECURE=1 for its clients, or for rdzv-run");
        break;
    case ROLE_HUNG_UP: /* Most likely a legitimate client that timed out, so it is not counted. */
        return rdzv_fail(RDZV_ERR_DENIED,
                         "it hung up before the kernel could say which user it is");
    default:
        return RDZV_OK;
    }
    core->counters.denials++;
    return RDZV_ERR_DENIED;
}

enum rdzv_status access_check_entry(struct core *core, const struct identity *who,
                                    struct rdzv_bytes name, const struct job *job)
{
    if (!job && core->has_credentials &&
        (who->role == ROLE_ADMIN || who->role == ROLE_USER ||
         access_implied_parent(core, who, name)))
        return rdzv_fail(RDZV_ERR_NOT_FOUND,
                         "there is no job \"%s\": make it with `store-cli job create`",
                         RDZV_ESCAPED(name));
    /* No log line here: a refused hello closes the connection, which logs the peer's address. */
    return access_may_use(who, job) ? RDZV_OK : deny(core, who, "enter the job", name);
}

static bool may_run(struct core *core, const struct identity *who,
                    const struct rdzv_wire_request *request)
{
    const struct job *job = job_find(core, request->key);
    bool is_user = who->role == ROLE_USER;
    bool means_child = access_implied_parent(core, who, request->key);
    /* Naming a missing job of one's own is an ordinary mistake, which the handler reports. */
    bool may_use = job ? access_may_use(who, job) : is_user || means_child;

    switch (request->op) {
    case RDZV_OP_STATUS:
    case RDZV_OP_JOB_LIST:
        return is_user;
    case RDZV_OP_JOB_LOG: /* A name may have had other owners, so the handler checks each event. */
        return is_user || who->role == ROLE_JOB;
    case RDZV_OP_JOB_CREATE: /* The handler refuses a token whose options ask for no child. */
        return may_use && (job || means_child || !is_scheduler_job(request->key));
    case RDZV_OP_JOB_DESTROY:
        if (job && job->parent)
            return access_may_use(who, job->parent);
        return means_child || (is_user && may_use && !is_scheduler_job(request->key));
    case RDZV_OP_JOB_ENV:
        return may_use || (who->role == ROLE_NODE && is_scheduler_job(request->key));
    default:
        return may_use;
    }
}

enum rdzv_status access_check_admin(struct core *core, const struct identity *who,
                                    const struct rdzv_wire_request *request)
{
    if (who->role == ROLE_ADMIN || may_run(core, who, request))
        return RDZV_OK;
    return access_deny(core, who, rdzv_op_name(request->op), request->key);
}
