/* SPDX-License-Identifier: MIT */
/* Loads the journal at the start, and handles one that is missing, torn or damaged. */
#include "daemon/journal/recover.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/error.h"
#include "daemon/journal/blocks.h"
#include "daemon/journal/restore.h"
#include "daemon/journal/shared_dir.h"
#include "daemon/net/torch_ports.h"

struct recovery {
    struct loop *loop;
    struct settings *settings;
    const char *folder_name;    /* Escaped. */
    struct journal_files files; /* The journal is -1 if there is none that can be continued. */
};

static enum rdzv_status write_anew(struct recovery *recovery)
{
    recovery->files.version = FORMAT_VERSION;
    recovery->files.is_inherited = false;
    return state_dir_write_journal(&recovery->files, recovery->loop, &recovery->files.snapshot_size)
               ? RDZV_OK
               : rdzv_fail_errno("write %s/" JOURNAL_FILE, recovery->folder_name);
}

static enum rdzv_status salvage(struct recovery *recovery)
{
    struct core *core = recovery->loop->core;
    /* Skip the numbers that the lost commands gave out, or old tokens would open new jobs. */
    const uint64_t more_than_were_lost = UINT64_C(1) << 40;

    log_line(core->logger, RDZV_LOG_WARNING,
             "%s. Salvaging the keys from before that; every client is forgotten, and the file is "
             "kept as " DAMAGED_FILE,
             rdzv_errmsg());
    if ((unlinkat(recovery->files.folder, DAMAGED_FILE, 0) != 0 && errno != ENOENT) ||
        linkat(recovery->files.folder, JOURNAL_FILE, recovery->files.folder, DAMAGED_FILE, 0) != 0)
        return rdzv_fail_errno("keep %s/" DAMAGED_FILE, recovery->folder_name);
    core->last_number += more_than_were_lost;
    close(recovery->files.journal);
    recovery->files.journal = -1;
    return RDZV_OK;
}

static enum rdzv_status drop_torn_block(const struct recovery *recovery,
                                        const struct restore *restore)
{
    log_line(recovery->loop->logger, RDZV_LOG_WARNING,
             "%s/" JOURNAL_FILE ": dropped a torn last record, of %zu bytes at offset %zu",
             recovery->folder_name, restore->file.size - restore->good_size, restore->good_size);
    if (!recovery->files.is_inherited &&
        (ftruncate(recovery->files.journal, (off_t)restore->good_size) != 0 ||
         fdatasync(recovery->files.journal) != 0))
        return rdzv_fail_errno("shorten %s/" JOURNAL_FILE, recovery->folder_name);
    return RDZV_OK;
}

static enum rdzv_status load(struct recovery *recovery)
{
    struct restore restore = {.core = recovery->loop->core,
                              .loop = recovery->loop,
                              .settings = &recovery->settings->core,
                              .copies = recovery->files.is_inherited};

    /* Another machine wrote the file. The answer to a change refreshes this one's cached size. */
    if ((recovery->files.is_inherited && futimens(recovery->files.journal, NULL) != 0) ||
        !restore_from(&restore, recovery->files.journal))
        return rdzv_fail_errno("read %s/" JOURNAL_FILE, recovery->folder_name);

    enum rdzv_status status = restore_journal(&restore);
    recovery->files.snapshot_size = restore.snapshot_size;
    recovery->files.version = restore.version;
    if (status == RDZV_OK)
        return restore.good_size < restore.file.size ? drop_torn_block(recovery, &restore)
                                                     : RDZV_OK;

    rdzv_set_errmsg("%s/" JOURNAL_FILE ", %s", recovery->folder_name, rdzv_errmsg());
    if (status == RDZV_ERR_UNSUPPORTED || status == RDZV_ERR_NOMEM || status == RDZV_ERR_SYSTEM)
        return status;
    if (recovery->settings->salvage)
        return salvage(recovery);
    return rdzv_fail(status, "%s. The file is untouched; --salvage keeps what precedes the damage",
                     rdzv_errmsg());
}

