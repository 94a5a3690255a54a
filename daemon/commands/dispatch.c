/* SPDX-License-Identifier: MIT */
/* The command table, as in Redis: each command's traits select the checks around its handler. */
#include "daemon/commands/dispatch.h"

#include <inttypes.h>
#include <stdlib.h>

#include "common/error.h"
#include "common/torch_wire.h"
#include "daemon/core/access.h"
#include "daemon/core/client.h"
#include "daemon/core/failure.h"
#include "daemon/core/group_failure.h"
#include "daemon/core/job.h"
#include "daemon/core/waiter.h"

/* The traits that a command can have. */
enum trait {
    NO_REPLY = 1 << 0,     /* Has no reply, and may free its client. */
    ADMIN = 1 << 1,        /* Only for admin clients, which have no job. */
    WRITES = 1 << 2,       /* Changes the state, so it is journalled and its reply is saved. */
    NEEDS_MEMORY = 1 << 3, /* Is checked against the memory quota. Key waits check it themselves. */
    KEY_LIST = 1 << 4,     /* Its items are keys. */
    PAIR_LIST = 1 << 5,    /* Its items are alternating keys and values. */
    /* Is exempt from the memory quota, unless the client has 64 unacknowledged replies. */
    QUOTA_IF_UNACKED = 1 << 6,
    FREES_SPACE = 1 << 7,      /* Removes something, so a nearly full journal still accepts it. */
    NO_RESERVE = 1 << 8,       /* Ends a membership or a job's data, even if the journal is full. */
    NAMES_MEMBER = 1 << 9,     /* Names a member by its handle, which becomes call->member. */
    MAY_NAME_MEMBER = 1 << 10, /* May name a member, and then fails with its group. */
    NAMES_JOB = 1 << 11,       /* Its key names a job, which becomes call->named_job. */
    SHORT_REASON = 1 << 12, /* Its value is a reason, with a fixed limit in place of max-value. */
};

struct command {
    command_fn *run;
    unsigned traits;
};

