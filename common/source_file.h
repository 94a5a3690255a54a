/* SPDX-License-Identifier: MIT */
/* Tells a user's own Python code from that of libraries, by the path of its file. */
#pragma once

#include <rdzv/rdzv.h>

/** In rising order of how much a frame says about the user's program. */
enum rdzv_source_kind {
    RDZV_SOURCE_PYTHON,    /* The standard library, and the scripts that pip makes for commands. */
    RDZV_SOURCE_FRAMEWORK, /* PyTorch and rdzv. */
    RDZV_SOURCE_PACKAGE,   /* Any other installed package. */
    RDZV_SOURCE_USER,
};

struct rdzv_source_file {
    enum rdzv_source_kind kind;
    struct rdzv_bytes short_path; /* The path's end: "train.py", or "torch/nn/modules/module.py". */
};

struct rdzv_source_file rdzv_classify_source(struct rdzv_bytes path);
