/* SPDX-License-Identifier: MIT */
/* What rank 0 prints: a table like that of nccl-tests, or JSON lines. */
#pragma once

#include "tools/rdzv-perf/measure.h"

/** Describe the run and each rank's device. All ranks call this. */
enum rdzv_status report_start(const struct rig *rig);

/** @param in_place NULL if the operation has no such form. */
enum rdzv_status report_size(const struct plan *plan, const struct measurement *out_of_place,
                             const struct measurement *in_place);

enum rdzv_status report_end(const struct plan *plan, uint64_t wrong);
