/* SPDX-License-Identifier: MIT */
/*
 * Two semaphores pass an operation to the thread and back, so nothing else needs a lock. The thread
 * touches only the syncer and its files, and allocates no memory.
 */
#include "daemon/journal/syncer.h"

#include <errno.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "common/error.h"
#include "common/io.h"
#include "common/thread.h"
#include "daemon/journal/blocks.h"
#include "daemon/journal/disk_space.h"
#include "daemon/journal/term.h"

bool write_block(int fd, struct rdzv_buffer *block)
{
    block_seal(block->data, block->size);
    return rdzv_write_all(fd, block->data, block->size);
}

/* The journal keeps its descriptor's number, through which the loop still allocates space. */
static bool replace_journal(struct syncer *syncer)
{
    struct compaction_result *result = &syncer->compaction;
    const struct journal_files *files = &syncer->files;
    int error = 0;

    if (!result->error &&
        !(new_journal_copy_tail(syncer->new_journal, files->journal, &result->copied_to) &&
          fdatasync(syncer->new_journal) == 0))
        result->error = errno;
    if (!result->error && !new_journal_publish(files, syncer->new_journal))
        error = errno;
    if (result->error || error)
        new_journal_discard(work_folder(files), syncer->new_journal);
    else
        close(syncer->new_journal);
    disk_space_renew(work_folder(files), files->journal, syncer->spare, syncer->spare_size);
    errno = error;
    return !error;
}

/* Sets errno on failure. */
static bool run_op(struct syncer *syncer)
{
    int journal = syncer->files.journal;

    switch (syncer->op) {
    case SYNCER_APPEND:
        return write_block(journal, &syncer->block) && fdatasync(journal) == 0;
    case SYNCER_SYNC:
        return fdatasync(journal) == 0;
    case SYNCER_REPLACE:
        return replace_journal(syncer);
    default:
        return true;
    }
}

static void take(sem_t *semaphore)
{
    while (sem_wait(semaphore) != 0 && errno == EINTR)
        continue;
}

static void *work(void *context)
{
    struct syncer *syncer = context;

    for (take(&syncer->has_op); syncer->op; take(&syncer->has_op)) {
        int term = syncer->files.term;

        syncer->error = run_op(syncer) ? 0 : errno;
        syncer->renewal_error =
            syncer->error || term < 0 || term_renew(term, &syncer->lease_end_ms) ? 0 : errno;
        sem_post(&syncer->has_result);
        eventfd_write(syncer->wake_fd, 1); /* It fails only if the count reaches 2^64. */
    }
    return NULL;
}

enum rdzv_status syncer_start(struct syncer *syncer)
{
    if (sem_init(&syncer->has_op, 0, 0) != 0 || sem_init(&syncer->has_result, 0, 0) != 0)
        return rdzv_fail_errno("make a semaphore for the journal's thread");
    syncer->wake_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (syncer->wake_fd < 0)
        return rdzv_fail_errno("make an eventfd for the journal's thread");

    enum rdzv_status status = rdzv_thread_start(&syncer->thread, "rdzv-sync", work, syncer);
    if (status != RDZV_OK)
        close(syncer->wake_fd);
    return status;
}

void syncer_run(struct syncer *syncer, enum syncer_op op)
{
    syncer->op = op;
    sem_post(&syncer->has_op);
}

bool syncer_is_done(struct syncer *syncer)
{
    int results = 0;

    return sem_getvalue(&syncer->has_result, &results) == 0 && results > 0;
}

int syncer_finish(struct syncer *syncer)
{
    take(&syncer->has_result);
    syncer->op = SYNCER_IDLE;
    return syncer->error;
}

void syncer_stop(struct syncer *syncer)
{
    syncer_run(syncer, SYNCER_IDLE);
    pthread_join(syncer->thread, NULL);
    sem_destroy(&syncer->has_op);
    sem_destroy(&syncer->has_result);
    close(syncer->wake_fd);
}
