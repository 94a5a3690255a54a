/* SPDX-License-Identifier: MIT */
/*
 * Well-formed requests, with one byte of input for each field. Mutations of raw bytes seldom keep a
 * request whole, or spell a name that means something to the daemon.
 */
#pragma once

#include "common/torch_wire.h"
#include "tests/fuzz/fuzz.h"

/** Zeroes. The byte is the size, but the last few choose large sizes, one above a window's. */
struct rdzv_bytes compose_value(uint8_t choice);

/** The default job, another job, two of that one's children, a new name, or no job. */
struct rdzv_bytes compose_job(uint8_t choice);

/** Append a hello. Its client ID is @p client, followed by zeroes. */
void compose_hello(struct rdzv_buffer *out, uint8_t client, uint16_t flags,
                   struct rdzv_hello hello);

/** One of a few durations, on either side of each threshold of a verdict. */
uint64_t compose_time(uint8_t choice);

/** Whether @p op is REPORT, JOB_PROBE or JOB_REPORTS. */
bool op_is_about_reports(unsigned op);

/** Append the report of rank @p rank, from its state, its times and up to three calls. */
void compose_rank_report(struct rdzv_buffer *out, uint32_t rank, struct rdzv_bytes choices);

/**
 * Append a native frame, from an op, flags, ack, key, value, number, group and items.
 * The items of a REPORT are one rank, which the number names.
 */
void compose_native(struct rdzv_buffer *out, uint64_t id, struct rdzv_bytes choices);

/** Append one of PyTorch's requests, from an opcode and its fields. */
void compose_torch(struct rdzv_buffer *out, struct rdzv_bytes choices);

/** Append the session's request @p number as a TORCH frame, from an ack and the same choices. */
void compose_torch_frame(struct rdzv_buffer *out, uint64_t number, struct rdzv_bytes choices);

void compose_reply(struct rdzv_buffer *out, struct rdzv_wire_reply reply);

/** The size of the frame at the start of @p input, or 0 until all of it is there. */
size_t whole_frame_size(const struct rdzv_buffer *input, size_t header_size);
