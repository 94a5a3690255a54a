/* SPDX-License-Identifier: MIT */
/*
 * Hierarchical memory accounting, as in cgroups: a job's account is under its owner's, and that is
 * under the daemon's. A request is admitted once, on an estimate, before it changes anything. Its
 * allocations are then charged exactly and no quota refuses them, so no change stops halfway.
 */
#pragma once

#include <rdzv/rdzv.h>

struct account {
    struct account *parent; /* Every charge goes to the parent too. */
    const char *limit_name; /* The setting that an error tells people to raise. */
    const uint64_t *limit;  /* Borrowed from the settings, so that it follows them; may be NULL. */
    uint64_t used;
    bool closed;

    struct heap *shared_heap; /* The heap of the root account. */
    struct heap *own_heap;    /* Only of a large account, so that its end frees whole pages. */
};

/** The struct is charged to @p parent. NULL makes a root, whose tree only one thread may use. */
struct account *account_new(struct account *parent, const char *limit_name, const uint64_t *limit);

/** Move the account and its charges under @p parent, which must have the same root. */
void account_move(struct account *account, struct account *parent);

/** Close the account. It is freed with its last allocation, which may outlive its job. */
void account_close(struct account *account);

/** RDZV_OK if @p size more bytes fit this account and its parents; otherwise RDZV_ERR_LIMIT. */
enum rdzv_status account_admit(const struct account *account, uint64_t size);

/** Whether this account or a parent is far past its limit. */
bool account_is_overdrawn(const struct account *account);

/** Like malloc(), but aligned to 8 bytes. Release with account_free(). */
void *account_alloc(struct account *account, size_t size);

/** Like calloc(). */
void *account_zalloc(struct account *account, size_t size);

/** The size that @p memory was allocated with. */
size_t account_size_of(const void *memory);

/** Accepts NULL. */
void account_free(void *memory);

/** Charge @p size bytes without allocating them. The account can then never be freed. */
void account_charge(struct account *account, uint64_t size);

/** Refund @p memory for a moment. Call account_recharge() before freeing it. */
void account_uncharge(const void *memory);
void account_recharge(const void *memory);

/** The page cache that all the accounts under one root share. */
struct pages *account_pages(const struct account *account);
