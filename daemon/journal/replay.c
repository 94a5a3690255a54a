/* SPDX-License-Identifier: MIT */
/* A request is stored as its wire frame, so the journal and the protocol share one codec. */
#include "daemon/journal/replay.h"

#include "common/error.h"
#include "daemon/commands/attach.h"
#include "daemon/commands/dispatch.h"
#include "daemon/core/client.h"
#include "daemon/core/job.h"
#include "daemon/core/teardown.h"

static void archive_context(struct archive *archive, struct record *record, uint16_t *op)
{
    ARCHIVE_UP_TO(archive, record->now_ms, INT64_MAX);
    ARCHIVE_UP_TO(archive, record->actor, ACTOR_TORCH);
    archive_bytes(archive, &record->actor_name);
    ARCHIVE(archive, record->replay_input);
    ARCHIVE(archive, *op);
    if (*op == RDZV_OP_HELLO) {
        ARCHIVE_UP_TO(archive, record->identity.role, ROLE_NODE);
        ARCHIVE(archive, record->identity.id);
    }
}

static void archive_own_command(struct archive *archive, enum record_actor actor,
                                struct rdzv_wire_request *request)
{
    ARCHIVE(archive, request->group);
    ARCHIVE(archive, request->number);
    archive_bytes(archive, &request->key);
    if (request->op == COMMAND_TORCH_RUN)
        ARCHIVE(archive, request->second_number);
    if (request->op == COMMAND_NOTE_HANG) {
        archive_bytes(archive, &request->value);
        archive_bytes(archive, &request->culprit.host);
    }
    if (request->op == COMMAND_TORCH_BARRIER && actor == ACTOR_CLIENT) {
        ARCHIVE(archive, request->id);
        ARCHIVE(archive, request->ack);
    }
}

void record_save(struct archive *archive, const struct record *record)
{
    struct record context = *record;
    uint16_t op = record->request->op;

    archive_begin(archive, ENTRY_COMMAND);
    archive_context(archive, &context, &op);
    if (op < COMMAND_DETACH) {
        rdzv_wire_request_encode(&archive->block, record->request);
    } else {
        struct rdzv_wire_request request = *record->request;

        archive_own_command(archive, record->actor, &request);
    }
}

static void load_frame(struct archive *archive, uint16_t op, struct rdzv_wire_request *out)
{
    const uint8_t *frame = archive->rest.data;
    size_t size = archive->rest.size >= sizeof(uint32_t) ? rdzv_load_u32(frame) : 0;

    if (archive_require(archive, size >= RDZV_REQUEST_HEADER_SIZE && size <= archive->rest.size) &&
        archive_require(archive,
                        rdzv_wire_request_decode(frame, size, out) == RDZV_OK && out->op == op))
        archive->rest = rdzv_mem(frame + size, archive->rest.size - size);
}

static enum rdzv_status replay_hello(struct core *core, const struct record *record)
{
    const struct rdzv_hello *hello = &record->request->hello;
    struct client *client;

    if (hello->client_id.size != RDZV_CLIENT_ID_SIZE)
        return rdzv_fail(RDZV_ERR_INVALID, "a client's ID has the wrong size");
    /* A client whose hello was recorded late may be in the snapshot already. */
    if (client_find(core, hello->client_id))
        return RDZV_OK;
    return attach_new_client(core, &record->identity, record->request, record->replay_input,
                             &client);
}

static bool is_on_keys(uint16_t op)
{
    return (op >= RDZV_OP_SET && op < RDZV_OP_JOIN) || op == COMMAND_TORCH_BARRIER;
}

static enum rdzv_status replay_for_torch(struct core *core, const struct record *record)
{
    struct job *job = job_find(core, record->actor_name);

    if (!job || !is_on_keys(record->request->op))
        return rdzv_fail(RDZV_ERR_INVALID, "a PyTorch command has no job, or is not about keys");

    struct client *client = client_new_torch(job, rdzv_str(""));
    if (!client)
        return rdzv_fail_nomem("a client");

    enum rdzv_status status = command_run_again(core, client, record);
    client_free(client);
    return status;
}

static bool has_no_client(uint16_t op)
{
    return op == COMMAND_EXPIRE_JOB || op == COMMAND_NOTE_HANG || op == COMMAND_SET_CLOCK;
}

static bool could_have_sent(const struct client *client, uint16_t op)
{
    if (client->has_torch_keys)
        return is_on_keys(op) || op == COMMAND_TORCH_RUN || op == RDZV_OP_BYE ||
               op == COMMAND_EXPIRE_CLIENT;
    return !has_no_client(op) && op != COMMAND_TORCH_BARRIER && op != COMMAND_TORCH_RUN;
}

static enum rdzv_status replay_for_client(struct core *core, const struct record *record)
{
    struct client *client = client_find(core, record->actor_name);

    if (!client || !could_have_sent(client, record->request->op))
        return rdzv_fail(RDZV_ERR_INVALID, "a command has no client that could have sent it");
    client_acknowledge(client, record->request->ack);
    /* The end of a barrier's wait is not journalled. */
    client_drop_torch_wait(client);
    return command_run_again(core, client, record);
}

enum rdzv_status record_replay(struct archive *archive, struct core *core)
{
    struct rdzv_wire_request request = {0};
    struct record record = {.request = &request};
    uint16_t op = 0;

    archive_context(archive, &record, &op);
    request.op = op;
    if (op < COMMAND_DETACH)
        load_frame(archive, op, &request);
    else
        archive_own_command(archive, record.actor, &request);
    if (archive->failed || record.now_ms < core->now_ms ||
        (op != RDZV_OP_HELLO && !command_exists(op)))
        return rdzv_fail(RDZV_ERR_INVALID, "a command is malformed");

    core->now_ms = record.now_ms;
    if (op == RDZV_OP_HELLO)
        return replay_hello(core, &record);
    if (record.actor == ACTOR_TORCH)
        return replay_for_torch(core, &record);
    if (record.actor == ACTOR_DAEMON && has_no_client(op))
        return command_run_again(core, NULL, &record);
    return replay_for_client(core, &record);
}
