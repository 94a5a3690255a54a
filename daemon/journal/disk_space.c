/* SPDX-License-Identifier: MIT */
/*
 * Allocated space is a promise only on some file systems: one that copies on write can fail a write
 * all the same. So this keeps that rare, and journal.c survives it.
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
    /* For what cannot be refused: each wait may time out, each rank be lost, and so on. */
    MARGIN = 64 * 1024,
    MARGIN_PER_OBJECT = 256,
    PARTLY_USED_BLOCKS = 16 * 1024,
    /* A compaction for space must gain this part of the file, or one would follow another. */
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

/* The size stays, so that the end of the file is the end of the journal. */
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
    /* Where nothing can be allocated, the volume must have room for the file and for a copy. */
    errno = ENOSPC;
    return free_space(fd) > to + (to - from);
}

static void trim(int fd)
{
    struct stat file;

    if (fstat(fd, &file) == 0 && ftruncate(fd, file.st_size) != 0)
        return; /* It then keeps what it has, which does no harm. */
}

/* Sets errno on failure. It asks first, since a failed fallocate() may keep all that it found. */
static bool extend(struct room *room, int fd, uint64_t *has, uint64_t needed)
{
    if (needed <= *has)
        return true;
    room->free = free_space(room->folder);
    errno = ENOSPC;
    if (needed - *has > room->free)
        return false;

    uint64_t ahead = MIN(STEP, (room->free - (needed - *has)) / LEAST_GAIN_DIVISOR);
    if (allocate(fd, *has, needed + ahead))
        *has = needed + ahead;
    else if (allocate(fd, *has, needed))
        *has = needed;
    return needed <= *has;
}

static bool extend_spare(struct room *room, uint64_t needed)
{
    if (room->spare < 0)
        room->spare = spare_open(room->folder);
    return room->spare >= 0 && extend(room, room->spare, &room->in_spare, needed);
}

void room_measure(struct room *room)
{
    /* Unless it was renewed after a compaction, the descriptor is a draft's or the journal's. */
    if (faccessat(room->folder, SPARE_FILE, F_OK, 0) != 0) {
        room_close(room);
        room->spare = spare_open(room->folder);
    }
    room->in_journal = allocated(room->journal);
    room->in_spare = allocated(room->spare);
    room->free = free_space(room->folder);
}

void room_open(struct room *room, const struct core *core, int folder, int journal,
               uint64_t snapshot_size)
{
    *room = (struct room){
        .core = core,
        .folder = folder,
        .journal = journal,
        .spare = spare_open(folder),
        .snapshot_size = snapshot_size,
    };
    room_measure(room);
}

void room_close(struct room *room)
{
    if (room->spare >= 0)
        close(room->spare);
}

static uint64_t margin(const struct core *core)
{
    return MARGIN + (uint64_t)MARGIN_PER_OBJECT * (core->clients.count + core->members.count +
                                                   core->waiter_count + core->jobs.count);
}

static uint64_t journal_size(const struct room *room)
{
    return room->snapshot_size + room->commands_size;
}

/* A snapshot is seldom larger than the journal that it replaces, or than the state in memory. */
static uint64_t estimate_snapshot(const struct room *room)
{
    return MIN(journal_size(room), room->core->memory->used + room->snapshot_excess);
}

uint64_t room_for_snapshot(const struct room *room)
{
    uint64_t size = estimate_snapshot(room);

    return size + size / LEAST_GAIN_DIVISOR + margin(room->core);
}

bool room_secure_spare(struct room *room)
{
    return extend_spare(room, room_for_snapshot(room)) ||
           extend_spare(room, estimate_snapshot(room));
}

/* The spare comes first: a compaction can store what the journal has no room for. */
static bool extend_journal(struct room *room, uint64_t needed)
{
    if (needed > room->in_journal)
        room_secure_spare(room);
    return extend(room, room->journal, &room->in_journal, needed);
}

