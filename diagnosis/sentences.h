/* SPDX-License-Identifier: MIT */
/* Puts the graph's findings in words. All text is printable ASCII, and of bounded length. */
#pragma once

#include "common/buffer.h"
#include "diagnosis/graph.h"

/** The name of a condition in JSON. These are permanent. */
const char *condition_name(enum condition condition);

/** A host as the daemon gave it, cut to fit and with anything unprintable replaced. */
const char *sentence_host(char out[RDZV_LABEL_MAX + 1], struct rdzv_bytes host);

/** The name of a call's group, escaped. It lives until the end of the enclosing block. */
#define GROUP_OF(call) \
    RDZV_ESCAPED((call)->report.name.size ? (call)->report.name : (call)->report.group)

/**
 * Say who waits at @p end, and why.
 * @return Whether the text ends with the first blamed rank, so that its place can be appended.
 */
bool sentence_for_end(struct rdzv_buffer *out, const struct wait *end);

/** Append ", at data.py:40 in load_batch", if @p process is not NULL and its stack is known. */
void sentence_add_place(struct rdzv_buffer *out, const struct process *process);

/** Say that @p ranks wait as a result, and how the wait @p deepest leads to its end. */
void sentence_for_chain(struct rdzv_buffer *out, const char *ranks, bool are_many,
                        const struct wait *deepest);

/** Say that @p ranks, of which @p first is one, are in its condition. */
void sentence_for_condition(struct rdzv_buffer *out, const char *ranks, bool are_many,
                            const struct process *first);

void sentence_for_remark(struct rdzv_buffer *out, const struct process *process);
