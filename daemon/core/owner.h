/* SPDX-License-Identifier: MIT */
/*
 * What one user holds across jobs, for quotas. It exists while it holds anything. The compute nodes
 * count as one user, and so do those who manage a job with its token, within that job's quotas.
 */
#pragma once

#include "daemon/core/state.h"

struct owner {
    struct table_link by_key;
    uint64_t key;         /* The ID of its identity. */
    struct owner *parent; /* For the holders of a token, the job's owner; may be NULL. */
    struct account *account;
    size_t jobs, ports, admin_clients;
    size_t clients; /* Those in its jobs, and the admin clients of its jobs' tokens. */
};

struct owner *owner_find(struct core *core, uint64_t key);

/** Find or add; NULL if out of memory. Count something in it, or else call owner_prune(). */
struct owner *owner_obtain(struct core *core, uint64_t key);

/** Give it a key that no other has. */
void owner_rekey(struct core *core, struct owner *owner, uint64_t key);

/** Refuse one more client, if the owner has all that it may. Accepts NULL. */
enum rdzv_status owner_check_client_limit(const struct core *core, const struct owner *owner);

/** Free it if it holds nothing. Accepts NULL. */
void owner_prune(struct core *core, struct owner *owner);
