/* SPDX-License-Identifier: MIT */
/* A state folder that a daemon shares with its standby: who may take it over, and how. */
#pragma once

#include "common/endpoint.h"
#include "common/token.h"
#include "daemon/journal/state_dir.h"

/* A hash of the cluster key. It also shows that the folder is shared. */
#define KEY_ID_FILE "key-id"

enum {
    KEY_ID_SIZE = 2 * RDZV_SECRET_SIZE + 1
};

/** One try at becoming the active daemon. */
struct lock_attempt {
    const char *path;
    char key_id[KEY_ID_SIZE];
    struct rdzv_endpoint others; /* If any of these listens, an empty folder is the wrong one. */
    bool may_create;             /* The folder, if it is absent. */
    bool expects_journal; /* Set once a journal has been seen. An unmounted volume has none. */

    /* Results. */
    bool is_shared;             /* The daemon that locked the folder last has standby set. */
    struct journal_files files; /* After a success: the folder, the locks and the term. */
};

/** Compute an attempt's key_id. @p key may be of the kind RDZV_TOKEN_NONE. */
enum rdzv_status shared_dir_identify_key(const struct rdzv_token *key, char out[KEY_ID_SIZE]);

/**
 * Check that this daemon could serve the folder. Then, if it is free, lock it, fence off the last
 * daemon, and wait out its lease. The storage may block this for any time.
 * @return RDZV_ERR_CONFLICT if the folder is locked. RDZV_ERR_INVALID or RDZV_ERR_UNSUPPORTED if
 *         this daemon is unfit for it.
 */
enum rdzv_status shared_dir_try_lock(struct lock_attempt *attempt);

/** Fail with RDZV_ERR_INVALID if the folder's jobs have tokens from another key. */
enum rdzv_status shared_dir_check_key(int folder, const char *path, const struct rdzv_token *key);

/**
 * For a daemon without standby that has locked a folder: fence off any daemon that shared it.
 * Sets files->is_inherited if so. Call shared_dir_unshare() once the journal has been loaded.
 */
enum rdzv_status shared_dir_fence(struct journal_files *files, const char *name);

enum rdzv_status shared_dir_unshare(int folder, const char *name);
