/* SPDX-License-Identifier: MIT */
/*
 * With sync = always, batches are double-buffered: the syncer thread writes and syncs one while the
 * next collects. Only the last block is ever unsynced, so a power cut can tear no other. With the
 * other policies, the loop itself writes.
 *
 * A batch that cannot be appended is dropped, which leaves a gap in the file. The core still has
 * the batch's effects, so the snapshot of the next compaction stores them.
 */
#include "daemon/journal/journal.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "common/clock.h"
#include "common/error.h"
#include "daemon/journal/blocks.h"
#include "daemon/journal/replay.h"
#include "daemon/journal/term.h"

enum {
    LARGE_BATCH = 1024 * 1024,
    BATCH_HIGH_WATER = 16 * 1024 * 1024,
    BUFFER_KEPT = 4 * 1024 * 1024,
    BUFFER_MARGIN = 64 * 1024, /* For the commands that cannot be refused. */

    SYNC_INTERVAL_MS = 1000,
    POLL_US = 1000,
    COMPACTION_RETRY_MS = 10 * 1000,
    URGENT_RETRY_MS = 1000,
};

static struct journal *journal_of(struct recorder *recorder)
{
    return container_of(recorder, struct journal, recorder);
}

static bool has_open_batch(const struct journal *journal)
{
    return journal->recorder.last_batch > journal->sealed_batch;
}

static enum rdzv_status reserve(struct recorder *recorder, size_t size, bool frees)
{
    struct journal *journal = journal_of(recorder);
    struct rdzv_buffer *block = &journal->archive.block;
    bool had_failed = block->failed;
    enum rdzv_status status = disk_space_admit(&journal->space, size, frees);

    if (status != RDZV_OK || frees)
        return status;
    /* Under a disk quota there can seem to be room, until a sync fails. */
    if (recorder->is_stuck)
        return rdzv_fail(RDZV_ERR_LIMIT,
                         "the daemon refuses writes, since it cannot write its journal; see its "
                         "log, and destroy a job or free some space on the disk of its state-dir");
    if (rdzv_buffer_reserve(block, size + BUFFER_MARGIN))
        return RDZV_OK;
    block->failed = had_failed;
    return rdzv_fail_nomem("the request's copy in the daemon's journal");
}

static void record(struct recorder *recorder, const struct record *command)
{
    struct journal *journal = journal_of(recorder);
    size_t before = journal->archive.block.size;

    record_save(&journal->archive, command);
    journal->space.commands_size += journal->archive.block.size - before;
    commit_delay_count_command(&journal->commit_delay, command->now_ms);
    recorder->last_batch = journal->sealed_batch + 1;
    recorder->is_backed_up = journal->archive.block.size >= BATCH_HIGH_WATER;
    recorder->wants_commit = true;
}

static void empty_buffer(struct rdzv_buffer *block)
{
    block->size = 0;
    if (block->failed || block->capacity > BUFFER_KEPT)
        rdzv_buffer_free(block);
}

/* Closes the open batch, which the caller has written, passed to the syncer, or dropped. */
static void seal_batch(struct journal *journal)
{
    empty_buffer(&journal->archive.block);
    journal->sealed_batch = journal->recorder.last_batch;
    journal->recorder.is_backed_up = false;
}

static void cancel_compaction(struct journal *journal)
{
    struct disk_space *space = &journal->space;

    if (!journal->compactor.child)
        return;
    compactor_cancel(&journal->compactor, space->folder);
    disk_space_renew(space->folder, space->journal, space->spare, disk_space_for_snapshot(space));
    disk_space_measure(space);
    journal->must_compact = true;
}

/* Call after a failed write or sync, with errno set. Any error but a lack of space is fatal. */
static enum rdzv_status give_up_on_file(struct journal *journal, const char *action)
{
    bool is_full = is_lack_of_space(errno);
    enum rdzv_status status = rdzv_fail_errno("%s the journal", action);

