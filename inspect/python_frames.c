/* SPDX-License-Identifier: MIT */
/* Walks the chain twice, and believes only the frames that both walks have found. */
#include "inspect/python_frames.h"

#include <stdlib.h>

#include "common/util.h"
#include "inspect/python_code.h"

enum {
    TRIES = 20,
    LIST_MAX = 16384, /* Of frames, threads or interpreters. It also ends a walk in a cycle. */
    FRAME_HEAD_MAX = 256,
    OWNED_BY_GENERATOR = 1,
    OWNED_BY_C = 3, /* Frames with this owner, or a higher one, mark a call from C. */
    POINTER_TAGS = 3,
};

/* 3.10's frames have a state in place of an owner. */
enum {
    STATE_EXECUTING = 0,
    STATE_UNWINDING = 2,
};

struct link {
    uint64_t address, code, instruction;
};

struct chain {
    size_t count;
    struct link links[LIST_MAX];
};

/* Reads the pointer at @p head, and follows the members at the offset @p next to the last. */
static bool find_last(pid_t pid, uint64_t head, uint64_t next, uint64_t *last)
{
    uint64_t item;

    *last = 0;
    for (int i = 0; i < LIST_MAX && rdzv_peek_word(pid, head, &item); i++) {
        if (!item)
            return *last != 0;
        *last = item;
        head = item + next;
    }
    return false;
}

/* Both lists grow at their heads, and a fork leaves only one thread. So the main ones are last. */
static bool find_main_thread(const struct rdzv_cpython *python, uint64_t *thread)
{
    const struct rdzv_cpython_layout *at = &python->layout;
    uint64_t interpreter, owner;

    return find_last(python->pid, python->runtime + at->interpreters_head, at->next_interpreter,
                     &interpreter) &&
           find_last(python->pid, interpreter + at->threads_head, at->next_thread, thread) &&
           rdzv_peek_word(python->pid, *thread + at->interp, &owner) && owner == interpreter;
}

static bool find_innermost(const struct rdzv_cpython *python, uint64_t thread, uint64_t *frame)
{
    bool has_cframe = python->minor == 11 || python->minor == 12;

    return rdzv_peek_word(python->pid, thread + python->layout.thread_frame, frame) &&
           (!has_cframe ||
            rdzv_peek_word(python->pid, *frame + python->layout.cframe_frame, frame));
}

static uint64_t word_at(const uint8_t *bytes, uint64_t offset)
{
    uint64_t word;

    memcpy(&word, bytes + offset, sizeof(word));
    return word;
}

/*
 * Whether a chain may end at a frame. A generator that has just yielded has no caller, and 3.10's
 * frames that have just returned lead into its free list.
 */
static bool may_be_outermost(const struct rdzv_cpython *python, const uint8_t *head)
{
    uint8_t owner = head[python->layout.owner];

    if (python->minor > 10)
        return owner != OWNED_BY_GENERATOR;
    return !word_at(head, python->layout.generator) &&
           (owner == STATE_EXECUTING || owner == STATE_UNWINDING);
}

static bool walk(const struct rdzv_cpython *python, uint64_t thread, struct chain *out)
{
    const struct rdzv_cpython_layout *at = &python->layout;
    uint64_t last_word = MAX(MAX(at->previous, at->code), at->instruction), frame;
    uint8_t head[FRAME_HEAD_MAX + sizeof(uint64_t)] = {0};

    out->count = 0;
    if (MAX(last_word, at->owner) > FRAME_HEAD_MAX || !find_innermost(python, thread, &frame))
        return false;
    for (int i = 0; frame && i < LIST_MAX; i++, frame = word_at(head, at->previous)) {
        if (!rdzv_peek(python->pid, frame, head, MAX(last_word + sizeof(frame), at->owner + 1)))
            return false;
        if (python->minor > 10 && head[at->owner] >= OWNED_BY_C)
            continue;
        out->links[out->count++] = (struct link){
            .address = frame,
            .code = word_at(head, at->code) & ~(uint64_t)POINTER_TAGS,
            .instruction = word_at(head, at->instruction),
        };
    }
    return frame || may_be_outermost(python, head);
}

/* How many of the outermost frames are in both. The innermost of those may have moved on. */
static size_t count_lasting(const struct chain *first, const struct chain *second)
{
    size_t count = 0;

    while (count < MIN(first->count, second->count)) {
        const struct link *a = &first->links[first->count - 1 - count];
        const struct link *b = &second->links[second->count - 1 - count];

        if (a->address != b->address || a->code != b->code)
            break;
        count++;
        if (a->instruction != b->instruction)
            break;
    }
    return count;
}

static bool encode(const struct rdzv_cpython *python, const struct link *links, size_t count,
                   struct rdzv_buffer *out)
{
    struct rdzv_code_place place;

    for (size_t i = 0; i < count; i++) {
        bool is_repeat = i > 0 && links[i].code == links[i - 1].code &&
                         links[i].instruction == links[i - 1].instruction;

        if (!is_repeat &&
            !rdzv_code_place_read(python, links[i].code, links[i].instruction, &place))
            return false;
        if (!place.is_trampoline)
            rdzv_frame_encode(out, &place.frame);
    }
    return true;
}

static bool try_to_read(const struct rdzv_cpython *python, struct chain chains[2],
                        bool must_be_whole, struct rdzv_buffer *out)
{
    uint64_t thread;

    if (!find_main_thread(python, &thread) || !walk(python, thread, &chains[0]) ||
        !walk(python, thread, &chains[1]))
        return false;

    size_t lasting = count_lasting(&chains[0], &chains[1]), passing = chains[1].count - lasting;
    return lasting > 0 && (passing == 0 || !must_be_whole) &&
           encode(python, chains[1].links + passing, lasting, out);
}

enum rdzv_status rdzv_python_frames_read(pid_t pid, struct rdzv_buffer *out)
{
    struct rdzv_cpython python;
    enum rdzv_status status = rdzv_cpython_find(pid, &python);
    size_t start = out->size;

    if (status != RDZV_OK)
        return status;

    struct chain *chains = calloc(2, sizeof(*chains));
    if (!chains)
        return RDZV_ERR_NOMEM;
    status = RDZV_ERR_NOT_FOUND;
    for (int try = 0; try < TRIES && status != RDZV_OK; try++) {
        if (try_to_read(&python, chains, try < TRIES / 4, out))
            status = RDZV_OK;
        else
            out->size = start;
    }
    free(chains);
    return out->failed ? RDZV_ERR_NOMEM : status;
}
