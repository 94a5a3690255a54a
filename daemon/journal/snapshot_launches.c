/* SPDX-License-Identifier: MIT */
/* Saves and loads launchers' records and reports. */
#include "daemon/journal/snapshot_launches.h"

#include "daemon/core/job.h"
#include "daemon/core/launch.h"

void snapshot_archive_launch(struct archive *archive, struct client *client)
{
    struct launch *launch = archive->loading ? launch_new(client) : client->launch;

    if (!launch) {
        archive->failed = true;
        return;
    }
    ARCHIVE(archive, launch->since_ms);
    ARCHIVE(archive, launch->attempt);
    ARCHIVE(archive, launch->node);
    ARCHIVE(archive, launch->first_rank);
    archive_blob(archive, &launch->pids);
    archive_blob(archive, &launch->command);
}

static void archive_outcome(struct archive *archive, struct launch_report *report)
{
    ARCHIVE_UP_TO(archive, report->outcome, LAUNCH_OUTCOME_COUNT - 1);
    ARCHIVE(archive, report->exit_status);
    ARCHIVE(archive, report->at_ms);
    ARCHIVE(archive, report->pid);
    archive_blob(archive, &report->job);
    archive_blob(archive, &report->host);
    archive_blob(archive, &report->message);
}

void snapshot_save_outcome(struct archive *archive, struct job *job)
{
    if (!job->last_outcome)
        return;
    archive_next(archive, ENTRY_OUTCOME);
    archive_outcome(archive, job->last_outcome);
}

void snapshot_load_outcome(struct snapshot_loader *loader)
{
    struct job *job = loader->job;
    struct launch_report *report =
        job && !job->last_outcome ? account_zalloc(job->account, sizeof(*report)) : NULL;

    if (!report) {
        loader->archive->failed = true;
        return;
    }
    job->last_outcome = report;
    archive_outcome(loader->archive, report);
}
