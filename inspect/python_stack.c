/* SPDX-License-Identifier: MIT */
/* Puts a rank's stack together with that of the DataLoader's worker for which it waits. */
#include "inspect/python_stack.h"

#include <stdlib.h>

#include "common/clock.h"
#include "common/source_file.h"
#include "common/text.h"
#include "inspect/deadline.h"
#include "inspect/family.h"
#include "inspect/python_frames.h"
#include "inspect/trim.h"

static struct rdzv_bytes contents(const struct rdzv_buffer *buffer)
{
    return rdzv_mem(buffer->data, buffer->size);
}

static bool ends_with(struct rdzv_bytes text, const char *end)
{
    size_t size = strlen(end);

    return text.size >= size && memcmp((const char *)text.data + text.size - size, end, size) == 0;
}

/* The name also fits torchdata's stateful_dataloader.py, whose workers have the same loop. */
static bool waits_in_data_loader(struct rdzv_bytes frames)
{
    struct rdzv_frame frame;

    while (rdzv_frame_next(&frames, &frame)) {
        if (rdzv_classify_source(frame.file).kind != RDZV_SOURCE_PYTHON)
            return ends_with(frame.file, "dataloader.py");
    }
    return false;
}

/*
 * Appends the frames inside a worker's loop, unless it only waits in the standard library's queue.
 * Those outside would mislead: a forked worker has its parent's, as they were at the fork.
 */
static bool append_if_busy_worker(struct rdzv_bytes frames, struct rdzv_buffer *out)
{
    size_t start = out->size;
    struct rdzv_frame frame;
    bool is_busy = false;

    while (rdzv_frame_next(&frames, &frame)) {
        if (rdzv_bytes_equal(frame.function, rdzv_str("_worker_loop"))) {
            if (is_busy)
                return true;
            break;
        }
        is_busy |= rdzv_classify_source(frame.file).kind != RDZV_SOURCE_PYTHON;
        frame.flags |= RDZV_FRAME_OF_WORKER;
        rdzv_frame_encode(out, &frame);
    }
    out->size = start;
    return false;
}

/*
 * The first that is busy is the stuck one, because the others soon run out of work. A fork server's
 * workers are the rank's grandchildren.
 */
static void append_stuck_worker(pid_t rank, uint64_t deadline_ms, struct rdzv_buffer *out)
{
    struct rdzv_family *family = malloc(sizeof(*family));
    bool found = false;

    if (!family)
        return;
    rdzv_family_list(rank, family);
    for (size_t i = 1; !found && i < family->count && rdzv_remaining_ms(deadline_ms) > 0; i++) {
        struct rdzv_buffer frames = {0};

        found = rdzv_read_by_deadline(rdzv_python_frames_read, family->members[i].pid, deadline_ms,
                                      &frames) == RDZV_OK &&
                append_if_busy_worker(contents(&frames), out);
        rdzv_buffer_free(&frames);
    }
    free(family);
}

enum rdzv_status rdzv_inspect_python_stack(pid_t pid, struct rdzv_buffer *out, uint32_t *count)
{
    uint64_t deadline_ms = rdzv_now_ms() + RDZV_STACK_TIMEOUT_MS;
    struct rdzv_buffer own = {0}, all = {0};
    size_t start = out->size;

    *count = 0;
    enum rdzv_status status =
        rdzv_read_by_deadline(rdzv_python_frames_read, pid, deadline_ms, &own);
    if (status == RDZV_OK) {
        if (waits_in_data_loader(contents(&own)))
            append_stuck_worker(pid, deadline_ms, &all);
        rdzv_buffer_append(&all, own.data, own.size);
        *count = rdzv_trim_stack(contents(&all), out);
        if (all.failed || out->failed) {
            status = RDZV_ERR_NOMEM;
            out->size = start;
            *count = 0;
        }
    }
    rdzv_buffer_free(&all);
    rdzv_buffer_free(&own);
    return status;
}
