/* SPDX-License-Identifier: MIT */
/* The commands about the daemon and its jobs. The daemon answers each in JSON. */
#include <pwd.h>
#include <stdio.h>
#include <stdlib.h>

#include "common/clock.h"
#include "common/error.h"
#include "common/text.h"
#include "common/units.h"
#include "tools/diagnose/admin_call.h"
#include "tools/store-cli/commands.h"
#include "tools/store-cli/exports.h"
#include "tools/store-cli/listing.h"
#include "tools/store-cli/render.h"
#include "tools/store-cli/since.h"

/* The options of "job create" that are durations. The daemon knows each by the option's name. */
static const char *const duration_names[OPTION_COUNT] = {
    [OPTION_TTL] = "ttl",
    [OPTION_PEER_TIMEOUT] = "peer-timeout",
    [OPTION_RESUME_GRACE] = "resume-grace",
};

/* Send one request. Its JSON answer replaces cli->document. */
static enum rdzv_status admin_rpc(struct cli *cli, const struct rdzv_wire_request *request)
{
    json_decref(cli->document);
    cli->document = NULL;
    return admin_call_json(cli->client, request, &cli->document);
}

static enum rdzv_status job_rpc(struct cli *cli, enum rdzv_op op, uint16_t flags)
{
    /* Only "job abort" has a second argument: its reason. */
    struct rdzv_bytes value = cli->arg_count > 1 ? cli->args[1] : rdzv_str("");

    return admin_rpc(cli, &(struct rdzv_wire_request){
                              .op = op, .flags = flags, .key = cli->args[0], .value = value});
}

static enum rdzv_status show(struct cli *cli, enum rdzv_status status, render_fn *render)
{
    if (status == RDZV_OK && !cli->json)
        render(&cli->text, cli->document);
    return status;
}

static enum rdzv_status show_exports(struct cli *cli, enum rdzv_status status)
{
    return show(cli, status == RDZV_OK ? exports_keep_private(cli) : status, render_exports);
}

enum rdzv_status cli_status(struct cli *cli)
{
    return show(cli, admin_rpc(cli, &(struct rdzv_wire_request){.op = RDZV_OP_STATUS}),
                render_status);
}

enum rdzv_status cli_jobs(struct cli *cli)
{
    struct launches launches;
    enum rdzv_status status = listing_find_launches(cli, &launches);

    cli->document = json_pack("{s[]}", "jobs");
    if (status == RDZV_OK)
        status = listing_add_all(cli, &launches, json_object_get(cli->document, "jobs"));
    free(launches.items);
    return show(cli, status, cli->options[OPTION_ALL] ? render_all_jobs : render_jobs);
}

/* The daemon knows users by number only, since looking up a name could block it. */
static enum rdzv_status find_owner(struct cli *cli, const char *name)
{
    const struct passwd *user = getpwnam(name);
    int64_t id = user ? user->pw_uid : 0;

    if (!user && rdzv_parse_int(name, 0, UINT32_MAX - 1, &id) != RDZV_OK)
        return rdzv_fail(RDZV_ERR_INVALID,
                         "--owner: there is no user \"%s\"; give a name or a number",
                         RDZV_ESCAPED(rdzv_str(name)));
    snprintf(cli->owner_id, sizeof(cli->owner_id), "%u", (unsigned)id);
    return RDZV_OK;
}

static enum rdzv_status check_name(const struct cli *cli)
{
    const char *name;
    pid_t launch;

    if (!cli->command->locate || !cli_split_job_name(cli->args[0].data, &launch, &name))
        return rdzv_check_job_name(cli->args[0]);
    if (cli->endpoint)
        return rdzv_fail(RDZV_ERR_INVALID, "\"%s\" is in a launch's own daemon, so leave out -e",
                         RDZV_ESCAPED(cli->args[0]));
    return RDZV_OK;
}

enum rdzv_status cli_prepare_job(struct cli *cli)
{
    uint64_t ignored;

