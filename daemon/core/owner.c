/* SPDX-License-Identifier: MIT */
/* The table of owners. */
#include "daemon/core/owner.h"

static uint64_t hash_of(const struct core *core, uint64_t key)
{
    return siphash(&core->secret, rdzv_mem(&key, sizeof(key)));
}

struct owner *owner_find(struct core *core, uint64_t key)
{
    struct table_link *link;

    TABLE_FOREACH_MATCH (link, &core->owners, hash_of(core, key)) {
        struct owner *owner = container_of(link, struct owner, by_key);

        if (owner->key == key)
            return owner;
    }
    return NULL;
}

struct owner *owner_obtain(struct core *core, uint64_t key)
{
    struct owner *owner = owner_find(core, key);

    if (owner)
        return owner;

    struct account *account =
        account_new(core->memory, "max-owner-memory", &core->settings->max_owner_memory);
    owner = account ? account_alloc(account, sizeof(*owner)) : NULL;
    if (!owner) {
        account_close(account);
        return NULL;
    }
    *owner = (struct owner){.key = key, .account = account};
    table_insert(&core->owners, &owner->by_key, hash_of(core, key));
    return owner;
}

void owner_rekey(struct core *core, struct owner *owner, uint64_t key)
{
    table_remove(&core->owners, &owner->by_key);
    owner->key = key;
    table_insert(&core->owners, &owner->by_key, hash_of(core, key));
}

enum rdzv_status owner_check_client_limit(const struct core *core, const struct owner *owner)
{
    return check_limit("the number of clients in this user's jobs", owner ? owner->clients + 1 : 0,
                       "max-owner-clients", core->settings->max_owner_clients);
}

void owner_prune(struct core *core, struct owner *owner)
{
    if (!owner || owner->jobs > 0 || owner->admin_clients > 0)
        return;

    struct account *account = owner->account;
    table_remove(&core->owners, &owner->by_key);
    account_free(owner);
    account_close(account);
}
