/* SPDX-License-Identifier: MIT */
/* Turns a hang into a command. */
#include "daemon/commands/hang.h"

#include "daemon/commands/dispatch.h"
#include "daemon/core/job.h"

void core_note_hang(struct job *job, const char *host, const char *message)
{
    command_run(job->core, NULL,
                &(struct rdzv_wire_request){
                    .op = COMMAND_NOTE_HANG,
                    .key = rdzv_str(job->name),
                    .value = rdzv_mem(message, strnlen(message, EVENT_TEXT_MAX)),
                    .culprit.host = rdzv_str(host ? host : ""),
                });
}
