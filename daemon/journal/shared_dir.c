/* SPDX-License-Identifier: MIT */
/* Each attempt opens everything anew, so that no descriptor outlives an outage of the storage. */
#include "daemon/journal/shared_dir.h"

#include <errno.h>
#include <fcntl.h>
#include <openssl/sha.h>
#include <poll.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/error.h"
#include "common/io.h"
#include "daemon/journal/blocks.h"
#include "daemon/journal/term.h"

#define NO_KEY "none"

enum {
    CONNECT_MS = 1500 /* Outlasts one lost SYN. */
};

enum rdzv_status shared_dir_identify_key(const struct rdzv_token *key, char out[KEY_ID_SIZE])
{
    uint8_t hash[SHA256_DIGEST_LENGTH];

    snprintf(out, KEY_ID_SIZE, NO_KEY);
    if (key->kind == RDZV_TOKEN_NONE)
        return RDZV_OK;
    if (!SHA256(key->secret, sizeof(key->secret), hash))
        return rdzv_fail_openssl(RDZV_ERR_SYSTEM, "hash the cluster key");
    for (size_t i = 0; i < sizeof(hash); i++)
        snprintf(out + 2 * i, KEY_ID_SIZE - 2 * i, "%02x", hash[i]);
    return RDZV_OK;
}

/* Returns how many bytes the file began with, or -1 with errno. */
static ssize_t read_start(int folder, const char *file, void *bytes, size_t size)
{
    int fd = openat(folder, file, O_RDONLY | O_CLOEXEC);

    if (fd < 0)
        return -1;

    ssize_t count = read(fd, bytes, size);
    int error = errno;
    close(fd);
    errno = error;
    return count;
}

static enum rdzv_status check_key_id(int folder, const char *name, const char *key_id, bool *exists)
{
    char stored[KEY_ID_SIZE] = "";

    *exists = read_start(folder, KEY_ID_FILE, stored, sizeof(stored) - 1) >= 0;
    if (!*exists)
        return errno == ENOENT ? RDZV_OK : rdzv_fail_errno("read %s/" KEY_ID_FILE, name);
    if (strcmp(stored, key_id) == 0)
        return RDZV_OK;
    return rdzv_fail(RDZV_ERR_INVALID,
                     "the state folder %s is served %s, so this daemon would refuse its jobs: give "
                     "both head nodes the same key-file. To change the cluster's key, stop both "
                     "daemons, and remove " KEY_ID_FILE " from that folder",
                     name,
                     strcmp(stored, NO_KEY) == 0   ? "without a cluster key"
                     : strcmp(key_id, NO_KEY) == 0 ? "with a cluster key"
                                                   : "with another cluster key");
}

enum rdzv_status shared_dir_check_key(int folder, const char *path, const struct rdzv_token *key)
{
    char key_id[KEY_ID_SIZE];
    enum rdzv_status status = shared_dir_identify_key(key, key_id);

    return status == RDZV_OK
               ? check_key_id(folder, RDZV_ESCAPED(rdzv_str(path)), key_id, &(bool){false})
               : status;
}

/* Damage is left to the load, which can salvage. */
static enum rdzv_status check_journal(struct lock_attempt *attempt, const char *name)
{
    uint8_t header[FILE_HEADER_SIZE];
    uint32_t version;
    ssize_t size = read_start(attempt->files.folder, JOURNAL_FILE, header, sizeof(header));

    if (size < 0 && errno != ENOENT)
        return rdzv_fail_errno("read %s/" JOURNAL_FILE, name);
    if (size < 0 && attempt->expects_journal)
        return rdzv_fail(RDZV_ERR_NOT_FOUND,
                         "%s has no " JOURNAL_FILE
                         ", though it should: mount the shared storage there, or restart both "
                         "daemons to begin with no jobs",
                         name);
    if (size < 0)
        return RDZV_OK;
    attempt->expects_journal = true;
    if (file_header_decode(rdzv_mem(header, (size_t)size), JOURNAL_MAGIC, &version) ==
        RDZV_ERR_UNSUPPORTED)
        return rdzv_fail(RDZV_ERR_UNSUPPORTED, "%s/" JOURNAL_FILE ": %s", name, rdzv_errmsg());
    return RDZV_OK;
}

