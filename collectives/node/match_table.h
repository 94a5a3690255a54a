/* SPDX-License-Identifier: MIT */
/* A FIFO for each key, in one hash table, so that matching costs the same in any order. */
#pragma once

#include "common/table.h"

/** Part of what is queued. The oldest of a key stands in the table for all of them. */
struct rdzv_match {
    struct table_link link;
    struct rdzv_match *next;
    struct rdzv_match *newest; /* Only in the oldest. */
};

void rdzv_match_push(struct table *table, uint64_t key, struct rdzv_match *match);

/** Take the oldest that has @p key, or return NULL. */
struct rdzv_match *rdzv_match_pop(struct table *table, uint64_t key);
