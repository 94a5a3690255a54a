/* SPDX-License-Identifier: MIT */
/* Groups the ranks' stacks, so that hundreds fit a screen and the odd one out is in view. */
#pragma once

#include <jansson.h>

#include "common/report.h"

struct rank_stack {
    struct rdzv_bytes job; /* Empty for the job that was asked about. */
    uint32_t rank;
    bool is_blamed;          /* The verdict blames it. */
    struct rdzv_list frames; /* Empty if none could be had. Any bytes are safe. */
};

/** The field "stacks" of `job show --json`, whose size is bounded. NULL if out of memory. */
json_t *stacks_group(const struct rank_stack *ranks, size_t count);

/** Whether any rank has a stack in those. */
bool stacks_are_known(json_t *stacks);

/** Append those as lines of text. */
void stacks_render(struct rdzv_buffer *out, json_t *stacks);

/** The line of the user's own code that a stack is at: "data.py:40 in load_batch". May be empty. */
void stacks_describe_place(char out[RDZV_LABEL_MAX + 1], struct rdzv_list frames);
