/* SPDX-License-Identifier: MIT */
/* Chooses frames by whose code they run. A worker's frames and the rank's are outlined apart. */
#include "diagnosis/outline.h"

#include <stdio.h>

#include "common/text.h"
#include "common/util.h"

enum {
    FRAMES_MAX = RDZV_REPORT_STACK_MAX / 20, /* An encoded frame has at least 20 bytes. */
    WORKER_FRAMES_MAX = 4,
    FILE_WIDTH = 56,
    FUNCTION_WIDTH = 40,
};

static void add(struct outline *out, const struct outline_frame *next, size_t limit)
{
    const struct rdzv_frame *last = out->count ? &out->frames[out->count - 1].frame : NULL;
    bool is_recursion = last && last->line == next->frame.line &&
                        last->flags == next->frame.flags &&
                        rdzv_bytes_equal(last->file, next->frame.file);

    if (out->count < limit && !is_recursion)
        out->frames[out->count++] = *next;
}

static size_t find(const struct outline_frame *frames, size_t count, enum rdzv_source_kind least)
{
    size_t i = 0;

    while (i < count && frames[i].source.kind < least)
        i++;
    return i;
}

/*
 * Inside the user's line, it takes PyTorch's innermost frame and that of any other package. Of the
 * standard library it takes the outermost, since queue.get() says more than the lock that it takes.
 */
static void add_process(struct outline *out, const struct outline_frame *frames, size_t count,
                        enum rdzv_source_kind own, size_t limit)
{
    size_t inner = find(frames, count, own);
    size_t framework = find(frames, inner, RDZV_SOURCE_FRAMEWORK);
    size_t package = find(frames, inner, RDZV_SOURCE_PACKAGE);

    if (inner > 0)
        add(out, &frames[MIN(framework, inner - 1)], limit);
    if (package < inner)
        add(out, &frames[package], limit);
    for (size_t i = inner; i < count; i++) {
        if (frames[i].source.kind == own)
            add(out, &frames[i], limit);
    }
}

void outline_make(struct outline *out, struct rdzv_list frames)
{
    struct outline_frame all[FRAMES_MAX];
    size_t count = 0, of_worker = 0;
    /* A program that is installed as a package has no frame of the kind USER. */
    enum rdzv_source_kind own = RDZV_SOURCE_PYTHON;

    while (count < MIN(frames.count, FRAMES_MAX) &&
           rdzv_frame_next(&frames.encoded, &all[count].frame)) {
        all[count].source = rdzv_classify_source(all[count].frame.file);
        own = MAX(own, all[count].source.kind);
        if (of_worker == count && all[count].frame.flags & RDZV_FRAME_OF_WORKER)
            of_worker++;
        count++;
    }
    out->count = 0;
    add_process(out, all, of_worker, own, WORKER_FRAMES_MAX);
    add_process(out, all + of_worker, count - of_worker, own, OUTLINE_FRAMES_MAX);
    out->place = find(out->frames, out->count, own);
    if (out->place == out->count)
        out->place = 0;
}

void outline_describe_frame(char out[OUTLINE_TEXT_MAX], const struct outline_frame *frame)
{
    char file[RDZV_ESCAPED_SIZE(FILE_WIDTH)], function[FUNCTION_WIDTH + 1];
    struct rdzv_bytes path = frame->source.short_path;
    const char *cut = "";

    /* A path that is too wide loses its start, since the file's name is at its end. */
    while (path.size > FILE_WIDTH || strlen(rdzv_escape(file, sizeof(file), path)) > FILE_WIDTH) {
        path = rdzv_mem((const char *)path.data + 1, path.size - 1);
        cut = "...";
    }
    snprintf(out, OUTLINE_TEXT_MAX, "%s%.*s:%u in %s", cut, FILE_WIDTH, file, frame->frame.line,
             rdzv_escape(function, sizeof(function), frame->frame.function));
}

/* The verdict already says which collective a rank is in. */
static bool is_collective(const struct outline_frame *frame)
{
    struct rdzv_bytes path = frame->source.short_path;

    return rdzv_take_prefix(&path, "torch/distributed/distributed_c10d.py") ||
           rdzv_take_prefix(&path, "rdzv/");
}

void outline_summarize(char out[OUTLINE_TEXT_MAX], const struct outline *outline)
{
    char called[OUTLINE_TEXT_MAX];
    size_t first = 0;

    out[0] = '\0';
    if (outline->count == 0)
        return;
    outline_describe_frame(out, &outline->frames[outline->place]);
    while (first < outline->place && is_collective(&outline->frames[first]))
        first++;
    if (first < outline->place) {
        size_t length = strlen(out);

        outline_describe_frame(called, &outline->frames[first]);
        snprintf(out + length, OUTLINE_TEXT_MAX - length, ", inside %.120s", called);
    }
}
