/* SPDX-License-Identifier: MIT */
/* No two keys have the same hash, so the table needs to store nothing else. */
#include "collectives/node/match_table.h"

#include "common/util.h"

static struct rdzv_match *oldest_of(struct table *table, uint64_t hash)
{
    struct table_link *link = table_first(table, hash);

    return link ? container_of(link, struct rdzv_match, link) : NULL;
}

void rdzv_match_push(struct table *table, uint64_t key, struct rdzv_match *match)
{
    struct rdzv_match *oldest = oldest_of(table, rdzv_mix(key));

    match->next = NULL;
    if (oldest) {
        oldest->newest->next = match;
        oldest->newest = match;
    } else {
        match->newest = match;
        table_insert(table, &match->link, rdzv_mix(key));
    }
}

struct rdzv_match *rdzv_match_pop(struct table *table, uint64_t key)
{
    struct rdzv_match *oldest = oldest_of(table, rdzv_mix(key));

    if (!oldest)
        return NULL;
    table_remove(table, &oldest->link);
    if (oldest->next) {
        oldest->next->newest = oldest->newest;
        table_insert(table, &oldest->next->link, rdzv_mix(key));
    }
    return oldest;
}
