/* SPDX-License-Identifier: MIT */
/*
 * Per-user quotas: an owner totals what one user holds across jobs, and exists while it holds
 * anything. All compute nodes count as one owner. So do the admin clients that use one job's token,
 * whose usage also counts against that job's quotas.
 */
#pragma once

#include "daemon/core/state.h"

struct owner {
    struct table_link by_key;
    uint64_t key;         /* The ID in the owner's struct identity. */
    struct owner *parent; /* For the holders of a token, the job's owner; may be NULL. */
    struct job *job;      /* For the holders of a token, its job. */
    struct account *account;
    size_t jobs, ports, admin_clients;
    size_t clients; /* Clients of its jobs, and admin clients that use its jobs' tokens. */
};

struct owner *owner_find(struct core *core, uint64_t key);

/** Find or add an owner; NULL if out of memory. If it stays unused, call owner_prune(). */
struct owner *owner_obtain(struct core *core, uint64_t key);

/** Change the owner's key to one that no other owner has. */
void owner_rekey(struct core *core, struct owner *owner, uint64_t key);

/** Refuse one more client, if the owner is at its limit. Accepts NULL. */
enum rdzv_status owner_check_client_limit(const struct core *core, const struct owner *owner);

/** Free the owner if it holds nothing. Accepts NULL. */
void owner_prune(struct core *core, struct owner *owner);
