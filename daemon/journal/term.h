/* SPDX-License-Identifier: MIT */
/*
 * Fencing, for a state folder that two machines share. Its lock only elects a daemon: storage may
 * pass the lock on, and later let the old holder write again.
 *
 * So each time that a daemon becomes active it begins a term, which is a subfolder of its own. It
 * makes new journals there, and holds a lease on a file there. The next daemon removes that
 * subfolder, after which the old one can neither renew its lease nor put a journal in place.
 */
#pragma once

#include <rdzv/rdzv.h>

enum {
    LEASE_MS = 1000, /* How long a renewal proves that no other daemon serves. */
    LEASE_RENEWAL_MS = LEASE_MS / 4,
};

/* In these three, @p name is the state folder's, escaped for messages. */

/**
 * End every other term, and begin one. Call term_await_old_leases() before reading the journal.
 * @param out Receives the subfolder's descriptor, which the caller closes.
 */
enum rdzv_status term_begin(int folder, const char *name, int *out);

/** For a daemon that has no standby. @p had_any tells whether there was a term to end. */
enum rdzv_status term_end_all(int folder, const char *name, bool *had_any);

/** Sleep until the leases of the terms that have just been ended have run out. */
void term_await_old_leases(void);

/**
 * Prove that the term has not ended, and so that any later daemon will load all that was synced
 * before this call. Sets errno on failure.
 * @param lease_end_ms Receives, by rdzv_boot_time_ms(), until when no other daemon can serve.
 */
bool term_renew(int term, uint64_t *lease_end_ms);

/** The error for a term_renew() that has just failed. */
enum rdzv_status term_fail_renewal(void);
