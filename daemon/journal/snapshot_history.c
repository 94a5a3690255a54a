/* SPDX-License-Identifier: MIT */
/* Saves and loads the history. */
#include "daemon/journal/snapshot_history.h"

#include "daemon/core/owner.h"

static void archive_event_rate(struct archive *archive, struct family_history *family)
{
    ARCHIVE_UP_TO(archive, family->refilled_ms, INT64_MAX);
    ARCHIVE_UP_TO(archive, family->omitted, INT64_MAX);
}

void snapshot_save_event_rate(struct archive *archive, struct job *job)
{
    if (!job->history)
        return;
    archive_next(archive, ENTRY_EVENT_RATE);
    archive_event_rate(archive, job->history);
}

void snapshot_load_event_rate(struct snapshot_loader *loader)
{
    struct family_history *family = loader->job ? history_of_family(loader->job) : NULL;

    if (family)
        archive_event_rate(loader->archive, family);
    else
        loader->archive->failed = true;
}

static void archive_event(struct archive *archive, struct event *event)
{
    ARCHIVE_UP_TO(archive, event->id, INT64_MAX);
    ARCHIVE_UP_TO(archive, event->time_ms, INT64_MAX);
    ARCHIVE_UP_TO(archive, event->kind, EVENT_KIND_COUNT - 1);
    ARCHIVE(archive, event->is_first);
    ARCHIVE(archive, event->has_owner);
    ARCHIVE(archive, event->owner);
    ARCHIVE(archive, event->instance);
    ARCHIVE(archive, event->head_instance);
    ARCHIVE(archive, event->rank);
    ARCHIVE(archive, event->number);
    ARCHIVE_UP_TO(archive, event->omitted, INT64_MAX);
    archive_bytes(archive, &event->job);
    archive_bytes(archive, &event->host);
    archive_bytes(archive, &event->message);
    archive_bytes(archive, &event->result);
}

void snapshot_save_history(struct archive *archive, struct core *core)
{
    struct history *history = &core->history;

    for (const struct event *event = history_after(history, 0); event;
         event = history_after(history, event->id)) {
        struct event copy = *event;

        archive_next(archive, ENTRY_EVENT);
        archive_event(archive, &copy);
    }
    archive_next(archive, ENTRY_HISTORY_END);
    ARCHIVE(archive, history->last_id);
    ARCHIVE(archive, history->clock_offset_ms);
}

void snapshot_load_event(struct snapshot_loader *loader)
{
    struct core *core = loader->core;
    struct event event = {0};

    archive_event(loader->archive, &event);
    if (!archive_require(loader->archive, event.id > core->history.last_id))
        return;

    /* The holders of a job's token are filed under the job's instance. */
    const struct owner *holders = owner_find(core, event.head_instance);
    struct family_history *family = holders && holders->job ? holders->job->history : NULL;
    archive_require(loader->archive, history_add(core, family, &event));
}

void snapshot_load_history_end(struct snapshot_loader *loader)
{
    struct history *history = &loader->core->history;
    uint64_t last_id = archive_number(loader->archive, 0, INT64_MAX);

    history->last_id = MAX(history->last_id, last_id);
    ARCHIVE(loader->archive, history->clock_offset_ms);
}
