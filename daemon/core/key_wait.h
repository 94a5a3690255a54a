/* SPDX-License-Identifier: MIT */
/* Blocking waits for keys and queue items, like Redis's BLPOP: waking them, and ending them. */
#pragma once

#include "daemon/core/waiter.h"

/** The entry has just been given a value: wake the waiters that it satisfies. */
void key_wait_wake_for_value(struct job *job, struct entry *entry);

/** The entry has just been given an item. A waiting pop takes it, which may free the entry. */
void key_wait_wake_for_item(struct job *job, struct entry *entry);

/** Answer with RDZV_ERR_TIMEOUT or RDZV_ERR_CANCELLED, naming the absent keys. */
void key_wait_give_up(struct waiter *waiter, enum rdzv_status status);

enum {
    KEY_WAIT_TEXT_MAX = 640
};

/** `"a", "b" and 7 more`. Returns @p out. */
const char *key_wait_describe_absent(char out[KEY_WAIT_TEXT_MAX], const struct waiter *waiter);
