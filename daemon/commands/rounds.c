/* SPDX-License-Identifier: MIT */
/*
 * The commands for barrier, broadcast, the gathers, split and shrink. A rank enters a round only
 * after its previous one has ended, so only the group's newest round can be open. If a rank enters
 * an older round, that round has failed without it, and the rank gets the stored failure.
 */
#include <inttypes.h>
#include <stdio.h>

#include "common/error.h"
#include "daemon/commands/command.h"
#include "daemon/core/failure.h"
#include "daemon/core/group_failure.h"
#include "daemon/core/job.h"
#include "daemon/core/round.h"
#include "daemon/core/split.h"
#include "daemon/core/waiter.h"

/* The member enters a round that has failed. @p waiter is NULL if it expects no result. */
static void arrive_late(struct member *member, struct waiter *waiter)
{
    struct failed_round *failed;

    TAILQ_FOREACH (failed, &member->group->failed_rounds, in_group) {
        if (failed->number == member->rounds_entered)
            break;
    }
    if (waiter)
        waiter_answer(waiter, failed ? failed->status : RDZV_ERR_NOMEM,
                      failed ? failed->message : NULL);
    if (failed && --failed->latecomers == 0)
        group_forget_failed_round(member->group, failed);
}

static struct blob *gather(const struct group *group, bool with_lengths)
{
    struct blob *all =
        blob_new(group->job->account,
                 group->round.value_bytes + (with_lengths ? 4 * (size_t)group->size : 0));

    for (uint32_t rank = 0; all && rank < group->size; rank++) {
        struct rdzv_bytes value = blob_bytes(group->members[rank]->value);
        uint8_t length[4];

        rdzv_store_u32(length, (uint32_t)value.size);
        blob_append(all, length, with_lengths ? sizeof(length) : 0);
        blob_append(all, value.data, value.size);
    }
    return all;
}

/* Builds the one reply that all ranks share. A split answers its ranks itself. */
static enum rdzv_status make_result(struct group *group, uint64_t max_message, struct blob **out)
{
    const struct open_round *round = &group->round;
    bool with_lengths = round->op != RDZV_OP_ALL_GATHER;

    if (round->op == RDZV_OP_BARRIER)
        return RDZV_OK;
    if (round->op == RDZV_OP_SPLIT)
        return split_complete(group);
    if (round->op == RDZV_OP_BROADCAST || round->op == RDZV_OP_BROADCASTV) {
        *out = blob_ref(group->members[round->root]->value);
        return RDZV_OK;
    }

    enum rdzv_status status =
        check_limit("the size of the answer",
                    RDZV_REPLY_HEADER_SIZE + round->value_bytes + UINT64_C(4) * group->size,
                    "max-message", max_message);
    if (status != RDZV_OK)
        return status;
    *out = gather(group, with_lengths);
    return *out ? RDZV_OK : rdzv_fail_nomem("the answer in the daemon");
}

static void complete(struct group *group, uint64_t max_message)
{
    struct blob *result = NULL;
    enum rdzv_status status = make_result(group, max_message, &result);

    if (status != RDZV_OK) {
        round_fail(group, status,
                   failure_new(group, (struct blame){0}, "%s of group \"%s\": %s",
                               ROUND_NAME(group), GROUP_NAME(group), rdzv_errmsg()));
        return;
    }
    group->rounds_ended++;
    failure_note_round(group);

    bool is_for_root = group->round.op == RDZV_OP_GATHERV;
    if (is_for_root)
        waiter_answer(group->members[group->round.root]->waiter, RDZV_OK, result);
    round_end(group, RDZV_OK, is_for_root ? NULL : result);
    blob_unref(result);
}

static bool has_root(unsigned op)
{
    return op == RDZV_OP_BROADCAST || op == RDZV_OP_BROADCASTV || op == RDZV_OP_GATHERV;
}

/* What the ranks of a round must agree on. */
static struct open_round args_of(const struct member *member,
                                 const struct rdzv_wire_request *request)
{
    struct open_round args = {.op = request->op, .first_rank = member->rank};

    if (has_root(request->op))
        args.root = request->number;
    if (request->op == RDZV_OP_BROADCAST)
        args.size = (uint64_t)request->second_number;
    else if (request->op == RDZV_OP_ALL_GATHER)
        args.size = request->value.size;
    return args;
}

