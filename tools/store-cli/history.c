/* SPDX-License-Identifier: MIT */
/* `job log`, and the ended jobs of `jobs --all`. */
#include "tools/store-cli/history.h"

#include "common/error.h"
#include "tools/diagnose/admin_call.h"
#include "tools/store-cli/commands.h"
#include "tools/store-cli/hosts.h"
#include "tools/store-cli/layout.h"
#include "tools/store-cli/render.h"

/** Takes one event, which it borrows, into @p into. False if out of memory. */
typedef bool take_fn(json_t *into, json_t *event, struct cli *cli);

/* The request's cursor moves on with each page, even if a later page fails. */
static enum rdzv_status read_pages(struct cli *cli, struct rdzv_wire_request *request,
                                   take_fn *take, json_t *into)
{
    bool has_more = true, is_taken = into != NULL;

    while (has_more && is_taken) {
        json_t *page;
        enum rdzv_status status = admin_call_json(cli->client, request, &page);

        if (status != RDZV_OK)
            return status;

        json_t *events = json_object_get(page, "events");
        for (size_t i = 0; is_taken && i < json_array_size(events); i++)
            is_taken = take(into, json_array_get(events, i), cli);
        has_more = json_is_true(json_object_get(page, "more")) &&
                   number_of(page, "cursor") > request->number;
        request->number = number_of(page, "cursor");
        json_decref(page);
    }
    return is_taken ? RDZV_OK : rdzv_fail_nomem("the history");
}

static bool take_ended_job(json_t *jobs, json_t *event, struct cli *cli)
{
    (void)cli;
    /* clang-format off */
    return json_array_append_new(jobs, json_pack("{sO? sn sO? sO? ss sO? sO? sO? sO?}",
        "name", json_object_get(event, "job"),
        "parent",
        "owner", json_object_get(event, "owner"),
        "age_ms", json_object_get(event, "lasted_ms"),
        "state", "ended",
        "outcome", json_object_get(event, "outcome"),
        "failed_host", json_object_get(event, "host"),
        "end_time_ms", json_object_get(event, "time_ms"),
        "end_cause", json_object_get(event, "message"))) == 0;
    /* clang-format on */
}

enum rdzv_status history_add_ended_jobs(struct cli *cli, json_t *jobs)
{
    struct rdzv_wire_request request = {
        .op = RDZV_OP_JOB_LOG, .flags = RDZV_FLAG_ENDED, .second_number = cli->since_ms};

    return read_pages(cli, &request, take_ended_job, jobs);
}

static bool take_event(json_t *events, json_t *event, struct cli *cli)
{
    if (!cli->json)
        render_event(&cli->text, event);
    else if (cli->options[OPTION_FOLLOW])
        render_json(&cli->text, event);
    else
        return json_array_append(events, event) == 0;
    return !cli->text.failed;
}

static bool take_host(json_t *tally, json_t *event, struct cli *cli)
{
    (void)cli;
    return hosts_count(tally, event);
}

static enum rdzv_status log_by_host(struct cli *cli, struct rdzv_wire_request *request)
{
    json_t *tally = json_object();
    enum rdzv_status status = read_pages(cli, request, take_host, tally);

    if (status == RDZV_OK && !(cli->document = json_pack("{so}", "hosts", hosts_rank(tally))))
        status = rdzv_fail_nomem("the list of hosts");
    if (status == RDZV_OK && !cli->json)
        render_hosts(&cli->text, cli->document);
    json_decref(tally);
    return status;
}

static enum rdzv_status log_events(struct cli *cli, struct rdzv_wire_request *request)
{
    cli->document = json_pack("{s[]}", "events");

    json_t *events = json_object_get(cli->document, "events");
    enum rdzv_status status = read_pages(cli, request, take_event, events);
    bool wants_whole_job = request->key.size > 0 && !cli->options[OPTION_SINCE] &&
                           !cli->options[OPTION_HOST] && !cli->options[OPTION_FOLLOW];

    cli->log_cursor = request->number;
    if (status == RDZV_OK && wants_whole_job && cli->text.size + json_array_size(events) == 0)
        return rdzv_fail(RDZV_ERR_NOT_FOUND,
                         "the history has nothing that you may see of a job \"%s\": "
                         "`store-cli jobs --all` lists the jobs",
                         RDZV_ESCAPED(request->key));
    return status;
}

enum rdzv_status cli_job_log(struct cli *cli)
{
    const char *host = cli->options[OPTION_HOST];
    struct rdzv_wire_request request = {
        .op = RDZV_OP_JOB_LOG,
        .key = cli->arg_count > 0 ? cli->args[0] : rdzv_str(cli->job ? cli->job : ""),
        .number = cli->log_cursor,
        .second_number = cli->since_ms,
        .value = rdzv_str(host ? host : ""),
    };

    return cli->options[OPTION_BY_HOST] ? log_by_host(cli, &request) : log_events(cli, &request);
}
