/* SPDX-License-Identifier: MIT */
/*
 * Fails joins that disagree. A join that takes others with it is answered through a waiter, whose
 * reply is saved, so that a client that resumes does not send the join again.
 */
#include "daemon/commands/conflict.h"

#include "common/error.h"
#include "daemon/core/elastic_decision.h"
#include "daemon/core/failure.h"
#include "daemon/core/group_failure.h"
#include "daemon/core/job.h"
#include "daemon/core/waiter.h"

enum {
    TERMS_TEXT_MAX = 320
};

static enum rdzv_status answer(struct call *call, struct blob *message)
{
    struct waiter *waiter = call_defer(call);

    if (!waiter)
        return rdzv_fail_nomem("a rank in the daemon");
    waiter_answer(waiter, RDZV_ERR_CONFLICT, message);
    return RDZV_OK;
}

enum rdzv_status conflict_fail_group(struct call *call, struct group *group, struct blob *message)
{
    enum rdzv_status status = answer(call, message);

    if (status == RDZV_OK)
        group_fail(group, RDZV_ERR_CONFLICT, blob_ref(message));
    blob_unref(message);
    return status;
}

static const struct member *find_witness(const struct elastic *elastic)
{
    const struct group *group = elastic->running;
    uint32_t rank = 0;

    if (!group)
        return TAILQ_FIRST(&elastic->candidates)->members[0];
    while (group->members[rank]->state != MEMBER_PRESENT)
        rank++;
    return group->members[rank];
}

enum rdzv_status conflict_with_elastic(struct call *call, struct elastic *elastic, const char *wish,
                                       bool is_strict)
{
    const struct member *other = find_witness(elastic);
    char terms[TERMS_TEXT_MAX];
    struct blob *message = failure_new(
        other->group, (struct blame){.member = other},
        "join of group \"%s\": pid %u on %s asked for %s, but pid %u on %s for %u to %u members "
        "with \"%s\"; give all the same",
        GROUP_NAME(other->group), call->client->pid, blob_text(call->client->host), wish,
        other->pid, blob_text(other->host), elastic->min, elastic->max,
        rdzv_escape(terms, sizeof(terms), blob_bytes(elastic->terms)));

    if (!is_strict || elastic->running || elastic->returned_count > 0)
        return failure_refuse(RDZV_ERR_CONFLICT, message);

    enum rdzv_status status = answer(call, message);
    if (status == RDZV_OK)
        elastic_fail(elastic, RDZV_ERR_CONFLICT, message);
    blob_unref(message);
    return status;
}
