/* SPDX-License-Identifier: MIT */
/*
 * Follows a stream line by line. A traceback is a header, indented frames, and then the exception,
 * whose message may have any number of lines. PyTorch begins each line of an uncaught exception's
 * traceback with "[rank1]: ". Without that mark, nothing tells the message from later output.
 */
#include "tools/rdzv-run/output/tail.h"

#include <stdlib.h>
#include <string.h>

#include "common/buffer.h"
#include "tools/rdzv-run/output/clean.h"

#define HEADER "Traceback (most recent call last):"

enum {
    LAST_LINES = 10,
    /* With a line for each gap, a traceback has at most 18 lines. */
    FIRST_FRAME_LINES = 3,
    FRAME_LINES = 9,
    FIRST_MESSAGE_LINES = 3,
    MESSAGE_LINES = 7,
    /* What a program and its libraries may print while it exits. */
    LINES_AFTER_MAX = 200,
};

/* The first and the last of a series of lines. */
struct excerpt {
    struct rdzv_buffer text; /* Each line ends in a newline. */
    int first, most;         /* How many lines to keep of the start, and in all. */
    int count;
    bool has_gap;
};

/* What the line before a header can say about the traceback. */
enum preface {
    PREFACE_NONE,
    PREFACE_CHAIN,   /* It continues the one before. */
    PREFACE_THREAD,  /* It ended a thread, as often happens while the program exits. */
    PREFACE_IGNORED, /* It came from a destructor or an exit handler. */
};

struct tail {
    struct clean_line line;
    struct excerpt recent;
    enum preface preface;

    uint64_t traceback_ms; /* 0 if there is no traceback near the end. */
    struct excerpt frames, message;
    bool is_marked;       /* Its lines have PyTorch's mark. */
    bool is_passing_over; /* The latest traceback is not the one that is kept. */
    int lines_after;      /* Lines since its frames that may be other output. */
};

static size_t offset_of_line(const struct excerpt *excerpt, int index)
{
    const uint8_t *start = excerpt->text.data, *at = start;

    for (; index > 0; index--)
        at = (const uint8_t *)rawmemchr(at, '\n') + 1;
    return (size_t)(at - start);
}

static void excerpt_add(struct excerpt *excerpt, const char *line)
{
    struct rdzv_buffer *text = &excerpt->text;
    size_t length = strlen(line);

    if (!rdzv_buffer_reserve(text, length + 1))
        return;
    rdzv_buffer_append(text, line, length);
    rdzv_buffer_append(text, "\n", 1);
    if (excerpt->count < excerpt->most) {
        excerpt->count++;
        return;
    }

    size_t start = offset_of_line(excerpt, excerpt->first);
    size_t end = offset_of_line(excerpt, excerpt->first + 1);
    memmove(text->data + start, text->data + end, text->size - end);
    text->size -= end - start;
    excerpt->has_gap = true;
}

static void excerpt_clear(struct excerpt *excerpt)
{
    excerpt->text.size = 0;
    excerpt->count = 0;
    excerpt->has_gap = false;
}

static void excerpt_print(const struct excerpt *excerpt, struct rdzv_buffer *out)
{
    const char *text = (const char *)excerpt->text.data;

    if (excerpt->count == 0)
        return;

    int gap = excerpt->has_gap ? (int)offset_of_line(excerpt, excerpt->first) : 0;
    rdzv_buffer_printf(out, "%.*s%s%.*s", gap, text, gap ? "  ...\n" : "",
                       (int)excerpt->text.size - gap, text + gap);
}

struct tail *tail_new(void)
{
    struct tail *tail = calloc(1, sizeof(*tail));

    if (tail) {
        tail->recent = (struct excerpt){.most = LAST_LINES};
        tail->frames = (struct excerpt){.first = FIRST_FRAME_LINES, .most = FRAME_LINES};
        tail->message = (struct excerpt){.first = FIRST_MESSAGE_LINES, .most = MESSAGE_LINES};
    }
    return tail;
}

static bool starts_with(const char *text, const char *start)
{
    return strncmp(text, start, strlen(start)) == 0;
}

static bool ends_with(const char *text, const char *end)
{
    size_t length = strlen(text);

    return length >= strlen(end) && strcmp(text + length - strlen(end), end) == 0;
}