enum {
    ARGS_TEXT_MAX = 96
};

static const char *describe_args(char out[ARGS_TEXT_MAX], const struct open_round *args)
{
    const char *name = rdzv_op_name(args->op);

    if (args->op == RDZV_OP_BROADCAST)
        snprintf(out, ARGS_TEXT_MAX, "%s of %" PRIu64 " bytes from root %" PRId64, name, args->size,
                 args->root);
    else if (args->op == RDZV_OP_ALL_GATHER)
        snprintf(out, ARGS_TEXT_MAX, "%s of %" PRIu64 " bytes", name, args->size);
    else if (has_root(args->op))
        snprintf(out, ARGS_TEXT_MAX, "%s %s root %" PRId64, name,
                 args->op == RDZV_OP_GATHERV ? "to" : "from", args->root);
    else
        snprintf(out, ARGS_TEXT_MAX, "%s", name);
    return out;
}

static void fail_for_disagreement(struct group *group, const struct open_round *args)
{
    char first[ARGS_TEXT_MAX];
    char second[ARGS_TEXT_MAX];
    struct rdzv_ranges both = {0};

    rdzv_ranges_add(&both, MIN(group->round.first_rank, args->first_rank));
    rdzv_ranges_add(&both, MAX(group->round.first_rank, args->first_rank));
    round_fail(
        group, RDZV_ERR_CONFLICT,
        failure_new(group, (struct blame){.member = group->members[both.lowest], .ranks = &both},
                    "round #%" PRIu64 " of group \"%s\": %s asked for %s, but %s for %s",
                    group->rounds_ended + 1, GROUP_NAME(group),
                    MEMBER_NAME(group->members[group->round.first_rank]),
                    describe_args(first, &group->round),
                    MEMBER_NAME(group->members[args->first_rank]), describe_args(second, args)));
}

/* Takes over @p value, which is a split's label or else the rank's data. */
static void arrive(struct member *member, struct waiter *waiter, const struct call *call,
                   struct blob *value)
{
    const struct rdzv_wire_request *request = call->request;
    struct group *group = member->group;
    struct open_round *round = &group->round;
    struct open_round args = args_of(member, request);

    if (group->arrived == 0) {
        *round = args;
        round->label = request->op == RDZV_OP_SPLIT ? blob_ref(value) : NULL;
    }
    round_enter(member, waiter);
    member->value = value;
    member->color = request->number;
    member->key = request->second_number;
    round->value_bytes += request->value.size;

    if (group->earliest_leaver)
        round_fail_for_leaver(group, group->earliest_leaver);
    else if (args.op != round->op || args.root != round->root || args.size != round->size)
        fail_for_disagreement(group, &args);
    else if (group->arrived == group->size)
        complete(group, call->replay_input);
}

static enum rdzv_status check_broadcast(const struct call *call, const struct member *member)
{
    const struct rdzv_wire_request *request = call->request;
    uint64_t size = (uint64_t)request->second_number;

    if (request->value.size != (request->number == member->rank ? size : 0))
        return rdzv_fail(RDZV_ERR_INVALID,
                         "broadcast of %" PRIu64 " bytes: rank %u sent %zu, but the root must send "
                         "all and the others none",
                         size, member->rank, request->value.size);
    /* Every rank checks this limit: if only the root were refused, the others would wait for it. */
    return check_limit("a value's size", size, "max-value", call->core->settings->max_value);
}

static enum rdzv_status check_arguments(const struct call *call, const struct member *member)
{
    const struct rdzv_wire_request *request = call->request;

    if (has_root(request->op) && (request->number < 0 || request->number >= member->group->size))
        return rdzv_fail(RDZV_ERR_INVALID, "%s: group \"%s\" of size %u has no root %" PRId64,
                         rdzv_op_name(request->op), GROUP_NAME(member->group), member->group->size,
                         request->number);
    if (request->op == RDZV_OP_SPLIT && request->number < RDZV_NO_COLOR)
        return rdzv_fail(RDZV_ERR_INVALID,
                         "split: the colour %" PRId64 " is negative, and not RDZV_NO_COLOR",
                         request->number);
    if (request->op == RDZV_OP_BROADCASTV && request->number != member->rank &&
        request->value.size > 0)
        return rdzv_fail(RDZV_ERR_INVALID,
                         "broadcastv: rank %u sent %zu bytes, but only the root may send any",
                         member->rank, request->value.size);
    return request->op == RDZV_OP_BROADCAST ? check_broadcast(call, member) : RDZV_OK;
}