static const struct command commands[COMMAND_END] = {
    [RDZV_OP_HEARTBEAT] = {run_heartbeat, NO_REPLY},
    [RDZV_OP_CANCEL] = {run_give_up, NO_REPLY},
    [RDZV_OP_BYE] = {run_bye, NO_REPLY | WRITES},
    [RDZV_OP_REPORT] = {run_report, NO_REPLY},

    [RDZV_OP_SET] = {run_set, WRITES | NEEDS_MEMORY},
    [RDZV_OP_GET] = {run_get, 0},
    [RDZV_OP_GET_WAIT] = {run_get_wait, MAY_NAME_MEMBER},
    [RDZV_OP_ADD] = {run_add, WRITES | NEEDS_MEMORY},
    [RDZV_OP_WAIT] = {run_wait, KEY_LIST | MAY_NAME_MEMBER},
    [RDZV_OP_CHECK] = {run_check, KEY_LIST},
    [RDZV_OP_DELETE] = {run_delete, WRITES | FREES_SPACE},
    [RDZV_OP_APPEND] = {run_append, WRITES | NEEDS_MEMORY},
    [RDZV_OP_COMPARE_SET] = {run_compare_set, WRITES | NEEDS_MEMORY},
    [RDZV_OP_MULTI_GET] = {run_multi_get, KEY_LIST},
    [RDZV_OP_MULTI_SET] = {run_multi_set, WRITES | NEEDS_MEMORY | PAIR_LIST},
    [RDZV_OP_LIST_KEYS] = {run_list_keys, 0},
    [RDZV_OP_PUSH] = {run_push, WRITES | NEEDS_MEMORY},
    [RDZV_OP_POP] = {run_pop, WRITES | FREES_SPACE},
    [RDZV_OP_POP_WAIT] = {run_pop_wait, WRITES | FREES_SPACE | MAY_NAME_MEMBER},
    [RDZV_OP_QUEUE_LENGTH] = {run_queue_length, 0},

    [RDZV_OP_JOIN] = {run_join, NEEDS_MEMORY},
    [RDZV_OP_LEAVE] = {run_leave, WRITES | NO_RESERVE | NAMES_MEMBER},
    [RDZV_OP_RESIGN] = {run_resign, WRITES | NO_RESERVE | NAMES_MEMBER | SHORT_REASON},
    [RDZV_OP_BARRIER] = {run_round, NEEDS_MEMORY | NAMES_MEMBER},
    [RDZV_OP_BROADCAST] = {run_round, NEEDS_MEMORY | NAMES_MEMBER},
    [RDZV_OP_BROADCASTV] = {run_round, NEEDS_MEMORY | NAMES_MEMBER},
    [RDZV_OP_ALL_GATHER] = {run_round, NEEDS_MEMORY | NAMES_MEMBER},
    [RDZV_OP_ALL_GATHERV] = {run_round, NEEDS_MEMORY | NAMES_MEMBER},
    [RDZV_OP_GATHERV] = {run_round, NEEDS_MEMORY | NAMES_MEMBER},
    [RDZV_OP_SPLIT] = {run_round, NEEDS_MEMORY | NAMES_MEMBER},
    [RDZV_OP_REFUSE] = {run_refuse, WRITES | NEEDS_MEMORY | NAMES_MEMBER | SHORT_REASON},
    [RDZV_OP_SHRINK] = {run_shrink, NEEDS_MEMORY | NAMES_MEMBER},
    [RDZV_OP_OLD_RANKS] = {run_old_ranks, NAMES_MEMBER},
    [RDZV_OP_GROUP_ABORT] = {run_group_abort, WRITES | QUOTA_IF_UNACKED | NAMES_MEMBER},
    [RDZV_OP_PROBE_RANK] = {run_probe_rank, NAMES_MEMBER},
    [RDZV_OP_JOIN_ELASTIC] = {run_join_elastic, NEEDS_MEMORY},
    [RDZV_OP_END_ELASTIC] = {run_end_elastic, WRITES | QUOTA_IF_UNACKED | NAMES_MEMBER},

    [RDZV_OP_LAUNCH] = {run_launch, NEEDS_MEMORY},

    [RDZV_OP_STATUS] = {run_status, ADMIN},
    [RDZV_OP_JOB_LIST] = {run_job_list, ADMIN},
    [RDZV_OP_JOB_CREATE] = {run_job_create, ADMIN | WRITES | QUOTA_IF_UNACKED},
    [RDZV_OP_JOB_ENV] = {run_job_env, ADMIN | NAMES_JOB},
    [RDZV_OP_JOB_SHOW] = {run_job_show, ADMIN | NAMES_JOB},
    [RDZV_OP_JOB_PROBE] = {run_job_probe, ADMIN | NAMES_JOB},
    [RDZV_OP_JOB_REPORTS] = {run_job_reports, ADMIN | NAMES_JOB},
    [RDZV_OP_JOB_ABORT] = {run_job_abort, ADMIN | WRITES | QUOTA_IF_UNACKED | NAMES_JOB},
    [RDZV_OP_JOB_RESET] = {run_job_reset,
                           ADMIN | WRITES | QUOTA_IF_UNACKED | NO_RESERVE | NAMES_JOB},
    [RDZV_OP_JOB_DESTROY] = {run_job_destroy, ADMIN | WRITES | NO_RESERVE | NAMES_JOB},
    [RDZV_OP_JOB_OUTCOME] = {run_job_outcome, ADMIN | WRITES | QUOTA_IF_UNACKED | NAMES_JOB},
    [RDZV_OP_JOB_LOG] = {run_job_log, ADMIN},

    [COMMAND_DETACH] = {run_detach, NO_REPLY},
    [COMMAND_TIME_OUT] = {run_give_up, NO_REPLY},
    [COMMAND_LOSE_MEMBER] = {run_lose_member, NO_REPLY | WRITES},
    [COMMAND_EXPIRE_CLIENT] = {run_expire_client, NO_REPLY | WRITES},
    [COMMAND_EXPIRE_JOB] = {run_expire_job, NO_REPLY | WRITES | NAMES_JOB},
    [COMMAND_TORCH_BARRIER] = {run_torch_barrier, WRITES | NEEDS_MEMORY},
    [COMMAND_ABORT_WAITS] = {run_abort_waits, NO_REPLY | WRITES},
    [COMMAND_TORCH_RUN] = {run_torch_run, NO_REPLY | WRITES},
    [COMMAND_DECIDE_ELASTIC] = {run_decide_elastic, NO_REPLY | WRITES},
    [COMMAND_NOTE_HANG] = {run_note_hang, NO_REPLY | WRITES | NAMES_JOB},
    [COMMAND_SET_CLOCK] = {run_set_clock, NO_REPLY | WRITES},
};

