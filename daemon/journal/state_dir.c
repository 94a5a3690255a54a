/* SPDX-License-Identifier: MIT */
/* Creates, locks, syncs and renames the files of the state folder. */
#include "daemon/journal/state_dir.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/error.h"
#include "common/io.h"
#include "daemon/journal/blocks.h"
#include "daemon/journal/snapshot.h"
#include "daemon/journal/snapshot_torch.h"

/* Locking is retried, since a daemon that was just killed, or its child, may still hold on. */
enum {
    LOCK_ATTEMPTS = 100,
    LOCK_PAUSE_MS = 10
};

static bool try_flock(int fd)
{
    return flock(fd, LOCK_EX | LOCK_NB) == 0;
}

/* Like flock(), an OFD lock survives an exec, and a child's closing of its descriptor. */
static bool try_fcntl(int fd)
{
    return fcntl(fd, F_OFD_SETLK, &(struct flock){.l_type = F_WRLCK}) == 0;
}

/* Where a folder cannot be locked, no daemon that relies on that lock can be running. */
static bool try_folder_lock(int fd)
{
    return try_flock(fd) || errno != EWOULDBLOCK;
}

static enum rdzv_status fail_to_lock(const char *name)
{
    bool lacks_locks = errno == ENOLCK || errno == ENOSYS || errno == EOPNOTSUPP || errno == EINVAL;
    enum rdzv_status status = rdzv_fail_errno("lock the state folder %s", name);

    return lacks_locks
               ? rdzv_fail_reworded(
                     status, "%s; choose a file system that has locks, or mount it with them",
                     rdzv_errmsg())
               : status;
}

static enum rdzv_status lock(bool (*try_lock)(int fd), int fd, const char *name, int attempts)
{
    for (int attempt = 0; attempt < attempts; attempt++) {
        if (attempt > 0)
            poll(NULL, 0, LOCK_PAUSE_MS);
        if (try_lock(fd))
            return RDZV_OK;
        if (errno != EWOULDBLOCK && errno != EACCES)
            return fail_to_lock(name);
    }
    return rdzv_fail(RDZV_ERR_CONFLICT,
                     "the state folder %s is locked by another rdzvd: stop that, or choose another "
                     "folder, or give both --standby",
                     name);
}

/*
 * Network file systems share locks only on regular files, and NFS only on those open for writing.
 * GPFS shares only fcntl() locks, and some FUSE file systems drop those when the holder forks. So
 * both kinds are taken, each on its own file, since NFS and SMB turn one kind into the other.
 */
static const struct {
    const char *file;
    bool (*try_lock)(int fd);
} lock_kinds[STATE_DIR_LOCKS] = {{"lock.flock", try_flock}, {"lock.fcntl", try_fcntl}};

/* A full XFS creates no file, not even an empty one. */
static enum rdzv_status fail_to_open(const char *file, const char *name)
{
    bool is_full = errno == ENOSPC || errno == EDQUOT;
    enum rdzv_status status = rdzv_fail_errno("open %s in the state folder %s", file, name);

    if (!is_full)
        return status;
    return rdzv_fail(status, "%s; free a megabyte there, or move the folder to a larger volume",
                     rdzv_errmsg());
}

static enum rdzv_status lock_files(int folder, const char *name, int attempts,
                                   int out[STATE_DIR_LOCKS])
{
    enum rdzv_status status = RDZV_OK;

    for (size_t i = 0; i < STATE_DIR_LOCKS; i++)
        out[i] = -1;
    for (size_t i = 0; i < STATE_DIR_LOCKS && status == RDZV_OK; i++) {
        const char *file = lock_kinds[i].file;

        out[i] = openat(folder, file, O_RDWR | O_CREAT | O_CLOEXEC, S_IRUSR | S_IWUSR);
        status = out[i] >= 0 ? lock(lock_kinds[i].try_lock, out[i], name, attempts)
                             : fail_to_open(file, name);
    }
    return status;
}

enum rdzv_status state_dir_lock(int folder, const char *name, int out[STATE_DIR_LOCKS])
{
    return lock_files(folder, name, LOCK_ATTEMPTS, out);
}

/* Release 0.1.0 takes only this lock, and must be kept out too. */
enum rdzv_status state_dir_lock_locally(int folder, const char *name)
{
    return lock(try_folder_lock, folder, name, LOCK_ATTEMPTS);
}

enum rdzv_status state_dir_try_lock(struct journal_files *files, const char *name)
{
    enum rdzv_status status = lock(try_folder_lock, files->folder, name, 1);

    return status == RDZV_OK ? lock_files(files->folder, name, 1, files->locks) : status;
}

/* The folder holds every job's data. A shared one such as /tmp is refused, not made private. */
static enum rdzv_status make_private(int folder, const char *name)
{
    struct stat state;

    if (fstat(folder, &state) != 0)
        return rdzv_fail_errno("examine the state folder %s", name);
    if (state.st_uid != geteuid() || (state.st_mode & S_IWOTH))
        return rdzv_fail(RDZV_ERR_DENIED,
                         "the state folder %s belongs to another user, or anybody may write in it: "
                         "give rdzvd a folder of its own",
                         name);
    if ((state.st_mode & (S_IRWXG | S_IRWXO)) && fchmod(folder, S_IRWXU) != 0)
        return rdzv_fail_errno("make the state folder %s private", name);
    return RDZV_OK;
}

