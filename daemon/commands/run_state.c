/* SPDX-License-Identifier: MIT */
/*
 * The record holds the resulting state, and not the request. The rules also depend on connections
 * that have no session, which a replay does not have, so it could not repeat their decisions.
 */
#include "daemon/commands/run_state.h"

#include "common/error.h"
#include "daemon/commands/command.h"
#include "daemon/core/client.h"

/* The command's number is a kind and these flags. Journals store them. */
enum {
    KIND_MASK = 0xff,
    HAS_BEGUN = 1 << 8,
    IS_CLEARING = 1 << 9,
    IS_MEMBER = 1 << 10,
    IS_SUPERSEDED = 1 << 11,
};

struct run_state run_state_of(struct client *client, enum torch_run_kind kind,
                              struct rdzv_bytes prefix)
{
    const struct torch_member *member = torch_member_find(client, kind, prefix);
    const struct torch_run *run = member ? member->run : torch_run_find(client->job, kind, prefix);

    if (!run)
        return (struct run_state){0};
    return (struct run_state){
        .kind = kind,
        .prefix = prefix,
        .epoch = run->epoch,
        .ended_at = run->ended_at,
        .address = member ? member->address : 0,
        .flags = (run->is_clearing ? IS_CLEARING : 0) | (member ? IS_MEMBER : 0) |
                 (member && member->is_superseded ? IS_SUPERSEDED : 0),
    };
}

bool run_state_describe_change(const struct run_state *before, const struct run_state *after,
                               struct rdzv_wire_request *out)
{
    bool has_begun = after->epoch != before->epoch;

    if (!has_begun && after->ended_at == before->ended_at && after->address == before->address &&
        after->flags == before->flags)
        return false;
    *out = (struct rdzv_wire_request){
        .op = COMMAND_TORCH_RUN,
        .key = after->prefix,
        .number = after->kind | after->flags | (has_begun ? HAS_BEGUN : 0),
        .group = after->ended_at,
        .second_number = (int64_t)after->address,
    };
    return true;
}

static enum rdzv_status restore(struct client *client, const struct rdzv_wire_request *request)
{
    enum torch_run_kind kind = request->number & KIND_MASK;

    if (kind == TORCH_RUN_NONE || kind > TORCH_RUN_DUMP_SIGNAL)
        return rdzv_fail(RDZV_ERR_INVALID, "a PyTorch run is of the unknown kind %u", kind);

    struct torch_member *member = torch_member_find(client, kind, request->key);
    struct torch_run *run = torch_run_find(client->job, kind, request->key);
    if (!run && !(run = torch_run_new(client->job, kind, request->key)))
        return rdzv_fail_nomem("a run");
    if (request->number & HAS_BEGUN)
        torch_run_begin_next(run);
    if (!member && (request->number & IS_MEMBER) && !(member = torch_run_join(run, client)))
        return rdzv_fail_nomem("a run");
    if (member) {
        member->address = (uint64_t)request->second_number;
        torch_member_set_superseded(member, request->number & IS_SUPERSEDED);
    }
    run->ended_at = request->group;
    run->is_clearing = request->number & IS_CLEARING;
    return RDZV_OK;
}

/* Outside a replay the change has been made already. */
enum rdzv_status run_torch_run(struct call *call)
{
    return call->core->replaying ? restore(call->client, call->request) : call_reserve_record(call);
}