    journal->has_gap = true;
    journal->has_failed = !is_full;
    journal->space.had_failed_write = is_full;
    if (!is_full)
        return status;
    log_ratelimited(journal->loop->logger, journal->loop->core->now_ms, "%s; writing it anew",
                    rdzv_errmsg());
    cancel_compaction(journal); /* Its snapshot is from before the gap. */
    disk_space_measure(&journal->space);
    return RDZV_OK;
}

/*
 * Truncates the failed block, which the page cache could show the next daemon yet never store. A
 * standby may be reading the file already, and stores whatever it loads in a new one.
 */
static enum rdzv_status give_up_on_append(struct journal *journal)
{
    int error = errno;

    if (journal->files.term < 0 &&
        ftruncate(journal->files.journal, (off_t)journal->stored_size) != 0)
        log_line(journal->loop->logger, RDZV_LOG_DEBUG, "the journal keeps an unanswered block");
    errno = error;
    return give_up_on_file(journal, "write to");
}

static void postpone_compaction(struct journal *journal)
{
    struct loop *loop = journal->loop;
    bool is_full = is_lack_of_space(errno);

    journal->space.had_failed_write |= is_full;
    rdzv_set_errmsg_errno("compact the journal");
    log_ratelimited(loop->logger, loop->core->now_ms, "%s; %s", rdzv_errmsg(),
                    journal->has_gap
                        ? "jobs with unstored writes wait: destroy a job, or free some "
                          "space on the disk of state-dir"
                        : "trying again later");
    journal->compaction_failed_ms = loop->core->now_ms;
    journal->must_compact = true;
    journal->recorder.is_stuck = journal->has_gap && (is_full || !journal->recorder.has_lease);
}

/* Call before taking a snapshot. A batch that is still open here could not be appended. */
static void prepare_snapshot(struct journal *journal)
{
    journal->has_gap |= has_open_batch(journal);
    seal_batch(journal);
    disk_space_prepare_snapshot(&journal->space, journal->has_gap);
    journal->batch_at_fork = journal->sealed_batch;
    journal->must_compact = false;
}

static void adopt_snapshot(struct journal *journal, uint64_t size)
{
    struct disk_space *space = &journal->space;

    disk_space_adopt_snapshot(space, size);
    journal->files.snapshot_size = size;
    journal->files.version = FORMAT_VERSION;
    journal->stored_size = size + space->commands_size - journal->archive.block.size;
    journal->recorder.stored_batch = MAX(journal->recorder.stored_batch, journal->batch_at_fork);
    journal->has_gap = journal->needs_sync = journal->recorder.is_stuck = false;
    journal->had_failed_sync = false;
    journal->compaction_failed_ms = RDZV_NEVER;
}

static enum rdzv_status finish_syncer_op(struct journal *journal)
{
    struct syncer *syncer = &journal->syncer;
    enum syncer_op op = syncer->op;
    int error = syncer_finish(syncer);
    size_t size = syncer->block.size;

    empty_buffer(&syncer->block);
    if (syncer->renewal_error) {
        journal->has_gap = journal->has_failed = true;
        errno = syncer->renewal_error;
        return term_fail_renewal();
    }
    journal->recorder.lease_end_ms = syncer->lease_end_ms;
    errno = error;
    if (error && op == SYNCER_SYNC) {
        /* The kernel may have dropped those pages, and a later sync would not say so. */
        rdzv_set_errmsg_errno("sync the journal");
        log_line(journal->loop->logger, RDZV_LOG_ERROR, "%s; writing it anew", rdzv_errmsg());
        journal->must_compact = journal->had_failed_sync = true;
    } else if (error) {
        return op == SYNCER_REPLACE ? give_up_on_file(journal, "replace")
                                    : give_up_on_append(journal);
    } else if (op == SYNCER_APPEND) {
        journal->recorder.stored_batch = journal->sealed_batch;
        journal->stored_size += size;
        commit_delay_sync_ends(&journal->commit_delay, journal->loop->core->now_ms);
    } else if (op == SYNCER_REPLACE && syncer->compaction.error) {
        errno = syncer->compaction.error;
        postpone_compaction(journal);
        disk_space_measure(&journal->space);
    } else if (op == SYNCER_REPLACE) {
        adopt_snapshot(journal, syncer->compaction.snapshot_size);
    }
    return RDZV_OK;
}

