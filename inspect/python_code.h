/* SPDX-License-Identifier: MIT */
/* Turns a place in a code object of another process into a file, a function and a line. */
#pragma once

#include "common/report.h"
#include "inspect/cpython.h"

/** Each text is UTF-8, and has lost its start if it was too long. */
struct rdzv_code_place {
    struct rdzv_frame frame; /* Points into this struct. */
    bool is_trampoline;      /* The interpreter's own code, which a traceback leaves out. */
    uint8_t file[4 * RDZV_REPORT_TEXT_MAX], function[4 * RDZV_REPORT_TEXT_MAX];
};

/**
 * @param instruction As a frame has it: an index in 3.10, and later a pointer.
 * @return False if @p code is no code object, perhaps because it has just been freed.
 */
bool rdzv_code_place_read(const struct rdzv_cpython *python, uint64_t code, uint64_t instruction,
                          struct rdzv_code_place *out);