static void reopen_ports(struct loop *loop)
{
    struct table_link *link;

    TABLE_FOREACH (link, &loop->core->jobs) {
        struct job *job = container_of(link, struct job, by_name);

        if (job->torch_port && port_reopen(loop, job) != RDZV_OK)
            log_line(loop->logger, RDZV_LOG_ERROR, "job %s is without its PyTorch port: %s",
                     job->name, rdzv_errmsg());
        /* PyTorch's connections are not journalled, so the job's ttl starts again. */
        if (job->torch_port)
            job_update_ttl(job);
        loop->last_port = MAX(loop->last_port, job->torch_port);
    }
}

static enum rdzv_status open_journal(struct recovery *recovery)
{
    enum rdzv_status status = RDZV_OK;

    /* A crash in a compaction leaves this. */
    unlinkat(work_folder(&recovery->files), NEW_JOURNAL_FILE, 0);
    recovery->files.journal =
        openat(recovery->files.folder, JOURNAL_FILE,
               O_CLOEXEC | (recovery->files.is_inherited ? O_RDONLY : O_RDWR | O_APPEND));
    if (recovery->files.journal >= 0)
        status = load(recovery);
    else if (errno != ENOENT || recovery->files.must_exist)
        status = rdzv_fail_errno("open %s/" JOURNAL_FILE, recovery->folder_name);
    return status == RDZV_OK && recovery->files.journal < 0 ? write_anew(recovery) : status;
}

/*
 * A killed daemon may have left commands or a rename unsynced, so sync them before they are served.
 * A full disk does not stop the start, since only a running daemon can free the journal's space.
 */
static enum rdzv_status store_what_was_loaded(const struct recovery *recovery,
                                              struct journal *journal)
{
    const struct logger *logger = recovery->loop->logger;

    if (recovery->files.version < FORMAT_VERSION)
        log_line(logger, RDZV_LOG_INFO, "rewriting the journal from format %u to format %d",
                 recovery->files.version, FORMAT_VERSION);
    if (recovery->settings->sync != SYNC_NEVER && !state_dir_sync(recovery->files.folder))
        return rdzv_fail_errno("sync the state folder %s", recovery->folder_name);

    enum rdzv_status status = journal_settle(journal);
    /* A crash during a compaction loses the spare. Reserve its space before others take it. */
    if (status == RDZV_OK)
        disk_space_secure_spare(&journal->space);
    if (status == RDZV_ERR_LIMIT)
        log_line(logger, RDZV_LOG_WARNING, "%s", rdzv_errmsg());
    else if (status != RDZV_OK)
        return status;
    return recovery->files.term < 0
               ? shared_dir_unshare(recovery->files.folder, recovery->folder_name)
               : RDZV_OK;
}

static enum rdzv_status lock_alone(struct recovery *recovery)
{
    struct journal_files *files = &recovery->files;
    enum rdzv_status status = state_dir_lock(files->folder, recovery->folder_name, files->locks);

    return status == RDZV_OK ? shared_dir_fence(files, recovery->folder_name) : status;
}

enum rdzv_status recover(struct loop *loop, struct settings *settings,
                         const struct journal_files *files, struct journal **out)
{
    struct recovery recovery = {
        .loop = loop,
        .settings = settings,
        .folder_name = RDZV_ESCAPED(rdzv_str(settings->state_dir)),
        .files = *files,
    };
    enum rdzv_status status = files->term < 0 ? lock_alone(&recovery) : RDZV_OK;

    if (status == RDZV_OK)
        status = open_journal(&recovery);
    if (status != RDZV_OK) {
        journal_files_close(&recovery.files);
        return status;
    }

    status = journal_start(loop, &recovery.files, out);
    if (status == RDZV_OK)
        status = store_what_was_loaded(&recovery, *out);
    if (status != RDZV_OK)
        return status;
    reopen_ports(loop);
    restore_await_clients(loop->core);
    log_line(loop->logger, RDZV_LOG_INFO, "state in %s: jobs %zu, clients %zu",
             recovery.folder_name, loop->core->jobs.count, loop->core->clients.count);
    return RDZV_OK;
}