enum rdzv_status run_round(struct call *call)
{
    const struct rdzv_wire_request *request = call->request;
    struct rdzv_bytes part = request->op == RDZV_OP_SPLIT ? request->key : request->value;
    struct member *member = call->member;
    enum rdzv_status status = group_check_health(member->group);

    if (status == RDZV_OK)
        status = round_check_idle(member, request->op);
    if (status == RDZV_OK)
        status = check_arguments(call, member);
    if (status != RDZV_OK)
        return status;

    struct blob *value = part.size > 0 ? blob_copy(call->job->account, part) : NULL;
    struct waiter *waiter = value || part.size == 0 ? call_defer(call) : NULL;
    if (!waiter) {
        blob_unref(value);
        return rdzv_fail_nomem("a round in the daemon");
    }
    /* This limit decides how the round ends, so a replay must use the same one. */
    if (!call->core->replaying)
        call->replay_input = call->core->settings->max_message;
    if (++member->rounds_entered <= member->group->rounds_ended) {
        arrive_late(member, waiter);
        blob_unref(value);
    } else {
        arrive(member, waiter, call, value);
    }
    return RDZV_OK;
}

static void fail_for_refusal(struct member *member, struct rdzv_bytes given)
{
    struct group *group = member->group;
    char reason[RDZV_REASON_MAX];

    rdzv_escape(reason, sizeof(reason), given);
    round_fail(group, RDZV_ERR_INVALID,
               failure_new(group, (struct blame){.member = member, .reason = reason},
                           "round #%" PRIu64 " of group \"%s\" was refused by %s: %s",
                           group->rounds_ended + 1, GROUP_NAME(group), MEMBER_NAME(member),
                           reason));
}

/* The rank fails its next round, unless that has failed already, and is then late for it. */
enum rdzv_status run_refuse(struct call *call)
{
    struct member *member = call->member;
    enum rdzv_status status = group_check_health(member->group);

    if (status == RDZV_OK)
        status = round_check_idle(member, RDZV_OP_REFUSE);
    if (status != RDZV_OK)
        return status;
    if (++member->rounds_entered > member->group->rounds_ended)
        fail_for_refusal(member, call->request->value);
    arrive_late(member, NULL);
    return RDZV_OK;
}

enum rdzv_status run_shrink(struct call *call)
{
    struct member *member = call->member;
    struct group *group = member->group;
    const struct blame blame = {.member = member};

    if (member->state == MEMBER_LOST)
        return failure_refuse(
            RDZV_ERR_PEER_LOST,
            failure_new(group, blame,
                        "shrink of group \"%s\": this rank, %u, was itself declared lost",
                        GROUP_NAME(group), member->rank));

    enum rdzv_status status = round_check_idle(member, RDZV_OP_SHRINK);
    if (status != RDZV_OK)
        return status;

    struct waiter *waiter = call_defer(call);
    if (!waiter)
        return rdzv_fail_nomem("a shrink in the daemon");
    if (group->failure == RDZV_OK)
        group_fail(group, RDZV_ERR_ABORTED,
                   failure_new(group, blame,
                               "%s began to shrink group \"%s\": shrink it too, or leave it",
                               MEMBER_NAME(member), GROUP_NAME(group)));
    member->color = member->key = 0;
    round_enter(member, waiter);
    shrink_complete_if_ready(group);
    return RDZV_OK;
}

enum rdzv_status run_old_ranks(struct call *call)
{
    const struct group *group = call->member->group;

    if (!group->old_ranks)
        return rdzv_fail(RDZV_ERR_UNSUPPORTED,
                         "group \"%s\" has no old ranks: it was joined, or release 0.1.0 made it",
                         GROUP_NAME(group));
    call->reply.body = blob_ref(group->old_ranks);
    return RDZV_OK;
}