enum rdzv_status state_dir_open(const char *path, bool may_create, int *out)
{
    const char *name = RDZV_ESCAPED(rdzv_str(path));

    *out = -1;
    if (may_create && mkdir(path, S_IRWXU) != 0 && errno != EEXIST)
        return rdzv_fail_errno("create the state folder %s", name);
    *out = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    return *out >= 0 ? make_private(*out, name) : rdzv_fail_errno("open the state folder %s", name);
}

/* The locks go last, so that the next daemon finds the rest closed. */
void journal_files_close(const struct journal_files *files)
{
    const int fds[] = {files->journal, files->term, files->locks[1], files->locks[0],
                       files->folder};

    for (size_t i = 0; i < ARRAY_SIZE(fds); i++) {
        if (fds[i] >= 0)
            close(fds[i]);
    }
}

bool state_dir_sync(int folder)
{
    /* If the parent is unreadable, the daemon did not create the folder there. */
    int parent = openat(folder, "..", O_RDONLY | O_DIRECTORY | O_CLOEXEC);

    if (parent >= 0) {
        fsync(parent); /* It fails on a read-only parent, which has nothing to lose. */
        close(parent);
    }
    return fsync(folder) == 0;
}

int spare_open(int folder)
{
    return openat(folder, SPARE_FILE, O_RDWR | O_CREAT | O_CLOEXEC, S_IRUSR | S_IWUSR);
}

int new_journal_create(int folder)
{
    struct stat spare;

    /* Not O_TRUNC: the child of a killed daemon may still be writing to the old one. */
    if (unlinkat(folder, NEW_JOURNAL_FILE, 0) != 0 && errno != ENOENT)
        return -1;
    /* A power cut can undo the rename and leave data in the spare, so use only an empty one. */
    if (fstatat(folder, SPARE_FILE, &spare, 0) == 0 &&
        (spare.st_size == 0 ? renameat(folder, SPARE_FILE, folder, NEW_JOURNAL_FILE)
                            : unlinkat(folder, SPARE_FILE, 0)) != 0)
        return -1;

    int new_journal = openat(folder, NEW_JOURNAL_FILE, O_RDWR | O_APPEND | O_CREAT | O_CLOEXEC,
                             S_IRUSR | S_IWUSR);
    if (new_journal < 0)
        new_journal_discard(folder, new_journal);
    return new_journal;
}

bool new_journal_write(int new_journal, struct core *core, struct loop *loop, uint64_t *size)
{
    struct archive archive = {.fd = new_journal, .written = FILE_HEADER_SIZE};
    uint8_t header[FILE_HEADER_SIZE];

    file_header_encode(header, JOURNAL_MAGIC, FORMAT_VERSION);
    if (!rdzv_write_all(new_journal, header, sizeof(header)))
        return false;
    snapshot_save(&archive, core, false);
    if (archive_flush(&archive) && loop)
        resting_ports_save(&archive, loop);

    bool saved = archive_flush(&archive);
    *size = archive.written;
    archive_finish(&archive);
    return saved;
}

bool new_journal_copy_tail(int new_journal, int journal, uint64_t *offset)
{
    uint8_t bytes[64 * 1024];
    struct stat file;

    /* Copy only up to the present end, or the copy might never catch up with a busy journal. */
    if (fstat(journal, &file) != 0)
        return false;
    while (*offset < (uint64_t)file.st_size) {
        ssize_t count = pread(journal, bytes, sizeof(bytes), (off_t)*offset);

        if (count == 0)
            errno = EIO;
        if (count <= 0 || !rdzv_write_all(new_journal, bytes, (size_t)count))
            return false;
        *offset += (uint64_t)count;
    }
    return true;
}

/*
 * The old journal is closed first. NFS renames over an open file in two steps, with no journal in
 * between, and the first step would work for a fenced daemon too.
 */
bool new_journal_publish(const struct journal_files *files, int new_journal)
{
    if (files->journal >= 0 && dup3(new_journal, files->journal, O_CLOEXEC) < 0)
        return false;
    if (renameat(work_folder(files), NEW_JOURNAL_FILE, files->folder, JOURNAL_FILE) == 0)
        return fsync(files->folder) == 0;
    /* The descriptor would hold the space that the next snapshot needs. */
    if (errno == ENOSPC || errno == EDQUOT)
        errno = ftruncate(new_journal, 0) == 0 ? ENOSPC : errno;
    return false;
}

void new_journal_discard(int folder, int new_journal)
{
    int error = errno;

    unlinkat(folder, NEW_JOURNAL_FILE, 0);
    if (new_journal >= 0)
        close(new_journal);
    errno = error;
}

bool state_dir_write_journal(struct journal_files *files, struct loop *loop, uint64_t *size)
{
    int new_journal = new_journal_create(work_folder(files));

    if (new_journal < 0)
        return false;
    if (!new_journal_write(new_journal, loop->core, loop, size) || fdatasync(new_journal) != 0 ||
        !new_journal_publish(files, new_journal)) {
        new_journal_discard(work_folder(files), new_journal);
        return false;
    }
    if (files->journal < 0)
        files->journal = new_journal;
    else
        close(new_journal);
    return true;
}