/* PyTorch's C++ log has the same mark with no space after it, which does not count. */
static const char *skip_mark(const char *line)
{
    if (!starts_with(line, "[rank"))
        return line;

    const char *end = line + strlen("[rank");
    end += strspn(end, "0123456789");
    if (starts_with(end, "]: "))
        return end + strlen("]: ");
    return strcmp(end, "]:") == 0 ? "" : line;
}

/* Blank lines, Python's underlining and PyTorch's C++ frames would crowd out the message. */
static bool is_filler(const char *line)
{
    return line[strspn(line, " ^~")] == '\0' || starts_with(line, "frame #");
}

/* A data loader quotes its worker's traceback inside the message of its own exception. */
static bool is_header(const char *line)
{
    return ends_with(line, HEADER) && !ends_with(line, "Original " HEADER);
}

static enum preface preface_of(const char *line)
{
    if (starts_with(line, "During handling of the above exception") ||
        starts_with(line, "The above exception was the direct cause"))
        return PREFACE_CHAIN;
    if (starts_with(line, "Exception in thread"))
        return PREFACE_THREAD;
    return starts_with(line, "Exception ignored") ? PREFACE_IGNORED : PREFACE_NONE;
}

static void take_header(struct tail *tail, uint64_t now_ms)
{
    if (tail->preface != PREFACE_CHAIN)
        tail->is_passing_over = tail->preface == PREFACE_IGNORED ||
                                (tail->preface == PREFACE_THREAD && tail->traceback_ms);
    if (tail->is_passing_over)
        return;
    if (tail->preface != PREFACE_CHAIN || !tail->traceback_ms)
        tail->traceback_ms = now_ms;
    tail->is_marked = false;
    tail->lines_after = 0;
    excerpt_clear(&tail->frames);
    excerpt_clear(&tail->message);
    excerpt_add(&tail->frames, HEADER);
}

static void extend_traceback(struct tail *tail, const char *line, bool has_mark)
{
    bool is_frame = tail->message.count == 0 && line[0] == ' ';

    if (is_frame && has_mark)
        tail->is_marked = true;

    bool is_certain = tail->is_marked ? has_mark : is_frame;
    if (!is_certain && ++tail->lines_after > LINES_AFTER_MAX)
        tail->traceback_ms = 0;
    else if (is_certain || (!tail->is_marked && !tail->is_passing_over))
        excerpt_add(is_frame ? &tail->frames : &tail->message, line);
}

static void take_line(struct tail *tail, uint64_t now_ms)
{
    const char *whole = clean_line_end(&tail->line), *line = skip_mark(whole);

    if (is_filler(line))
        return;

    enum preface preface = preface_of(line);
    excerpt_add(&tail->recent, line);
    if (is_header(line))
        take_header(tail, now_ms);
    else if (tail->traceback_ms && preface == PREFACE_NONE)
        extend_traceback(tail, line, line != whole);
    tail->preface = preface;
}

void tail_take(struct tail *tail, const char *bytes, size_t size, uint64_t now_ms)
{
    const char *end = bytes + size, *newline;

    for (; (newline = memchr(bytes, '\n', (size_t)(end - bytes))); bytes = newline + 1) {
        clean_line_add(&tail->line, bytes, (size_t)(newline - bytes));
        take_line(tail, now_ms);
    }
    clean_line_add(&tail->line, bytes, (size_t)(end - bytes));
}

void tail_finish(struct tail *tail, uint64_t now_ms)
{
    take_line(tail, now_ms);
}

uint64_t tail_traceback_ms(const struct tail *tail)
{
    return tail->traceback_ms;
}

void tail_copy(const struct tail *tail, char *out, size_t size)
{
    struct rdzv_buffer lines = {0};

    if (tail->traceback_ms) {
        excerpt_print(&tail->frames, &lines);
        excerpt_print(&tail->message, &lines);
    } else {
        excerpt_print(&tail->recent, &lines);
    }
    clean_copy(out, size, lines.data && !lines.failed ? (const char *)lines.data : "");
    rdzv_buffer_free(&lines);
}

void tail_free(struct tail *tail)
{
    if (!tail)
        return;
    rdzv_buffer_free(&tail->recent.text);
    rdzv_buffer_free(&tail->frames.text);
    rdzv_buffer_free(&tail->message.text);
    free(tail);
}
