/* SPDX-License-Identifier: MIT */
/* `job show`, which says why a job is stuck. */
#include "common/error.h"
#include "tools/diagnose/diagnose.h"
#include "tools/store-cli/commands.h"
#include "tools/store-cli/job_text.h"
#include "tools/store-cli/listing.h"

enum rdzv_status cli_job_show(struct cli *cli)
{
    struct diagnosis diagnosis;
    enum rdzv_status status =
        diagnose_job(cli->client, cli->args[0].data, cli->options[OPTION_STACKS], &diagnosis);

    cli->document = status == RDZV_OK ? json_incref(diagnosis.report) : NULL;
    diagnosis_free(&diagnosis);
    if (status == RDZV_OK && cli->launch.pid &&
        json_object_set_new(cli->document, "launch", listing_describe(&cli->launch)) != 0)
        return rdzv_fail_nomem("the report");
    if (status == RDZV_OK && !cli->json)
        render_job(&cli->text, cli->document);
    return status;
}
