/* SPDX-License-Identifier: MIT */
/* Gives each frame a priority, and shares the room out from the highest down. */
#include "inspect/trim.h"

#include "common/source_file.h"
#include "common/text.h"
#include "common/util.h"

enum {
    INNERMOST_COUNT = 6,
    CYCLE_MAX = 8, /* The frames of the longest recursion that is recognised. */
};

enum priority {
    FIRST_OF_ITS_KIND,
    INNERMOST,
    USERS,
    OTHER,
    RECURSION,
    PRIORITIES,
};

/* A pass over the frames. It begins anew where the worker's end and the rank's begin. */
struct pass {
    struct rdzv_bytes rest;
    uint32_t flags, depth, kinds_seen;
    struct rdzv_bytes recent[CYCLE_MAX];
};

static enum priority judge(struct pass *pass, struct rdzv_bytes item,
                           const struct rdzv_frame *frame)
{
    uint32_t kind = 1U << rdzv_classify_source(frame->file).kind;
    bool is_new_kind = !(pass->kinds_seen & kind), is_repeat = false;

    for (size_t i = 0; i < CYCLE_MAX; i++)
        is_repeat |= rdzv_bytes_equal(pass->recent[i], item);
    pass->recent[pass->depth++ % CYCLE_MAX] = item;
    pass->kinds_seen |= kind;
    if (is_new_kind)
        return FIRST_OF_ITS_KIND;
    if (pass->depth <= INNERMOST_COUNT)
        return INNERMOST;
    if (is_repeat)
        return RECURSION;
    return kind == 1U << RDZV_SOURCE_USER ? USERS : OTHER;
}

static bool next(struct pass *pass, struct rdzv_bytes *item, enum priority *priority)
{
    struct rdzv_frame frame;

    *item = pass->rest;
    if (!rdzv_frame_next(&pass->rest, &frame))
        return false;
    item->size -= pass->rest.size;
    if (frame.flags != pass->flags)
        *pass = (struct pass){.rest = pass->rest, .flags = frame.flags};
    *priority = judge(pass, *item, &frame);
    return true;
}

uint32_t rdzv_trim_stack(struct rdzv_bytes frames, struct rdzv_buffer *out)
{
    size_t room[PRIORITIES] = {0}, left = RDZV_REPORT_STACK_MAX;
    enum priority priority;
    struct rdzv_bytes item;
    uint32_t count = 0;

    for (struct pass pass = {.rest = frames}; next(&pass, &item, &priority);)
        room[priority] += item.size;
    for (size_t i = 0; i < PRIORITIES; i++) {
        room[i] = MIN(room[i], left);
        left -= room[i];
    }
    for (struct pass pass = {.rest = frames}; next(&pass, &item, &priority);) {
        if (item.size <= room[priority]) {
            room[priority] -= item.size;
            rdzv_buffer_append(out, item.data, item.size);
            count++;
        }
    }
    return count;
}