static const struct command *command_of(const struct rdzv_wire_request *request)
{
    static const struct command counted_barrier = {run_counted_barrier, 0};

    return request->flags & RDZV_FLAG_COUNTED ? &counted_barrier : &commands[request->op];
}

/* Roughly the size of the structs around one stored item. */
enum {
    OVERHEAD_PER_ITEM = 64
};

static enum rdzv_status check_sizes(const struct core_settings *settings, size_t key, size_t value)
{
    if (key > settings->max_key)
        return check_limit("a key's size", key, "max-key", settings->max_key);
    return check_limit("a value's size", value, "max-value", settings->max_value);
}

static enum rdzv_status check_reason(const struct rdzv_wire_request *request)
{
    if (request->value.size <= RDZV_REASON_MAX)
        return RDZV_OK;
    return rdzv_fail(RDZV_ERR_INVALID, "%s: the reason has %zu bytes; send at most %d",
                     rdzv_op_name(request->op), request->value.size, RDZV_REASON_MAX);
}

static enum rdzv_status check_items(const struct core_settings *settings,
                                    const struct rdzv_list *items, bool pairs)
{
    struct rdzv_bytes rest = items->encoded;
    struct rdzv_bytes key;
    struct rdzv_bytes value = {0};
    enum rdzv_status status = check_limit("the number of keys", items->count / (pairs ? 2 : 1),
                                          "max-request-keys", settings->max_request_keys);

    while (status == RDZV_OK && rdzv_item_next(&rest, &key)) {
        if (pairs && !rdzv_item_next(&rest, &value))
            return rdzv_fail(RDZV_ERR_INVALID, "multi-set: the key \"%s\" has no value",
                             RDZV_ESCAPED(key));
        status = check_sizes(settings, key.size, value.size);
    }
    return status;
}

/* An aborted job takes no more waits, and no more rounds. */
static bool ends_with_abort(unsigned op)
{
    return rdzv_op_waits(op) || op == COMMAND_TORCH_BARRIER || op == RDZV_OP_REFUSE;
}

static enum rdzv_status check_caller(const struct call *call, unsigned traits)
{
    const char *name = rdzv_op_name(call->request->op);

    if (call->job && (traits & ADMIN))
        return rdzv_fail(RDZV_ERR_INVALID, "%s needs a client whose hello names no job", name);
    if (!call->job && !(traits & ADMIN))
        return rdzv_fail(RDZV_ERR_INVALID, "%s needs a client whose hello names a job", name);
    if (!call->job)
        return access_check_admin(call->core, &call->client->identity, call->request);
    if (call->job->aborted && ends_with_abort(call->request->op))
        return rdzv_fail(RDZV_ERR_ABORTED, "%s", blob_text(call->job->abort_message));
    return RDZV_OK;
}

/* A timeout or a cancel finds its wait by the request's ID, so two waits must not share an ID. */
static enum rdzv_status check_id(const struct call *call)
{
    if (call->client->has_torch_waits || !waiter_find(call->client, call->request->id))
        return RDZV_OK;
    return rdzv_fail(RDZV_ERR_INVALID,
                     "%s: request %" PRIu64 " is still waiting; give each request a new ID",
                     rdzv_op_name(call->request->op), call->request->id);
}

static bool has_many_saved_replies(const struct client *client)
{
    enum {
        UNACKNOWLEDGED_MAX = 64
    };
    const struct saved_reply *oldest = STAILQ_FIRST(&client->saved_replies);

    return oldest && client->last_serial - oldest->serial >= UNACKNOWLEDGED_MAX;
}

/* Admission control: every check of the caller, the sizes, the quota and the journal's space. */
static enum rdzv_status admit(struct call *call, unsigned traits)
{
    const struct rdzv_wire_request *request = call->request;
    const struct core_settings *settings = call->core->settings;
    enum rdzv_status status = check_caller(call, traits);