bool room_fits_commands(struct room *room)
{
    return extend_journal(room, journal_size(room));
}

static bool make_room_to_grow(struct room *room, size_t size)
{
    uint64_t for_snapshot = room_for_snapshot(room) + size;

    return extend_spare(room, for_snapshot) &&
           (extend_journal(room, journal_size(room) + size + margin(room->core)) ||
            for_snapshot <= room->in_journal);
}

static enum rdzv_status refuse(struct room *room, size_t size)
{
    rdzv_set_errmsg_errno(
        "the daemon refuses writes, since its journal has no room for %zu more bytes", size);
    rdzv_set_errmsg(
        "%s; delete keys, destroy a job, or free some space on the disk of its state-dir",
        rdzv_errmsg());
    if (!room->refused_size)
        log_rationed(room->core->logger, room->core->now_ms, "%s", rdzv_errmsg());
    room->refused_size = size;
    return RDZV_ERR_LIMIT;
}

enum rdzv_status room_admit(struct room *room, size_t size, bool frees)
{
    uint64_t in_both = room->in_journal + room->in_spare;

    if (frees)
        return extend_journal(room, journal_size(room) + size) || room_secure_spare(room)
                   ? RDZV_OK
                   : refuse(room, size);
    if (!make_room_to_grow(room, size))
        return refuse(room, size);
    /* That a smaller write still fits does not show that anything has changed. */
    if (room->refused_size &&
        (size >= room->refused_size || room->in_journal + room->in_spare >= in_both + MARGIN)) {
        log_line(room->core->logger, RDZV_LOG_INFO, "the journal has room again");
        room->refused_size = 0;
    }
    return RDZV_OK;
}

bool room_wants_compaction(const struct room *room, uint64_t compact_after)
{
    uint64_t size = journal_size(room);
    uint64_t garbage = size - estimate_snapshot(room);

    if (room->refused_size)
        return MAX(garbage, room->commands_size) >= MAX(MARGIN, size / LEAST_GAIN_DIVISOR);
    if (room->free < size)
        compact_after = MIN(compact_after, MARGIN);
    return MAX(garbage, room->commands_size) >= MAX(compact_after, size / 2);
}

void room_prepare_snapshot(struct room *room, bool has_gap)
{
    room->commands_at_snapshot = room->commands_size;
    room->memory_at_snapshot = room->core->memory->used;
    if (has_gap && !extend_spare(room, room_for_snapshot(room))) {
        trim(room->journal);
        room_measure(room);
    }
    /* A full btrfs refuses to write into allocated space, but can use it once it is free. */
    if (room->had_failed_write)
        trim(room->spare);
}

void room_adopt_snapshot(struct room *room, uint64_t size)
{
    log_line(room->core->logger, RDZV_LOG_DEBUG,
             "compacted the journal from %" PRIu64 " to %" PRIu64 " bytes",
             room->snapshot_size + room->commands_at_snapshot, size);
    room->snapshot_size = size;
    room->snapshot_excess = size - MIN(size, room->memory_at_snapshot);
    room->commands_size -= room->commands_at_snapshot;
    room->had_failed_write = false;
    room_measure(room);
}

enum rdzv_status room_check_snapshot(const struct room *room)
{
    uint64_t unused = room->in_spare + room->in_journal - MIN(room->in_journal, journal_size(room));
    /* The margin can wait until the old file is gone, and may be all that a full volume has. */
    uint64_t needed = room_for_snapshot(room) - MARGIN + PARTLY_USED_BLOCKS;

    if (needed <= unused || needed - unused <= room->free)
        return RDZV_OK;
    return rdzv_fail(RDZV_ERR_LIMIT,
                     "writing the journal anew needs %" PRIu64 " bytes, and its disk has %" PRIu64
                     ": destroy a job, or free some space there",
                     needed, unused + room->free);
}

void room_renew(int folder, int journal, int spare, uint64_t size)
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