static bool accepts(const struct rdzv_sockaddr *address)
{
    int fd = socket(address->any.sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    struct pollfd result = {.fd = fd, .events = POLLOUT};

    if (fd < 0)
        return false;

    bool has_connected = (connect(fd, &address->any, address->size) == 0 || errno == EINPROGRESS) &&
                         poll(&result, 1, CONNECT_MS) == 1 && result.revents == POLLOUT;
    close(fd);
    return has_connected;
}

/* A standby opens no port. So one that listens is active, on storage that this node has not got. */
static enum rdzv_status check_new_folder(struct lock_attempt *attempt, const char *name)
{
    for (size_t i = 0; i < attempt->others.count && !attempt->expects_journal; i++) {
        struct rdzv_sockaddr resolved[RDZV_RESOLVED_MAX];
        size_t count = 0;

        if (rdzv_address_resolve(&attempt->others.addresses[i], resolved, &count) != RDZV_OK)
            continue;
        for (size_t j = 0; j < count; j++)
            attempt->expects_journal |= accepts(&resolved[j]);
    }
    return attempt->expects_journal ? check_journal(attempt, name) : RDZV_OK;
}

/* It is renamed out of the term's subfolder, so it appears whole, and only while the term lasts. */
static enum rdzv_status write_key_id(const struct lock_attempt *attempt, const char *name)
{
    const struct journal_files *files = &attempt->files;
    int fd = openat(files->term, KEY_ID_FILE, O_WRONLY | O_CREAT | O_CLOEXEC, S_IRUSR | S_IWUSR);
    bool is_written = fd >= 0 && rdzv_write_all(fd, attempt->key_id, strlen(attempt->key_id)) &&
                      fdatasync(fd) == 0 &&
                      renameat(files->term, KEY_ID_FILE, files->folder, KEY_ID_FILE) == 0;
    enum rdzv_status status = is_written ? RDZV_OK : rdzv_fail_errno("write %s/" KEY_ID_FILE, name);

    if (fd >= 0)
        close(fd);
    return status;
}

static enum rdzv_status take_over(struct lock_attempt *attempt, const char *name)
{
    struct journal_files *files = &attempt->files;

    /* A daemon without standby kept these in the folder itself. They would only hold space. */
    unlinkat(files->folder, SPARE_FILE, 0);
    unlinkat(files->folder, NEW_JOURNAL_FILE, 0);

    enum rdzv_status status = term_begin(files->folder, name, &files->term);
    if (status == RDZV_OK && !attempt->is_shared)
        status = write_key_id(attempt, name);
    if (status == RDZV_OK)
        term_await_old_leases();
    files->is_inherited = true;
    files->must_exist = attempt->expects_journal;
    return status;
}

enum rdzv_status shared_dir_try_lock(struct lock_attempt *attempt)
{
    const char *name = RDZV_ESCAPED(rdzv_str(attempt->path));
    struct journal_files *files = &attempt->files;

    *files = JOURNAL_FILES_NONE;

    enum rdzv_status status = state_dir_open(attempt->path, attempt->may_create, &files->folder);
    if (status == RDZV_OK)
        status = check_journal(attempt, name);
    if (status == RDZV_OK)
        status = check_key_id(files->folder, name, attempt->key_id, &attempt->is_shared);
    if (status == RDZV_OK)
        status = state_dir_try_lock(files, name);
    if (status == RDZV_OK && !attempt->expects_journal)
        status = check_new_folder(attempt, name);
    if (status == RDZV_OK)
        status = take_over(attempt, name);
    if (status != RDZV_OK)
        journal_files_close(files);
    return status;
}

enum rdzv_status shared_dir_fence(struct journal_files *files, const char *name)
{
    enum rdzv_status status = term_end_all(files->folder, name, &files->is_inherited);

    files->is_inherited |= faccessat(files->folder, KEY_ID_FILE, F_OK, 0) == 0;
    if (status == RDZV_OK && files->is_inherited)
        term_await_old_leases();
    return status;
}

enum rdzv_status shared_dir_unshare(int folder, const char *name)
{
    if (unlinkat(folder, KEY_ID_FILE, 0) != 0 && errno != ENOENT)
        return rdzv_fail_errno("remove %s/" KEY_ID_FILE, name);
    return RDZV_OK;
}
