/* SPDX-License-Identifier: MIT */
/* Works out which job a command means, and in which daemon. */
#include <stdio.h>
#include <stdlib.h>

#include "common/error.h"
#include "common/text.h"
#include "tools/store-cli/commands.h"
#include "tools/store-cli/layout.h"
#include "tools/store-cli/listing.h"

enum {
    NAMES_SHOWN_MAX = 5
};

static pid_t launch_of(const json_t *job)
{
    return (pid_t)number_of(json_object_get(job, "launch"), "pid");
}

static long long age_of(const json_t *job)
{
    return number_of(job, "age_ms");
}

/** The name by which the job's own daemon knows it. */
static const char *own_name(const json_t *job)
{
    const char *name = text_of(job, "name");

    return launch_of(job) ? strchr(name, '/') + 1 : name;
}

bool cli_split_job_name(const char *text, pid_t *launch, const char **name)
{
    size_t digits = strspn(text, "0123456789");

    if (digits == 0 || digits > 9 || text[digits] != '/')
        return false;
    *launch = (pid_t)strtol(text, NULL, 10);
    *name = text + digits + 1;
    return true;
}

static enum rdzv_status set_name(struct cli *cli, const char *name)
{
    enum rdzv_status status = rdzv_check_job_name(rdzv_str(name));

    if (status != RDZV_OK)
        return status;
    snprintf(cli->found_name, sizeof(cli->found_name), "%s", name);
    cli->args[0] = rdzv_str(cli->found_name);
    cli->arg_count = MAX(cli->arg_count, 1);
    return RDZV_OK;
}

static enum rdzv_status set_launch(struct cli *cli, const struct launches *launches, pid_t pid)
{
    for (size_t i = 0; i < launches->count; i++) {
        if (launches->items[i].pid != pid)
            continue;
        cli->launch = launches->items[i];
        cli->endpoint = cli->launch.endpoint;
        if (!cli->launch.is_stopped)
            return RDZV_OK;
        return rdzv_fail(RDZV_ERR_UNREACHABLE,
                         "launch %d is stopped, and its daemon with it; continue it with fg",
                         (int)pid);
    }
    return rdzv_fail(RDZV_ERR_NOT_FOUND,
                     "you have no launch with pid %d on this machine that runs its own daemon; "
                     "`store-cli jobs` with no endpoint lists those",
                     (int)pid);
}

static enum rdzv_status choose(struct cli *cli, const struct launches *launches, const json_t *job)
{
    enum rdzv_status status = launch_of(job) ? set_launch(cli, launches, launch_of(job)) : RDZV_OK;

    if (status == RDZV_OK && !own_name(job)[0])
        return rdzv_fail(RDZV_ERR_UNREACHABLE, "launch %d does not answer; see what ps says of it",
                         (int)launch_of(job));
    return status == RDZV_OK ? set_name(cli, own_name(job)) : status;
}

static enum rdzv_status choose_only(struct cli *cli, const struct launches *launches,
                                    const json_t *jobs)
{
    size_t count = json_array_size(jobs);
    struct rdzv_buffer names = {0};

    if (count == 0)
        return rdzv_fail(RDZV_ERR_NOT_FOUND, "there is no job");
    if (count == 1)
        return choose(cli, launches, json_array_get(jobs, 0));

    for (size_t i = 0; i < MIN(count, NAMES_SHOWN_MAX); i++)
        rdzv_buffer_printf(&names, "%s%s", i > 0 ? ", " : "",
                           RDZV_ESCAPED(rdzv_str(text_of(json_array_get(jobs, i), "name"))));
    rdzv_set_errmsg("name one of the %zu jobs that `store-cli jobs` describes: %.*s%s", count,
                    (int)names.size, names.size > 0 ? (const char *)names.data : "",
                    count > NAMES_SHOWN_MAX ? ", ..." : "");
    rdzv_buffer_free(&names);
    return RDZV_ERR_INVALID;
}

/** Keep one job for each family, and for each launch the newest, which its ranks belong to. */
static void keep_main_jobs(json_t *jobs)
{
    for (size_t i = 1; i < json_array_size(jobs);) {
        const json_t *kept = json_array_get(jobs, i - 1), *job = json_array_get(jobs, i);

        if (strcmp(text_of(job, "parent"), text_of(kept, "name")) == 0)
            json_array_remove(jobs, i);
        else if (launch_of(job) && launch_of(job) == launch_of(kept))
            json_array_remove(jobs, age_of(job) <= age_of(kept) ? i - 1 : i);
        else
            i++;
    }
    for (size_t i = 0; json_array_size(jobs) > 1 && i < json_array_size(jobs); i++) {
        if (summary_is_idle_default(json_array_get(jobs, i)))
            json_array_remove(jobs, i);
    }
}

static void keep_namesakes(json_t *jobs, const char *name)
{
    for (size_t i = json_array_size(jobs); i-- > 0;) {
        if (strcmp(own_name(json_array_get(jobs, i)), name) != 0)
            json_array_remove(jobs, i);
    }
}

static enum rdzv_status locate_in_launch(struct cli *cli, const struct launches *launches,
                                         pid_t pid, const char *name)
{
    enum rdzv_status status = set_launch(cli, launches, pid);

    if (status != RDZV_OK || name[0])
        return status == RDZV_OK ? set_name(cli, name) : status;

    json_t *jobs = json_array();
    status = listing_add_launch(cli, &cli->launch, jobs);
    if (status == RDZV_OK) {
        keep_main_jobs(jobs);
        status = choose_only(cli, launches, jobs);
    }
    json_decref(jobs);
    return status;
}

/* The daemon has the first claim on a name, and gives the error for one that nobody has. */
static enum rdzv_status search(struct cli *cli, const struct launches *launches, const char *name)
{
    if (name && launches->count == 0)
        return set_name(cli, name);

    json_t *jobs = json_array();
    enum rdzv_status status = listing_add_all(cli, launches, jobs);
    if (name)
        keep_namesakes(jobs, name);
    else
        keep_main_jobs(jobs);

    if (status == RDZV_OK && name && !launch_of(json_array_get(jobs, 0)))
        status = set_name(cli, name);
    else if (status == RDZV_OK)
        status = choose_only(cli, launches, jobs);
    json_decref(jobs);
    return status;
}

static const char *given_name(const struct cli *cli)
{
    if (cli->arg_count > 0)
        return cli->args[0].data;
    return cli->job ? cli->job : rdzv_getenv("RDZV_JOB");
}

enum rdzv_status cli_locate_exactly(struct cli *cli)
{
    struct launches launches;
    const char *name;
    pid_t pid;

    if (cli->arg_count == 0 || !cli_split_job_name(cli->args[0].data, &pid, &name))
        return RDZV_OK;

    enum rdzv_status status = launches_find(&launches);
    if (status == RDZV_OK)
        status = locate_in_launch(cli, &launches, pid, name);
    free(launches.items);
    return status;
}

enum rdzv_status cli_locate_anywhere(struct cli *cli)
{
    struct launches launches;
    enum rdzv_status status = cli_locate_exactly(cli);

    if (status != RDZV_OK || cli->launch.pid)
        return status;
    status = listing_find_launches(cli, &launches);
    if (status == RDZV_OK)
        status = search(cli, &launches, given_name(cli));
    free(launches.items);
    return status;
}