    call->frees = traits & FREES_SPACE;
    if (status == RDZV_OK)
        status = check_id(call);
    if (status == RDZV_OK)
        status = traits & SHORT_REASON
                     ? check_reason(request)
                     : check_sizes(settings, request->key.size, request->value.size);
    /* PyTorch's decoder has already checked each key as it arrived. */
    if (status == RDZV_OK &&
        ((traits & PAIR_LIST) || ((traits & KEY_LIST) && !call->client->has_torch_keys)))
        status = check_items(settings, &request->items, traits & PAIR_LIST);
    if (status == RDZV_OK && ((traits & NEEDS_MEMORY) || ((traits & QUOTA_IF_UNACKED) &&
                                                          has_many_saved_replies(call->client))))
        status = account_admit(call->client->account,
                               call_size(call) - request->expected.size +
                                   (uint64_t)OVERHEAD_PER_ITEM * request->items.count);
    if (status == RDZV_OK && (traits & (NEEDS_MEMORY | WRITES)) && !(traits & NO_RESERVE))
        status = call_reserve_record(call);
    return status;
}

static enum rdzv_status call_handler(struct call *call, const struct command *command)
{
    const struct rdzv_wire_request *request = call->request;
    enum rdzv_status status = RDZV_OK;

    if ((command->traits & NAMES_JOB) && !(call->named_job = job_find(call->core, request->key)))
        return rdzv_fail(RDZV_ERR_NOT_FOUND, "there is no job \"%s\": `store-cli jobs` lists them",
                         RDZV_ESCAPED(request->key));
    if ((command->traits & NAMES_MEMBER) || ((command->traits & MAY_NAME_MEMBER) && request->group))
        status = member_find_sealed(call->client, request->group, &call->member);
    if (status == RDZV_OK && (command->traits & MAY_NAME_MEMBER) && call->member)
        status = group_check_health(call->member->group);
    return status == RDZV_OK ? command->run(call) : status;
}

/* Of PyTorch's requests, only a session's have more than an opcode in their IDs. */
static bool can_be_resent(const struct call *call)
{
    return !call->client->has_torch_keys || call->request->id >> TORCH_OPCODE_BITS != 0;
}

static enum rdzv_status run_and_answer(struct call *call, const struct command *command)
{
    struct client *client = call->client;
    struct saved_reply *saved = NULL;
    enum rdzv_status status = admit(call, command->traits);

    if (status == RDZV_OK && (command->traits & WRITES) && can_be_resent(call)) {
        saved = account_alloc(client->account, sizeof(*saved));
        if (!saved)
            status = rdzv_fail_nomem("an answer in the daemon");
    }
    if (status == RDZV_OK)
        status = call_handler(call, command);

    /* A session is told that its arrival at PyTorch's barrier has been counted. */
    if (status == RDZV_OK && (!call->deferred || (saved && client->has_torch_waits)))
        client_send_and_save(client, saved, &call->reply);
    else
        account_free(saved);
    if (status != RDZV_OK && client->link)
        core_refuse(call->core, client->link, call->request->id, status);
    blob_unref(call->reply.body);
    free(call->reply.values);
    return status;
}

/* Returns the command's status, and sets call->changed if the command must be journalled. */
static enum rdzv_status run(struct call *call)
{
    const struct command *command = command_of(call->request);
    /* PyTorch's waits end with their connections, so they are not journalled. */
    bool keeps_waits = call->client && !call->client->has_torch_waits;
    uint64_t last_number = call->core->last_number;
    enum rdzv_status status =
        command->traits & NO_REPLY ? call_handler(call, command) : run_and_answer(call, command);

    if (status == RDZV_OK && ((command->traits & WRITES) || (call->deferred && keeps_waits)))
        call->changed = true;
    /* No replay sees a refused command, so undo the sequence numbers that it took. */
    if (status != RDZV_OK && !call->changed)
        call->core->last_number = last_number;
    return status;
}

static struct call new_call(struct core *core, struct client *client,
                            const struct rdzv_wire_request *request)
{
    return (struct call){
        .core = core,
        .client = client,
        .job = client ? client->job : NULL,
        .request = request,
        .reply.id = request->id,
    };
}

