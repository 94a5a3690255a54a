/* SPDX-License-Identifier: MIT */
/* Look-ups in the core's state that every layer needs. */
#include "daemon/core/state.h"

#include "daemon/core/client.h"

uint64_t core_instance_of(const struct core *core, uint64_t number)
{
    /* Clients see the result, so it uses a different key from the hash tables. */
    const struct siphash_key key = {{~core->secret.words[0], core->secret.words[1]}};
    uint8_t bytes[8];

    rdzv_store_u64(bytes, number);
    return siphash(&key, rdzv_mem(bytes, sizeof(bytes))) | UINT64_C(1) << 63;
}

struct account *link_account(const struct core *core, const struct link *link)
{
    return link->client ? link->client->account : core->unattached;
}