    for (size_t i = 0; i < OPTION_COUNT; i++) {
        if (duration_names[i] && cli->options[i] &&
            rdzv_parse_duration(cli->options[i], &ignored) != RDZV_OK)
            return rdzv_fail(RDZV_ERR_INVALID, "--%s: %s", duration_names[i], rdzv_errmsg());
    }
    if (cli->options[OPTION_OWNER] && find_owner(cli, cli->options[OPTION_OWNER]) != RDZV_OK)
        return RDZV_ERR_INVALID;
    return cli->arg_count > 0 ? check_name(cli) : RDZV_OK;
}

static enum rdzv_status read_since(struct cli *cli)
{
    const char *since = cli->options[OPTION_SINCE];

    return since ? since_parse(since, rdzv_unix_time_ms(), &cli->since_ms) : RDZV_OK;
}

enum rdzv_status cli_prepare_job_log(struct cli *cli)
{
    if (cli->options[OPTION_BY_HOST] && cli->options[OPTION_FOLLOW])
        return rdzv_fail(RDZV_ERR_INVALID,
                         "--by-host counts what has happened: leave out --follow");
    if (cli->options[OPTION_HOST] && !cli->options[OPTION_HOST][0])
        return rdzv_fail(RDZV_ERR_INVALID, "--host is empty: give a host's name");
    return read_since(cli) == RDZV_OK ? cli_prepare_job(cli) : RDZV_ERR_INVALID;
}

enum rdzv_status cli_prepare_jobs(struct cli *cli)
{
    if (cli->options[OPTION_SINCE] && !cli->options[OPTION_ALL])
        return rdzv_fail(RDZV_ERR_INVALID, "--since chooses among ended jobs: add --all");
    return read_since(cli);
}

/* Does nothing if @p value is NULL. */
static void add_setting(struct rdzv_buffer *list, uint32_t *count, const char *name,
                        const char *value)
{
    struct rdzv_buffer item = {0};

    if (!value)
        return;
    rdzv_buffer_printf(&item, "%s=%s", name, value);
    rdzv_item_encode(list, rdzv_mem(item.data, item.size));
    list->failed |= item.failed;
    ++*count;
    rdzv_buffer_free(&item);
}

enum rdzv_status cli_job_create(struct cli *cli)
{
    struct rdzv_wire_request request = {.op = RDZV_OP_JOB_CREATE, .key = cli->args[0]};
    struct rdzv_buffer settings = {0};
    uint32_t *count = &request.items.count;

    for (size_t i = 0; i < OPTION_COUNT; i++)
        add_setting(&settings, count, duration_names[i],
                    duration_names[i] ? cli->options[i] : NULL);
    add_setting(&settings, count, "owner", cli->options[OPTION_OWNER] ? cli->owner_id : NULL);
    add_setting(&settings, count, "torch", cli->options[OPTION_TORCH] ? "yes" : NULL);
    add_setting(&settings, count, "child", cli->options[OPTION_CHILD] ? "yes" : NULL);
    for (size_t i = 0; i < cli->allowed_count; i++)
        add_setting(&settings, count, "allow", cli->allowed[i]);
    request.items.encoded = rdzv_mem(settings.data, settings.size);

    enum rdzv_status status =
        settings.failed ? rdzv_fail_nomem("the request") : admin_rpc(cli, &request);
    rdzv_buffer_free(&settings);
    return show_exports(cli, status);
}

enum rdzv_status cli_job_env(struct cli *cli)
{
    return show_exports(cli, job_rpc(cli, RDZV_OP_JOB_ENV, 0));
}

enum rdzv_status cli_job_abort(struct cli *cli)
{
    return job_rpc(cli, RDZV_OP_JOB_ABORT, 0);
}

enum rdzv_status cli_job_reset(struct cli *cli)
{
    return job_rpc(cli, RDZV_OP_JOB_RESET, cli->options[OPTION_FORCE] ? RDZV_FLAG_FORCE : 0);
}

enum rdzv_status cli_job_destroy(struct cli *cli)
{
    return job_rpc(cli, RDZV_OP_JOB_DESTROY, 0);
}
