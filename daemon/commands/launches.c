/* SPDX-License-Identifier: MIT */
/* The commands with which a launcher records its ranks, and reports how its launch went. */
#include <inttypes.h>

#include "common/error.h"
#include "daemon/commands/command.h"
#include "daemon/core/events.h"
#include "daemon/core/job.h"
#include "daemon/core/launch.h"
#include "daemon/report/json.h"

static enum rdzv_status check_launch(const struct call *call)
{
    const struct rdzv_launch *launch = &call->request->launch;

    if (call->client->launch)
        return rdzv_fail(RDZV_ERR_INVALID,
                         "launch: this client has one already; cancel that first");
    if (launch->pids.size % sizeof(uint32_t) != 0 ||
        launch->pids.size > RDZV_LAUNCH_RANKS_MAX * sizeof(uint32_t) ||
        launch->command.size > RDZV_COMMAND_MAX)
        return rdzv_fail(RDZV_ERR_INVALID,
                         "launch has %zu bytes of pids and %zu of command: give 4 bytes for each "
                         "of up to %d ranks, and a command of up to %d",
                         launch->pids.size, launch->command.size, RDZV_LAUNCH_RANKS_MAX,
                         RDZV_COMMAND_MAX);
    return RDZV_OK;
}

enum rdzv_status run_launch(struct call *call)
{
    const struct rdzv_launch *given = &call->request->launch;
    enum rdzv_status status = check_launch(call);

    if (status != RDZV_OK)
        return status;

    struct launch *launch = launch_new(call->client);
    if (!launch)
        return rdzv_fail_nomem("a launch in the daemon");
    launch->attempt = given->attempt;
    launch->node = given->node;
    launch->first_rank = given->first_rank;
    launch->pids = blob_copy(call->job->account, given->pids);
    launch->command = blob_copy(call->job->account, given->command);
    if (!launch->pids || !launch->command || !call_defer(call)) {
        launch_free(launch);
        return rdzv_fail_nomem("a launch in the daemon");
    }
    launch_log_start(launch);
    event_note_launch(launch);
    return RDZV_OK;
}

/* NULL if out of memory. */
static struct launch_report *make_report(const struct call *call)
{
    struct account *account = job_head(call->named_job)->account;
    struct launch_report *report = account_alloc(account, sizeof(*report));

    if (!report)
        return NULL;
    *report = (struct launch_report){
        .outcome = (enum launch_outcome)call->request->number,
        .exit_status = call->request->second_number,
        .at_ms = call->core->now_ms,
        .pid = call->client->pid,
        .job = blob_printf(account, "%s", call->named_job->name),
        .host = blob_printf(account, "%s", blob_text(call->client->host)),
        .message = blob_copy(account, call->request->value),
    };
    if (report->job && report->host && report->message)
        return report;
    launch_report_free(report);
    return NULL;
}

enum rdzv_status run_job_outcome(struct call *call)
{
    const struct rdzv_wire_request *request = call->request;

    if (request->number < 0 || request->number >= LAUNCH_OUTCOME_COUNT ||
        request->value.size > RDZV_OUTCOME_MESSAGE_MAX)
        return rdzv_fail(RDZV_ERR_INVALID,
                         "job outcome %" PRId64 " has a message of %zu bytes: give an outcome "
                         "from 0 to %d, and up to %d bytes",
                         request->number, request->value.size, LAUNCH_OUTCOME_COUNT - 1,
                         RDZV_OUTCOME_MESSAGE_MAX);

    struct launch_report *report = make_report(call);
    enum rdzv_status status = report ? call_answer_json(call, json_object())
                                     : rdzv_fail_nomem("an outcome in the daemon");
    if (!report || status != RDZV_OK) {
        launch_report_free(report);
        return status;
    }
    if (!call->core->replaying)
        call->replay_input = reports_was_just_hung(call->named_job);
    event_note_outcome(call->named_job, report, &request->culprit, call->replay_input);
    launch_report_keep(call->named_job, report);
    return RDZV_OK;
}
