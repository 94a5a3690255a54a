/* SPDX-License-Identifier: MIT */
/*
 * Reserves space with fallocate(2). A copy-on-write file system can fail a write even into reserved
 * space, so this file only makes such failures rare, and journal.c recovers from them.
 */
#include "daemon/journal/disk_space.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "common/error.h"
#include "daemon/journal/state_dir.h"

enum {
    STEP = 4 * 1024 * 1024,
    /* Space for the commands that cannot be refused, such as timeouts and lost ranks. */
    MARGIN = 64 * 1024,
    MARGIN_PER_OBJECT = 256,
    PARTLY_USED_BLOCKS = 16 * 1024,
    /* A compaction for space must free this fraction of the file, or compactions would loop. */
    LEAST_GAIN_DIVISOR = 8,
};

bool is_lack_of_space(int error)
{
    return error == ENOSPC || error == EDQUOT || error == EFBIG;
}

static uint64_t free_space(int fd)
{
    struct statvfs volume;

    /* A file system without a size reports no blocks at all. */
    if (fstatvfs(fd, &volume) != 0 || volume.f_blocks == 0)
        return UINT64_MAX;
    return (uint64_t)volume.f_bavail * volume.f_frsize;
}

static uint64_t size_limit(void)
{
    struct rlimit limit;

    return getrlimit(RLIMIT_FSIZE, &limit) == 0 ? limit.rlim_cur : UINT64_MAX;
}

static uint64_t allocated(int fd)
{
    struct stat file;

    if (fstat(fd, &file) != 0)
        return 0;
    return MIN(MAX((uint64_t)file.st_size, (uint64_t)file.st_blocks * S_BLKSIZE), size_limit());
}

/* Keeps the file's size, so that the end of the file is still the end of the journal. */
static bool allocate(int fd, uint64_t from, uint64_t to)
{
    if (to > size_limit()) {
        errno = EFBIG;
        return false;
    }
    if (fallocate(fd, FALLOC_FL_KEEP_SIZE, (off_t)from, (off_t)(to - from)) == 0)
        return true;
    if (errno != EOPNOTSUPP)
        return false;
    /* Without fallocate(), require enough free space for the file and for a copy of it. */
    errno = ENOSPC;
    return free_space(fd) > to + (to - from);
}

/* Releases the space that is allocated past the end of the file. */
static void trim(int fd)
{
    struct stat file;

    if (fstat(fd, &file) == 0 && ftruncate(fd, file.st_size) != 0)
        return; /* The file keeps its space, which does no harm. */
}

/* Sets errno on failure. Checks free space first: a failed fallocate() may keep what it took. */
static bool extend(struct disk_space *space, int fd, uint64_t *has, uint64_t needed)
{
    if (needed <= *has)
        return true;
    space->free = free_space(space->folder);
    errno = ENOSPC;
    if (needed - *has > space->free)
        return false;

    uint64_t ahead = MIN(STEP, (space->free - (needed - *has)) / LEAST_GAIN_DIVISOR);
    if (allocate(fd, *has, needed + ahead))
        *has = needed + ahead;
    else if (allocate(fd, *has, needed))
        *has = needed;
    return needed <= *has;
}

static bool extend_spare(struct disk_space *space, uint64_t needed)
{
    if (space->spare < 0)
        space->spare = spare_open(space->folder);
    return space->spare >= 0 && extend(space, space->spare, &space->in_spare, needed);
}

void disk_space_measure(struct disk_space *space)
{
    /* If a compaction took the spare and made no new one, the descriptor now names a journal. */
    if (faccessat(space->folder, SPARE_FILE, F_OK, 0) != 0) {
        disk_space_close(space);
        space->spare = spare_open(space->folder);
    }
    space->in_journal = allocated(space->journal);
    space->in_spare = allocated(space->spare);
    space->free = free_space(space->folder);
}

void disk_space_open(struct disk_space *space, const struct core *core, int folder, int journal,
                     uint64_t snapshot_size)
{
    *space = (struct disk_space){
        .core = core,
        .folder = folder,
        .journal = journal,
        .spare = spare_open(folder),
        .snapshot_size = snapshot_size,
    };
    disk_space_measure(space);
}

void disk_space_close(struct disk_space *space)
{
    if (space->spare >= 0)
        close(space->spare);
}

/* The space to keep for the commands that cannot be refused. */
static uint64_t margin(const struct core *core)
{
    return MARGIN + (uint64_t)MARGIN_PER_OBJECT * (core->clients.count + core->members.count +
                                                   core->waiter_count + core->jobs.count);
}

static uint64_t journal_size(const struct disk_space *space)
{
    return space->snapshot_size + space->commands_size;
}

static uint64_t state_size(const struct core *core)
{
    return core->memory->used + core->history.size;
}

/* A snapshot is seldom larger than the journal that it replaces, or than the state in memory. */
static uint64_t estimate_snapshot(const struct disk_space *space)
{
    return MIN(journal_size(space), state_size(space->core) + space->snapshot_excess);
}

uint64_t disk_space_for_snapshot(const struct disk_space *space)
{
    uint64_t size = estimate_snapshot(space);

    return size + size / LEAST_GAIN_DIVISOR + margin(space->core);
}