static bool can_append(struct journal *journal)
{
    return has_open_batch(journal) && !journal->has_gap && !journal->archive.block.failed &&
           disk_space_fits_commands(&journal->space);
}

static void append_on_thread(struct journal *journal)
{
    struct rdzv_buffer empty = journal->syncer.block;

    journal->syncer.block = journal->archive.block;
    journal->archive.block = empty;
    seal_batch(journal);
    commit_delay_sync_begins(&journal->commit_delay, journal->loop->core->now_ms);
    syncer_run(&journal->syncer, SYNCER_APPEND);
}

static enum rdzv_status append_on_loop(struct journal *journal)
{
    size_t size = journal->archive.block.size;
    bool is_written = write_block(journal->files.journal, &journal->archive.block);
    enum rdzv_status status = is_written ? RDZV_OK : give_up_on_append(journal);

    seal_batch(journal);
    if (is_written) {
        journal->recorder.stored_batch = journal->sealed_batch;
        journal->stored_size += size;
        journal->needs_sync = true;
    }
    return status;
}

static bool compaction_is_due(const struct journal *journal)
{
    bool is_urgent = journal->has_gap || has_open_batch(journal);

    if (journal->compaction_failed_ms != RDZV_NEVER)
        return journal->loop->core->now_ms - journal->compaction_failed_ms >=
               (is_urgent || journal->space.refused_size ? URGENT_RETRY_MS : COMPACTION_RETRY_MS);
    return is_urgent || journal->must_compact ||
           disk_space_wants_compaction(&journal->space, journal->loop->settings->compact_after);
}

/* Compacts in the foreground, without forking. Nothing is served meanwhile. */
static enum rdzv_status rewrite(struct journal *journal)
{
    struct disk_space *space = &journal->space;
    uint64_t size;

    prepare_snapshot(journal);

    bool is_replaced = state_dir_write_journal(&journal->files, journal->loop, &size);
    bool is_full = !is_replaced && is_lack_of_space(errno);
    enum rdzv_status status = is_replaced ? RDZV_OK : rdzv_fail_errno("write the journal anew");

    space->had_failed_write |= is_full;
    disk_space_renew(space->folder, space->journal, space->spare, disk_space_for_snapshot(space));
    disk_space_measure(space);
    if (is_replaced)
        adopt_snapshot(journal, size);
    return is_full ? RDZV_ERR_LIMIT : status;
}

static void start_compaction(struct journal *journal)
{
    struct disk_space *space = &journal->space;

    prepare_snapshot(journal);
    if (compactor_start(&journal->compactor, journal->loop, space->folder, space->journal,
                        journal->has_gap ? UINT64_MAX
                                         : space->snapshot_size + space->commands_size))
        return;

    int error = errno;
    disk_space_measure(space);
    /* Writes are waiting, and fork() may never succeed, so compact in the foreground. */
    if (journal->has_gap && rewrite(journal) == RDZV_OK)
        return;
    errno = error;
    postpone_compaction(journal);
}

static void sync_if_due(struct journal *journal)
{
    uint64_t now_ms = journal->loop->core->now_ms;

    if (journal->needs_sync && now_ms >= journal->next_sync_ms) {
        journal->needs_sync = false;
        journal->next_sync_ms = now_ms + SYNC_INTERVAL_MS;
        syncer_run(&journal->syncer, SYNCER_SYNC);
    }
}

