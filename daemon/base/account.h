/* SPDX-License-Identifier: MIT */
/*
 * Memory that is charged to somebody. A request is admitted once, on an estimate, before it changes
 * anything. What it then allocates is charged exactly and never refused, so no change stops
 * halfway.
 */
#pragma once

#include <rdzv/rdzv.h>

struct account {
    struct account *parent; /* Is charged too. */
    const char *limit_name; /* The setting that an error tells people to raise. */
    const uint64_t *limit;  /* Borrowed from the settings, so that it follows them; may be NULL. */
    uint64_t used;
    bool closed;

    struct heap *shared_heap; /* The root's. */
    struct heap *own_heap;    /* Once it has grown large: its pages then go when it does. */
};

/** The account itself is charged to @p parent. With NULL it is a root, for one thread to use. */
struct account *account_new(struct account *parent, const char *limit_name, const uint64_t *limit);

/** Put the account, and all that it has been charged, under @p parent, which has the same root. */
void account_move(struct account *account, struct account *parent);

/** Give up the account. It is freed with its last allocation, which may outlive its job. */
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

/** Count @p size bytes that nobody has allocated. The account can then never be freed. */
void account_charge(struct account *account, uint64_t size);

/** Leave @p memory out of all totals for a moment. It must be counted again before it is freed. */
void account_waive(const void *memory);
void account_count_again(const void *memory);

/** Where all the accounts under a root get their memory. */
struct pages *account_pages(const struct account *account);
