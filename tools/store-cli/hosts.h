/* SPDX-License-Identifier: MIT */
/* Counts the history's first failures and hangs by host. */
#pragma once

#include <jansson.h>
#include <stdbool.h>

/** Count an event in @p tally, which starts as an empty object. False if out of memory. */
bool hosts_count(json_t *tally, json_t *event);

/** The tally's hosts, worst first. Release the array with json_decref(); NULL if out of memory. */
json_t *hosts_rank(json_t *tally);
