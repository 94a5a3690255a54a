/* SPDX-License-Identifier: MIT */
/* `job show`, which says why a job is stuck. */
#include <poll.h>

#include "common/clock.h"
#include "common/error.h"
#include "tools/store-cli/commands.h"
#include "tools/store-cli/connection.h"
#include "tools/store-cli/job_text.h"
#include "tools/store-cli/listing.h"

enum {
    PROBE_TIMEOUT_MS = 1000,
    PROBE_FIRST_PAUSE_MS = 5,
};

static enum rdzv_status ask(struct cli *cli, uint16_t flags)
{
    struct rdzv_wire_request request = {
        .op = RDZV_OP_JOB_SHOW, .flags = flags, .key = cli->args[0]};

    json_decref(cli->document);
    cli->document = NULL;
    return cli_admin_call(cli->client, &request, &cli->document);
}

/* The probe asks every rank for its progress. Poll with back-off: a stopped rank never answers. */
enum rdzv_status cli_job_show(struct cli *cli)
{
    uint64_t deadline = rdzv_now_ms() + PROBE_TIMEOUT_MS;
    enum rdzv_status status = ask(cli, RDZV_FLAG_PROBE);

    for (int pause = PROBE_FIRST_PAUSE_MS; status == RDZV_OK; pause *= 2) {
        int time_left = rdzv_poll_timeout(deadline);

        if (!time_left || !json_integer_value(json_object_get(cli->document, "unanswered_probes")))
            break;
        poll(NULL, 0, MIN(pause, time_left));
        status = ask(cli, 0);
    }
    if (status == RDZV_OK && cli->launch.pid &&
        json_object_set_new(cli->document, "launch", listing_describe(&cli->launch)) != 0)
        return rdzv_fail_nomem("the report");
    if (status == RDZV_OK && !cli->json)
        render_job(&cli->text, cli->document);
    return status;
}
