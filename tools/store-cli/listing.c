/* SPDX-License-Identifier: MIT */
/* Asks the daemon, and the daemon inside each launch, for their jobs. */
#include "tools/store-cli/listing.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>

#include "client/admin.h"
#include "common/error.h"
#include "common/text.h"
#include "tools/diagnose/admin_call.h"
#include "tools/store-cli/connection.h"
#include "tools/store-cli/history.h"
#include "tools/store-cli/layout.h"

enum {
    LAUNCH_TIMEOUT_MS = 5000
};

bool summary_is_idle_default(const json_t *job)
{
    return strcmp(text_of(job, "name"), "default") == 0 &&
           strcmp(text_of(job, "state"), "idle") == 0;
}

static const char *family_of(const json_t *job)
{
    const char *parent = text_of(job, "parent");

    return parent[0] ? parent : text_of(job, "name");
}

/* Children come right after their parent, even if another job's name sorts among theirs. */
static int compare_names(const void *left_slot, const void *right_slot)
{
    const json_t *left = *(json_t *const *)left_slot;
    const json_t *right = *(json_t *const *)right_slot;
    int order = strverscmp(family_of(left), family_of(right));

    return order ? order : strverscmp(text_of(left, "name"), text_of(right, "name"));
}

/** Fill the empty array @p jobs from every page of one daemon's list. */
static enum rdzv_status fetch_jobs(struct rdzv_client *client, json_t *jobs)
{
    struct rdzv_wire_request request = {.op = RDZV_OP_JOB_LIST};

    do {
        json_t *page;
        enum rdzv_status status = admin_call_json(client, &request, &page);

        if (status != RDZV_OK)
            return status;

        bool is_added = json_array_extend(jobs, json_object_get(page, "jobs")) == 0;
        request.number = number_of(page, "cursor");
        json_decref(page);
        if (!is_added)
            return rdzv_fail_nomem("the list of jobs");
    } while (request.number != 0);
    /* The daemon lists jobs in the order of its hash table, which is random. */
    return sort_rows(jobs, compare_names) ? RDZV_OK : rdzv_fail_nomem("the list of jobs");
}

static enum rdzv_status fetch_from_launch(const struct cli *cli, const struct launch *launch,
                                          json_t *jobs)
{
    struct rdzv_client_options options = RDZV_CLIENT_OPTIONS_INIT;
    struct rdzv_client *client;

    options.endpoint = launch->endpoint;
    options.relay = "";
    options.timeout_ms =
        cli->timeout_ms > 0 ? (int64_t)MIN(cli->timeout_ms, LAUNCH_TIMEOUT_MS) : LAUNCH_TIMEOUT_MS;

    enum rdzv_status status = rdzv_admin_new(&options, &client);
    if (status == RDZV_OK)
        status = rdzv_client_connect_once(client);
    if (status == RDZV_OK)
        status = fetch_jobs(client, jobs);
    rdzv_client_free(client);
    return status;
}

json_t *listing_describe(const struct launch *launch)
{
    return json_pack("{si ss}", "pid", (int)launch->pid, "endpoint", launch->endpoint);
}

static bool qualify(json_t *job, const char *field, const struct launch *launch)
{
    json_t *name = json_sprintf("%d/%s", (int)launch->pid, text_of(job, field));

    return json_object_set_new(job, field, name) == 0;
}

static enum rdzv_status add_summary(const struct launch *launch, json_t *job, json_t *jobs)
{
    bool is_child = text_of(job, "parent")[0];
    bool needs_command = !is_child && !text_of(job, "command")[0];

    if (!qualify(job, "name", launch) || (is_child && !qualify(job, "parent", launch)) ||
        (needs_command && json_object_set_new(job, "command", json_string(launch->command)) != 0) ||
        json_object_set_new(job, "launch", listing_describe(launch)) != 0 ||
        json_array_append(jobs, job) != 0)
        return rdzv_fail_nomem("the list of jobs");
    return RDZV_OK;
}

static enum rdzv_status add_placeholder(const struct launch *launch, const char *state,
                                        json_t *jobs)
{
    json_t *job = json_pack("{ss sn ss}", "name", "", "parent", "state", state);
    enum rdzv_status status = add_summary(launch, job, jobs);

    json_decref(job);
    return status;
}

/* A launch whose ranks have another job leaves "default" unused. */
static enum rdzv_status add_used_jobs(const struct launch *launch, json_t *own, json_t *jobs)
{
    enum rdzv_status status = RDZV_OK;
    size_t count = json_array_size(own), families = 0;

    for (size_t i = 0; i < count; i++)
        families += !text_of(json_array_get(own, i), "parent")[0];
    for (size_t i = 0; status == RDZV_OK && i < count; i++) {
        json_t *job = json_array_get(own, i);
        bool has_children = text_of(json_array_get(own, i + 1), "parent")[0];

        if (families == 1 || has_children || !summary_is_idle_default(job))
            status = add_summary(launch, job, jobs);
    }
    return status;
}

enum rdzv_status listing_add_launch(const struct cli *cli, const struct launch *launch,
                                    json_t *jobs)
{
    if (launch->is_stopped)
        return add_placeholder(launch, "stopped", jobs);

    json_t *own = json_array();
    enum rdzv_status status =
        own ? fetch_from_launch(cli, launch, own) : rdzv_fail_nomem("the list of jobs");

    /* A launch that has ended since it was found is left out. */
    if (status == RDZV_OK)
        status = add_used_jobs(launch, own, jobs);
    else if (status != RDZV_ERR_NOMEM && status != RDZV_ERR_INVALID)
        status = kill(launch->pid, 0) == 0 ? add_placeholder(launch, "unreachable", jobs) : RDZV_OK;
    json_decref(own);
    return status;
}

static enum rdzv_status add_daemon(struct cli *cli, const struct launches *launches, json_t *jobs)
{
    /* Such a launch is the default daemon, and its jobs must not be listed twice. */
    for (size_t i = 0; i < launches->count; i++) {
        if (launches->items[i].has_default_port && !cli_has_system_socket())
            return RDZV_OK;
    }

    enum rdzv_status status = cli_create_client(cli);
    if (status == RDZV_OK)
        status = cli_connect(cli);
    if (status == RDZV_OK)
        status = fetch_jobs(cli->client, jobs);
    if (status == RDZV_OK && cli->options[OPTION_ALL])
        status = history_add_ended_jobs(cli, jobs);
    cli_disconnect(cli);
    if (status == RDZV_OK || launches->count == 0)
        return status;

    if (status != RDZV_ERR_UNREACHABLE || cli_has_system_socket())
        fprintf(stderr, "store-cli: the default daemon's jobs are left out: %s\n", rdzv_errmsg());
    json_array_clear(jobs);
    return RDZV_OK;
}

enum rdzv_status listing_add_all(struct cli *cli, const struct launches *launches, json_t *jobs)
{
    enum rdzv_status status = add_daemon(cli, launches, jobs);

    for (size_t i = 0; status == RDZV_OK && i < launches->count; i++)
        status = listing_add_launch(cli, &launches->items[i], jobs);
    return status;
}

enum rdzv_status listing_find_launches(const struct cli *cli, struct launches *out)
{
    *out = (struct launches){0};
    return cli_has_endpoint(cli) ? RDZV_OK : launches_find(out);
}
