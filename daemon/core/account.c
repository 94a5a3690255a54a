/* SPDX-License-Identifier: MIT */
/* Each allocation carries a header that says whom to refund. */
#include "daemon/core/account.h"

#include <inttypes.h>
#include <stdlib.h>

#include "common/error.h"
#include "common/units.h"

struct header {
    struct account *account;
    size_t size;
};

struct account *account_new(struct account *parent, const char *limit_name, const uint64_t *limit)
{
    struct account *account = account_alloc(parent, sizeof(*account));

    if (account)
        *account = (struct account){.parent = parent, .limit_name = limit_name, .limit = limit};
    return account;
}

void account_move(struct account *account, struct account *parent)
{
    struct header *header = (struct header *)account - 1;
    uint64_t total = sizeof(*header) + header->size + account->used;

    for (struct account *each = account->parent; each; each = each->parent)
        each->used -= total;
    for (struct account *each = parent; each; each = each->parent)
        each->used += total;
    header->account = account->parent = parent;
}

void account_close(struct account *account)
{
    if (!account)
        return;
    account->closed = true;
    if (account->used == 0)
        account_free(account);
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
        LEAST_MARGIN = 4 * 1024 * 1024
    };

    for (; account; account = account->parent) {
        if (account->limit && account->used > *account->limit + *account->limit / 8 + LEAST_MARGIN)
            return true;
    }
    return false;
}

static void *charge(struct account *account, struct header *header, size_t size)
{
    if (!header)
        return NULL;
    *header = (struct header){account, size};
    for (; account; account = account->parent)
        account->used += sizeof(*header) + size;
    return header + 1;
}

void *account_alloc(struct account *account, size_t size)
{
    return size > SIZE_MAX / 2 ? NULL : charge(account, malloc(sizeof(struct header) + size), size);
}

void *account_zalloc(struct account *account, size_t size)
{
    void *memory = account_alloc(account, size);

    return memory ? memset(memory, 0, size) : NULL;
}

size_t account_size_of(const void *memory)
{
    return ((const struct header *)memory - 1)->size;
}

void account_free(void *memory)
{
    while (memory) {
        struct header *header = (struct header *)memory - 1;
        struct account *payer = header->account;

        for (struct account *each = payer; each; each = each->parent)
            each->used -= sizeof(*header) + header->size;
        free(header);
        memory = payer && payer->closed && payer->used == 0 ? payer : NULL;
    }
}
