/* SPDX-License-Identifier: MIT */
/* Picks the few frames of a stack that a person needs, and puts them in words. */
#pragma once

#include "common/report.h"
#include "common/source_file.h"

enum {
    OUTLINE_FRAMES_MAX = 10,
    OUTLINE_TEXT_MAX = RDZV_LABEL_MAX + 1,
};

struct outline_frame {
    struct rdzv_frame frame;
    struct rdzv_source_file source;
};

/** The user's own frames, after the library frames that tell what they called. Innermost first. */
struct outline {
    size_t count;
    size_t place; /* The index of the user's innermost frame, if the count is not 0. */
    struct outline_frame frames[OUTLINE_FRAMES_MAX];
};

/** Any bytes are safe. The outline borrows them. */
void outline_make(struct outline *out, struct rdzv_list frames);

/* These write printable ASCII. */

/** "data.py:40 in load_batch" */
void outline_describe_frame(char out[OUTLINE_TEXT_MAX], const struct outline_frame *frame);

/** The user's line, and what it called: "train.py:9 in step, inside queue.py:171 in get". */
void outline_summarize(char out[OUTLINE_TEXT_MAX], const struct outline *outline);