bool disk_space_secure_spare(struct disk_space *space)
{
    return extend_spare(space, disk_space_for_snapshot(space)) ||
           extend_spare(space, estimate_snapshot(space));
}

/* The spare comes first: a compaction can store what the journal has no room for. */
static bool extend_journal(struct disk_space *space, uint64_t needed)
{
    if (needed > space->in_journal)
        disk_space_secure_spare(space);
    return extend(space, space->journal, &space->in_journal, needed);
}

bool disk_space_fits_commands(struct disk_space *space)
{
    return extend_journal(space, journal_size(space));
}

static bool make_room_to_grow(struct disk_space *space, size_t size)
{
    uint64_t for_snapshot = disk_space_for_snapshot(space) + size;

    return extend_spare(space, for_snapshot) &&
           (extend_journal(space, journal_size(space) + size + margin(space->core)) ||
            for_snapshot <= space->in_journal);
}

static enum rdzv_status refuse(struct disk_space *space, size_t size)
{
    /* The append will meet that error too, and the client then sends its request to the standby. */
    if (space->core->recorder->has_lease && !is_lack_of_space(errno))
        return RDZV_OK;
    rdzv_set_errmsg_errno(
        "the daemon refuses writes, since its journal has no room for %zu more bytes", size);
    rdzv_set_errmsg(
        "%s; delete keys, destroy a job, or free some space on the disk of its state-dir",
        rdzv_errmsg());
    if (!space->refused_size)
        log_ratelimited(space->core->logger, space->core->now_ms, "%s", rdzv_errmsg());
    space->refused_size = size;
    return RDZV_ERR_LIMIT;
}

enum rdzv_status disk_space_admit(struct disk_space *space, size_t size, bool frees)
{
    uint64_t in_both = space->in_journal + space->in_spare;

    if (frees)
        return extend_journal(space, journal_size(space) + size) || disk_space_secure_spare(space)
                   ? RDZV_OK
                   : refuse(space, size);
    if (!make_room_to_grow(space, size))
        return refuse(space, size);
    /* A smaller write may fit although no space was freed, so it does not end the shortage. */
    if (space->refused_size &&
        (size >= space->refused_size || space->in_journal + space->in_spare >= in_both + MARGIN)) {
        log_line(space->core->logger, RDZV_LOG_INFO, "the journal has room again");
        space->refused_size = 0;
    }
    return RDZV_OK;
}

bool disk_space_wants_compaction(const struct disk_space *space, uint64_t compact_after)
{
    uint64_t size = journal_size(space);
    uint64_t garbage = size - estimate_snapshot(space);

    if (space->refused_size)
        return MAX(garbage, space->commands_size) >= MAX(MARGIN, size / LEAST_GAIN_DIVISOR);
    if (space->free < size)
        compact_after = MIN(compact_after, MARGIN);
    return MAX(garbage, space->commands_size) >= MAX(compact_after, size / 2);
}

void disk_space_prepare_snapshot(struct disk_space *space, bool has_gap)
{
    space->commands_at_snapshot = space->commands_size;
    space->memory_at_snapshot = state_size(space->core);
    if (has_gap && !extend_spare(space, disk_space_for_snapshot(space))) {
        trim(space->journal);
        disk_space_measure(space);
    }
    /* A full btrfs refuses to write into allocated space, but can use it once it is free. */
    if (space->had_failed_write)
        trim(space->spare);
}

void disk_space_adopt_snapshot(struct disk_space *space, uint64_t size)
{
    log_line(space->core->logger, RDZV_LOG_DEBUG,
             "compacted the journal from %" PRIu64 " to %" PRIu64 " bytes",
             space->snapshot_size + space->commands_at_snapshot, size);
    space->snapshot_size = size;
    space->snapshot_excess = size - MIN(size, space->memory_at_snapshot);
    space->commands_size -= space->commands_at_snapshot;
    space->had_failed_write = false;
    disk_space_measure(space);
}

enum rdzv_status disk_space_check_snapshot(const struct disk_space *space)
{
    uint64_t unused =
        space->in_spare + space->in_journal - MIN(space->in_journal, journal_size(space));
    /*
     * Leave out the margin. It is not needed until the old journal is gone, and it may be all the
     * space that a full volume has.
     */
    uint64_t needed = disk_space_for_snapshot(space) - MARGIN + PARTLY_USED_BLOCKS;

    if (needed <= unused || needed - unused <= space->free)
        return RDZV_OK;
    return rdzv_fail(RDZV_ERR_LIMIT,
                     "writing the journal anew needs %" PRIu64 " bytes, and its disk has %" PRIu64
                     ": destroy a job, or free some space there",
                     needed, unused + space->free);
}

void disk_space_renew(int folder, int journal, int spare, uint64_t size)
{
    int fresh = spare >= 0 ? spare_open(folder) : -1;

    if (fresh < 0)
        return;
    if (dup3(fresh, spare, O_CLOEXEC) >= 0) {
        if (allocated(journal) > size + (uint64_t)2 * STEP) {
            trim(journal);
            allocate(journal, 0, size + STEP);
        }
        allocate(spare, 0, size);
    }
    close(fresh);
}
