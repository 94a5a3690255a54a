/* SPDX-License-Identifier: MIT */
/* What all kinds of round share: arriving, ending, and saying who is missing. */
#include "daemon/core/round.h"

#include <inttypes.h>
#include <stdio.h>

#include "common/error.h"
#include "common/ranges.h"
#include "common/units.h"
#include "daemon/core/elastic.h"
#include "daemon/core/failure.h"
#include "daemon/core/job.h"
#include "daemon/core/waiter.h"

enum rdzv_status round_check_idle(const struct member *member, unsigned op)
{
    if (!member->waiter)
        return RDZV_OK;
    return rdzv_fail(
        RDZV_ERR_INVALID, "%s: rank %u of group \"%s\" is still in %s; one thread drives one rank",
        rdzv_op_name(op), member->rank, GROUP_NAME(member->group), ROUND_NAME(member->group));
}

void round_enter(struct member *member, struct waiter *waiter)
{
    struct group *group = member->group;

    member->waiter = waiter;
    waiter->member = member;
    waiter->client->round_ms = waiter->since_ms;
    if (group->arrived++ == 0)
        group->round_since_ms = waiter->since_ms;
}

void round_end(struct group *group, enum rdzv_status status, struct blob *body)
{
    group_sort_members(group);
    for (uint32_t i = 0; group->arrived > 0 && i < group->member_count; i++) {
        struct member *member = group->members[i];

        if (member->waiter)
            waiter_answer(member->waiter, status, body);
        blob_unref(member->value);
        member->value = NULL;
    }
    group->arrived = 0;
    blob_unref(group->round.label);
    group->round = (struct open_round){0};
}

bool round_needs(const struct member *member)
{
    return member->state == MEMBER_PRESENT && !member->waiter;
}

const char *round_describe(char out[ROUND_TEXT_MAX], const struct group *group)
{
    if (group->forming || group->failure != RDZV_OK)
        snprintf(out, ROUND_TEXT_MAX, "%s", group->forming ? "join" : "shrink");
    else
        snprintf(out, ROUND_TEXT_MAX, "%s #%" PRIu64, rdzv_op_name(group->round.op),
                 group->rounds_ended + 1);
    return out;
}

static void find_missing(const struct group *group, struct rdzv_ranges *missing)
{
    uint32_t next = 0;

    if (group->forming && group->any_rank) {
        missing->count = group->size - group->arrived;
        return;
    }
    group_sort_members(group);
    for (uint32_t i = 0; i < group->member_count; i++) {
        const struct member *member = group->members[i];

        rdzv_ranges_add_run(missing, next, member->rank + round_needs(member));
        next = member->rank + 1;
    }
    rdzv_ranges_add_run(missing, next, group->size);
}

static const char *describe_missing(char out[MISSING_TEXT_MAX], const struct group *group,
                                    struct rdzv_ranges *missing)
{
    /* Of a rank that never joined, nothing is known. */
    const struct member *first = group->forming ? NULL : group->members[missing->lowest];

    if (group->forming && group->any_rank) {
        snprintf(out, MISSING_TEXT_MAX, "missing %u of %u ranks, which have no numbers yet",
                 missing->count, group->size);
        return out;
    }

    int length = snprintf(out, MISSING_TEXT_MAX, "missing %s of %u", rdzv_ranges_finish(missing),
                          group->size);
    if (first)
        snprintf(out + length, (size_t)(MISSING_TEXT_MAX - length), " (%son %s, pid %u)",
                 missing->count > 1 ? "the first " : "", blob_text(first->host), first->pid);
    return out;
}

const char *round_describe_missing(char out[MISSING_TEXT_MAX], const struct group *group)
{
    struct rdzv_ranges missing = {0};

    find_missing(group, &missing);
    return describe_missing(out, group, &missing);
}

struct blob *round_explain_giving_up(const struct member *member, bool timed_out)
{
    const struct group *group = member->group;
    struct rdzv_ranges missing = {0};
    struct blame blame = {.member = member};
    char text[MISSING_TEXT_MAX];

    if (group_is_candidate(group))
        return failure_new(group, blame, "join of group \"%s\": %s %s after %s", GROUP_NAME(group),
                           MEMBER_NAME(member), timed_out ? "timed out" : "cancelled",
                           RDZV_DURATION(group->job->core->now_ms - member->waiter->since_ms));
    find_missing(group, &missing);
    if (timed_out)
        blame = (struct blame){.member = group->forming ? NULL : group->members[missing.lowest],
                               .ranks = &missing};
    return failure_new(group, blame, "%s of group \"%s\": %s%s after %s; %s", ROUND_NAME(group),
                       GROUP_NAME(group), timed_out ? "timed out" : "cancelled by ",
                       timed_out ? "" : MEMBER_NAME(member),
                       RDZV_DURATION(group->job->core->now_ms - member->waiter->since_ms),
                       describe_missing(text, group, &missing));
}
