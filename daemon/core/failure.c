/* SPDX-License-Identifier: MIT */
/* Encodes failures, and tells an attempt's root cause from its consequences. */
#include "daemon/core/failure.h"

#include <stdarg.h>
#include <stdio.h>

#include "common/error.h"
#include "daemon/core/events.h"
#include "daemon/core/job.h"

static struct blob *encode(struct account *account, const struct rdzv_failure *failure)
{
    struct rdzv_buffer body = {0};

    rdzv_failure_encode(&body, failure);
    rdzv_buffer_append(&body, "", 1); /* blob_text() needs a NUL even if no fields follow. */

    struct blob *blob = body.failed ? NULL : blob_copy(account, rdzv_mem(body.data, body.size));
    if (blob)
        blob->size--;
    rdzv_buffer_free(&body);
    return blob;
}

static void name_member(struct rdzv_failure *failure, const struct member *member)
{
    snprintf(failure->host, sizeof(failure->host), "%s", blob_text(member->host));
    failure->pid = (int)member->pid;
    failure->world_rank = member->world_rank;
    failure->rank_count = 1;
    failure->range_count = member_has_rank(member);
    failure->ranges[0] = (struct rdzv_rank_range){(int)member->rank, (int)member->rank};
}

struct blob *failure_new(const struct group *group, struct blame blame, const char *format, ...)
{
    struct rdzv_failure failure = {.world_rank = -1};
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(failure.message, sizeof(failure.message), format, arguments);
    va_end(arguments);
    rdzv_escape(failure.group, sizeof(failure.group), blob_bytes(group->name));
    rdzv_escape(failure.attempt, sizeof(failure.attempt), blob_bytes(group->attempt));
    if (blame.reason)
        snprintf(failure.reason, sizeof(failure.reason), "%s", blame.reason);
    if (blame.member)
        name_member(&failure, blame.member);
    if (blame.ranks)
        rdzv_ranges_export(blame.ranks, &failure);
    return encode(group->job->account, &failure);
}

void failure_read(enum rdzv_status status, const struct blob *failure, struct rdzv_failure *out)
{
    rdzv_failure_decode(status, failure ? blob_bytes(failure) : rdzv_str(blob_text(NULL)), out);
}

enum rdzv_status failure_refuse(enum rdzv_status status, struct blob *failure)
{
    struct rdzv_failure fields;

    failure_read(status, failure, &fields);
    rdzv_set_failure(&fields);
    blob_unref(failure);
    return status;
}

struct blob *failure_of_thread(struct account *account)
{
    return encode(account, rdzv_thread_failure());
}

/* Whether the job's failure belongs to the group's attempt, and that attempt has not recovered. */
static bool find_open_failure(const struct group *group, struct rdzv_failure *out)
{
    const struct job *job = group->job;

    if (!job->last_failure || job->has_regrouped)
        return false;
    failure_read(job->last_failure_status, job->last_failure, out);
    return strcmp(out->attempt, RDZV_ESCAPED(blob_bytes(group->attempt))) == 0;
}

static bool is_consequence(const struct group *group)
{
    struct rdzv_failure first;

    /* With no tag to tell attempts apart, a join counts as the start of a new one. */
    if (group->forming && blob_bytes(group->attempt).size == 0)
        return false;
    return find_open_failure(group, &first) && first.group[0];
}

void failure_note(const struct group *group, enum rdzv_status status, struct blob *failure)
{
    struct job *job = group->job;
    bool follows = is_consequence(group);

    job_log_failure(job, failure);
    event_note_failure(job, status, failure, follows);
    if (follows)
        return;
    blob_unref(job->last_failure);
    job->last_failure = blob_ref(failure);
    job->last_failure_status = status;
    job->last_failure_ms = job->core->now_ms;
    job->has_regrouped = false;
}

void failure_note_regrouping(const struct group *group)
{
    struct rdzv_failure first;

    if (find_open_failure(group, &first))
        group->job->has_regrouped = true;
}

static bool ends_group(enum rdzv_status status)
{
    return status == RDZV_ERR_PEER_LOST || status == RDZV_ERR_ABORTED || status == RDZV_ERR_NETWORK;
}

/* A program may retry a failed round. Success in another group says nothing about that failure. */
void failure_note_round(const struct group *group)
{
    struct rdzv_failure first;

    if (!ends_group(group->job->last_failure_status) && find_open_failure(group, &first) &&
        strcmp(first.group, GROUP_NAME(group)) == 0)
        group->job->has_regrouped = true;
}

bool failure_was_survived_by(const struct member *member)
{
    const struct job *job = member->group->job;

    return ends_group(job->last_failure_status) && is_consequence(member->group) &&
           member->client->last_heard_ms >= job->last_failure_ms;
}