static void renew_if_due(struct journal *journal)
{
    const struct recorder *recorder = &journal->recorder;

    if (recorder->has_lease && !journal->syncer.op &&
        rdzv_boot_time_ms() + LEASE_MS >= recorder->lease_end_ms + LEASE_RENEWAL_MS)
        syncer_run(&journal->syncer, SYNCER_RENEW);
}

/* Starts whatever is due and possible: finishing a compaction, an append, a compaction, a sync. */
static enum rdzv_status begin_next_work(struct journal *journal)
{
    enum sync_policy policy = journal->loop->settings->sync;
    enum rdzv_status status = RDZV_OK;

    if (journal->syncer.op)
        return journal->syncer.op == SYNCER_SYNC && policy != SYNC_ALWAYS && can_append(journal)
                   ? append_on_loop(journal)
                   : RDZV_OK;
    if (journal->compactor.child &&
        compactor_poll(&journal->compactor, &journal->syncer.compaction)) {
        journal->syncer.new_journal = journal->compactor.new_journal;
        journal->syncer.spare = journal->space.spare;
        journal->syncer.spare_size = disk_space_for_snapshot(&journal->space);
        syncer_run(&journal->syncer, SYNCER_REPLACE);
        return RDZV_OK;
    }
    if (can_append(journal) && policy == SYNC_ALWAYS)
        append_on_thread(journal);
    else if (can_append(journal))
        status = append_on_loop(journal);
    if (status == RDZV_OK && !journal->compactor.child && compaction_is_due(journal))
        start_compaction(journal);
    if (status == RDZV_OK && !journal->syncer.op && policy != SYNC_NEVER)
        sync_if_due(journal);
    return status;
}

static bool keeps_batch_open(const struct journal *journal)
{
    const struct loop *loop = journal->loop;
    bool is_awaited =
        !TAILQ_EMPTY(&loop->sync_waits.waiting) || !fair_queue_is_empty(&loop->to_flush);

    return loop->settings->sync == SYNC_ALWAYS && !journal->syncer.op &&
           journal->archive.block.size < LARGE_BATCH &&
           commit_delay_waits(&journal->commit_delay, loop->core->now_ms, is_awaited);
}

/* On failure the daemon exits or steps down, without answering. Clients resend their requests. */
static enum rdzv_status commit(struct recorder *recorder)
{
    struct journal *journal = journal_of(recorder);
    enum rdzv_status status;

    recorder->wants_commit = false;
    if (journal->has_failed)
        return rdzv_fail(RDZV_ERR_SYSTEM, "the journal has failed");
    if (journal->loop->stopping) {
        status = journal_settle(journal);
        return status == RDZV_ERR_LIMIT ? RDZV_OK : status;
    }
    /* Release the replies first, so that their clients' next requests can join the open batch. */
    if (syncer_is_done(&journal->syncer)) {
        recorder->wants_commit = true;
        return finish_syncer_op(journal);
    }

    bool is_delaying = keeps_batch_open(journal);
    status = is_delaying ? RDZV_OK : begin_next_work(journal);
    if (status == RDZV_OK && !is_delaying)
        renew_if_due(journal);
    /* If the timer cannot be set, the loop's own tick comes a little later. */
    if ((is_delaying || journal->compactor.child) && !evtimer_pending(journal->poll_timer, NULL))
        evtimer_add(journal->poll_timer, &(struct timeval){.tv_usec = POLL_US});
    return status;
}

static enum rdzv_status store_everything(struct journal *journal)
{
    enum rdzv_status status = journal->syncer.op ? finish_syncer_op(journal) : RDZV_OK;

