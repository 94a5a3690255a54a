/* SPDX-License-Identifier: MIT */
/* Charges and refunds accounts. Each allocation has a header that names its account. */
#include "daemon/base/account.h"

#include <inttypes.h>
#include <stdlib.h>

#include "common/error.h"
#include "common/units.h"
#include "daemon/base/heap.h"

/* AddressSanitizer checks only what comes from malloc(). */
#ifdef __SANITIZE_ADDRESS__
#define USES_MALLOC true
#elif defined(__has_feature)
#define USES_MALLOC __has_feature(address_sanitizer)
#else
#define USES_MALLOC false
#endif

struct header {
    struct account *account;
    uint32_t size;
    bool is_in_own_heap;
};

struct root {
    struct account account;
    struct heap heap;
    struct pages pages;
};

static struct header *header_of(const void *memory)
{
    return (struct header *)memory - 1;
}

void account_charge(struct account *account, uint64_t size)
{
    for (; account; account = account->parent)
        account->used += size;
}

static void refund(struct account *account, uint64_t size)
{
    for (; account; account = account->parent)
        account->used -= size;
}

static void *allocate(struct account *account, size_t size, bool in_own_heap)
{
    struct heap *heap = in_own_heap ? account->own_heap : account->shared_heap;
    size_t total = sizeof(struct header) + size;

    if (size > UINT32_MAX)
        return NULL;

    struct header *header = USES_MALLOC ? malloc(total) : heap_alloc(heap, total);
    if (!header)
        return NULL;
    *header = (struct header){account, (uint32_t)size, in_own_heap};
    account_charge(account, total);
    return header + 1;
}

/* Returns the account that was refunded. */
static struct account *release(void *memory)
{
    struct header *header = header_of(memory);
    struct account *account = header->account;

    refund(account, sizeof(*header) + header->size);
    if (USES_MALLOC)
        free(header);
    else
        heap_free(header->is_in_own_heap ? account->own_heap : account->shared_heap, header);
    return account;
}

static struct account *new_root(const char *limit_name, const uint64_t *limit)
{
    struct root *root = malloc(sizeof(*root));

    if (!root)
        return NULL;
    *root = (struct root){
        .account = {.limit_name = limit_name, .limit = limit, .shared_heap = &root->heap},
        .heap.pages = &root->pages,
    };
    pages_init(&root->pages);
    return &root->account;
}

struct account *account_new(struct account *parent, const char *limit_name, const uint64_t *limit)
{
    if (!parent)
        return new_root(limit_name, limit);

    /* The struct lives in the shared heap, so that the account can move to another parent. */
    struct account *account = allocate(parent, sizeof(*account), false);
    if (account)
        *account = (struct account){.parent = parent,
                                    .limit_name = limit_name,
                                    .limit = limit,
                                    .shared_heap = parent->shared_heap};
    return account;
}

void account_move(struct account *account, struct account *parent)
{
    struct header *header = header_of(account);
    uint64_t total = sizeof(*header) + header->size + account->used;

    refund(account->parent, total);
    account_charge(parent, total);
    header->account = account->parent = parent;
}

/* Freeing an account refunds its parent, which may then be closed and empty too. */
static void free_if_finished(struct account *account)
{
    while (account->closed && account->used == 0) {
        free(account->own_heap);
        if (!account->parent) {
            pages_trim_all(account_pages(account));
            free(container_of(account, struct root, account));
            return;
        }
        account = release(account);
    }
}

void account_close(struct account *account)
{
    if (!account)
        return;
    account->closed = true;
    free_if_finished(account);
}

enum rdzv_status account_admit(const struct account *account, uint64_t size)
{
    for (; account; account = account->parent) {
        if (account->limit && account->used + size > *account->limit)
            return rdzv_fail(RDZV_ERR_LIMIT,
                             "%" PRIu64
                             " more bytes would pass the limit %s of %s, of which %" PRIu64
                             " bytes are used: free something, or raise the limit",
                             size, account->limit_name, RDZV_SIZE(*account->limit), account->used);
    }
    return RDZV_OK;
}

bool account_is_overdrawn(const struct account *account)
{
    enum {
        MIN_MARGIN = 4 * 1024 * 1024
    };

    for (; account; account = account->parent) {
        if (account->limit && account->used > *account->limit + *account->limit / 8 + MIN_MARGIN)
            return true;
    }
    return false;
}

void *account_alloc(struct account *account, size_t size)
{
    bool is_large = account->used >= HEAP_REGION_SIZE;

    /* If there is no memory for a heap of its own, the account keeps using the shared one. */
    if (is_large && !account->own_heap && (account->own_heap = calloc(1, sizeof(struct heap))))
        account->own_heap->pages = account_pages(account);
    return allocate(account, size, is_large && account->own_heap);
}

void *account_zalloc(struct account *account, size_t size)
{
    void *memory = account_alloc(account, size);

    return memory ? memset(memory, 0, size) : NULL;
}

size_t account_size_of(const void *memory)
{
    return header_of(memory)->size;
}

void account_free(void *memory)
{
    if (memory)
        free_if_finished(release(memory));
}

/* The header stays charged, which keeps the account from being freed meanwhile. */
void account_uncharge(const void *memory)
{
    refund(header_of(memory)->account, header_of(memory)->size);
}

void account_recharge(const void *memory)
{
    account_charge(header_of(memory)->account, header_of(memory)->size);
}

struct pages *account_pages(const struct account *account)
{
    return account->shared_heap->pages;
}