/* A replay must date each event as it was dated the first time. */
static void record_clock(struct core *core)
{
    struct history *history = &core->history;

    if (history->recorded_offset_ms == history->clock_offset_ms)
        return;

    const struct rdzv_wire_request request = {.op = COMMAND_SET_CLOCK,
                                              .number = (int64_t)history->clock_offset_ms};
    core->recorder->record(core->recorder,
                           &(struct record){.now_ms = core->now_ms, .request = &request});
    history->recorded_offset_ms = history->clock_offset_ms;
}

/* @p job, which may be NULL, is the job whose replies must wait until the record is stored. */
static void record_for(struct core *core, struct job *job, const struct record *record)
{
    record_clock(core);
    core->recorder->record(core->recorder, record);
    if (job)
        job->last_batch = core->recorder->last_batch;
}

/* A command from outside a job names the job in its key, and may change its children too. */
static void hold_back_replies(struct job *named)
{
    struct job *each;

    JOB_AND_CHILDREN_FOREACH (each, named)
        each->last_batch = each->core->recorder->last_batch;
}

void command_record_hello(struct client *client)
{
    if (!client->unrecorded)
        return;

    struct core *core = client->core;
    struct rdzv_wire_request hello = {
        .op = RDZV_OP_HELLO,
        .flags = client->has_torch_keys ? RDZV_FLAG_TORCH : 0,
        .hello.client_id = {client->id, sizeof(client->id)},
        .hello.peer_timeout_ms = client->peer_timeout_ms,
        .hello.job = rdzv_str(client->job ? client->job->name : ""),
        .hello.host = blob_bytes(client->host),
        .hello.pid = client->pid,
    };
    record_for(core, client->job,
               &(struct record){.now_ms = core->now_ms,
                                .identity = client->identity,
                                .replay_input = client->torch_number,
                                .request = &hello});
    client->unrecorded = false;
}

/* The record is written after the change, but stored before any reply reveals the change. */
static enum rdzv_status run_and_record(struct call *call)
{
    struct core *core = call->core;
    struct client *client = call->client;
    struct record record = {.now_ms = core->now_ms, .request = call->request};
    bool may_free_client = commands[call->request->op].traits & NO_REPLY;
    uint8_t id[RDZV_CLIENT_ID_SIZE];

    if (client && client->is_sessionless) {
        record.actor = ACTOR_TORCH;
        record.actor_name = rdzv_str(client->job->name);
    } else if (client) {
        record.actor = ACTOR_CLIENT;
        record.actor_name = rdzv_mem(memcpy(id, client->id, sizeof(id)), sizeof(id));
    }
    enum rdzv_status status = run(call);
    if (!call->changed)
        return status;
    if (client && !may_free_client)
        command_record_hello(client);
    record.replay_input = call->replay_input;
    record_for(core, call->job, &record);
    if (!call->job)
        hold_back_replies(job_find(core, call->request->key));
    return status;
}

enum rdzv_status command_run(struct core *core, struct client *client,
                             const struct rdzv_wire_request *request)
{
    struct call call = new_call(core, client, request);
    /* An unrecorded client owns nothing, so its NO_REPLY commands can change only that client. */
    bool skips_journal = client && client->unrecorded && (commands[request->op].traits & NO_REPLY);

    return core->recorder && !skips_journal ? run_and_record(&call) : run(&call);
}

bool command_exists(unsigned op)
{
    return op < COMMAND_END && commands[op].run;
}

enum rdzv_status command_run_again(struct core *core, struct client *client,
                                   const struct record *record)
{
    struct call call = new_call(core, client, record->request);

    call.replay_input = record->replay_input;
    return run(&call);
}

void core_apply(struct link *link, const struct rdzv_wire_request *request)
{
    struct client *client = link->client;

    client->core->counters.requests++;
    client->is_unconfirmed = false;
    client_acknowledge(client, request->ack);
    command_run(client->core, client, request);
}

void core_refuse(struct core *core, struct link *link, uint64_t id, enum rdzv_status status)
{
    struct blob *message = failure_of_thread(link_account(core, link));

    core->counters.requests_refused += status != RDZV_ERR_NOT_FOUND;
    link->ops->deliver(link, &(struct reply){.status = status, .id = id, .body = message});
    blob_unref(message);
}

void client_drop_torch_wait(struct client *client)
{
    if (client->has_torch_waits && !TAILQ_EMPTY(&client->waiters))
        waiter_drop(TAILQ_FIRST(&client->waiters));
}