    cancel_compaction(journal);
    if (status == RDZV_OK && journal->has_failed)
        return rdzv_fail(RDZV_ERR_SYSTEM, "the journal has failed");
    if (status == RDZV_OK && can_append(journal)) {
        if (journal->loop->settings->sync == SYNC_ALWAYS)
            append_on_thread(journal);
        status = journal->syncer.op ? finish_syncer_op(journal) : append_on_loop(journal);
    }
    if (status != RDZV_OK)
        return status;
    if (journal->needs_sync && journal->loop->settings->sync != SYNC_NEVER) {
        journal->needs_sync = false;
        journal->has_gap |= fdatasync(journal->files.journal) != 0;
    }
    journal->has_gap |= journal->had_failed_sync;
    return journal->has_gap || has_open_batch(journal) ? rewrite(journal) : RDZV_OK;
}

enum rdzv_status journal_settle(struct journal *journal)
{
    enum rdzv_status status = store_everything(journal);

    if (status != RDZV_OK || !journal->recorder.has_lease)
        return status;
    syncer_run(&journal->syncer, SYNCER_RENEW);
    return finish_syncer_op(journal);
}

/* Every turn of the loop has a commit, so waking it is enough. */
static void on_wake(evutil_socket_t fd, short events, void *context)
{
    (void)context;
    if (events & EV_READ)
        eventfd_read(fd, &(eventfd_t){0});
}

static enum rdzv_status watch_syncer(struct journal *journal)
{
    struct event_base *base = journal->loop->base;

    journal->poll_timer = evtimer_new(base, on_wake, NULL);
    journal->syncer_done =
        event_new(base, journal->syncer.wake_fd, EV_READ | EV_PERSIST, on_wake, NULL);
    if (!journal->poll_timer || !journal->syncer_done || event_add(journal->syncer_done, NULL) != 0)
        return rdzv_fail_nomem("the journal's events");
    return RDZV_OK;
}

static void journal_free(struct journal *journal)
{
    if (journal->syncer_done)
        event_free(journal->syncer_done);
    if (journal->poll_timer)
        event_free(journal->poll_timer);
    syncer_stop(&journal->syncer);
    disk_space_close(&journal->space);
    journal_files_close(&journal->files);
    rdzv_buffer_free(&journal->syncer.block);
    archive_finish(&journal->archive);
    free(journal);
}

enum rdzv_status journal_start(struct loop *loop, const struct journal_files *files,
                               struct journal **out)
{
    struct journal *journal = calloc(1, sizeof(*journal));
    off_t size = lseek(files->journal, 0, SEEK_END);
    enum rdzv_status status = size < 0  ? rdzv_fail_errno("find the end of the journal")
                              : journal ? syncer_start(&journal->syncer)
                                        : rdzv_fail_nomem("the journal");

    if (status != RDZV_OK) {
        free(journal);
        journal_files_close(files);
        return status;
    }
    journal->recorder = (struct recorder){.reserve = reserve, .record = record, .commit = commit};
    journal->loop = loop;
    journal->files = *files;
    journal->recorder.has_lease = files->term >= 0;
    journal->syncer.files = *files;
    journal->stored_size = (uint64_t)size;
    journal->has_gap = files->version < FORMAT_VERSION || files->is_inherited;
    journal->needs_sync = true;
    journal->compaction_failed_ms = RDZV_NEVER;
    disk_space_open(&journal->space, loop->core, work_folder(files), files->journal,
                    files->snapshot_size);
    journal->space.commands_size = (uint64_t)size - files->snapshot_size;
    status = watch_syncer(journal);
    if (status != RDZV_OK) {
        journal_free(journal);
        return status;
    }
    loop->core->recorder = &journal->recorder;
    *out = journal;
    return RDZV_OK;
}

enum rdzv_status journal_check_room(const struct journal *journal)
{
    return journal && journal->has_gap ? disk_space_check_snapshot(&journal->space) : RDZV_OK;
}

void journal_close(struct journal *journal)
{
    if (!journal)
        return;

    bool had_failed = journal->has_failed;
    if (journal_settle(journal) != RDZV_OK && !had_failed)
        log_line(journal->loop->logger, RDZV_LOG_ERROR, "%s", rdzv_errmsg());
    journal->loop->core->recorder = NULL;
    journal_free(journal);
}
