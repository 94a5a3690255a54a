/* SPDX-License-Identifier: MIT */
/* rdzv-perf: one rank of a job that times a collective over a range of sizes, and checks it. */
#include <stdio.h>
#include <stdlib.h>

#include "tools/rdzv-perf/report.h"

static int failure(enum rdzv_status status)
{
    fprintf(stderr, "rdzv-perf: %s\n", rdzv_errmsg());
    return status == RDZV_ERR_INVALID ? EXIT_USAGE : EXIT_FAILED;
}

static enum rdzv_status run_size(struct rig *rig, size_t bytes, uint64_t *wrong)
{
    bool has_in_place = rig->plan.options->operation->has_in_place;
    struct measurement out_of_place;
    struct measurement in_place = {0};

    plan_resize(&rig->plan, bytes);
    enum rdzv_status status = measure(rig, false, &out_of_place);
    if (status == RDZV_OK && has_in_place)
        status = measure(rig, true, &in_place);
    if (status != RDZV_OK)
        return status;

    *wrong += out_of_place.wrong + in_place.wrong;
    return report_size(&rig->plan, &out_of_place, has_in_place ? &in_place : NULL);
}

static enum rdzv_status run_sizes(struct rig *rig, uint64_t *wrong)
{
    const struct options *options = rig->plan.options;
    enum rdzv_status status = report_start(rig);

    for (uint64_t bytes = options->min_bytes; bytes <= options->max_bytes && status == RDZV_OK;
         bytes = options_next_size(options, bytes))
        status = run_size(rig, bytes, wrong);
    if (status == RDZV_OK)
        status = report_end(&rig->plan, *wrong);

    /* A launcher stops all ranks when one exits 1, so all wait until rank 0 has printed. */
    return status == RDZV_OK ? rdzv_group_barrier(rig->group, RDZV_DEFAULT_TIMEOUT) : status;
}

static int run_rank(struct rdzv_group *group, const struct options *options)
{
    struct rig rig;
    uint64_t wrong = 0;
    enum rdzv_status status = rig_open(&rig, group, options);

    if (status == RDZV_OK)
        status = run_sizes(&rig, &wrong);

    /* Report a failure before rig_close() can replace its message. */
    int exit_status = status != RDZV_OK ? failure(status) : wrong > 0 ? EXIT_WRONG : EXIT_SUCCESS;
    status = rig_close(&rig);
    return exit_status == EXIT_SUCCESS && status != RDZV_OK ? failure(status) : exit_status;
}

int main(int argc, char **argv)
{
    struct options options = options_parse(argc, argv);
    struct rdzv_client *client = NULL;
    struct rdzv_group *group = NULL;
    enum rdzv_status status = rdzv_client_new(NULL, &client);

    if (status == RDZV_OK)
        status = rdzv_client_connect(client);
    if (status == RDZV_OK)
        status = rdzv_group_join(client, NULL, &group);

    int exit_status = status == RDZV_OK ? run_rank(group, &options) : failure(status);
    if (status == RDZV_ERR_INVALID)
        fputs("Start it as the ranks of a job: rdzv-run -n RANKS rdzv-perf OP\n", stderr);
    rdzv_group_leave(group);
    rdzv_client_free(client);
    return exit_status;
}
