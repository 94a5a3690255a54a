/* SPDX-License-Identifier: MIT */
/* Removes control sequences, and repairs UTF-8. */
#include "tools/rdzv-run/output/clean.h"

#include <stdint.h>
#include <string.h>

#include "common/util.h"

#define ELLIPSIS "..."

enum {
    ESC = 0x1b,
    DEL = 0x7f,
    /* What a long line keeps of its end: a traceback's header can follow a progress bar. */
    END_KEPT = 100,
    START_KEPT = CLEAN_LINE_MAX - 2 * END_KEPT,
    NARROWEST = 8,
};

static bool is_continuation(char byte)
{
    return (byte & 0xc0) == 0x80;
}

static enum escape_state continue_escape(enum escape_state state, unsigned char byte)
{
    if (state == ESCAPE_STRING)
        return byte == '\a' ? ESCAPE_NONE : state;
    if (state == ESCAPE_PARAMETERS)
        return byte >= ' ' && byte < '@' ? state : ESCAPE_NONE;
    if (byte == '[')
        return ESCAPE_PARAMETERS;
    if (byte && strchr("]PX^_", byte))
        return ESCAPE_STRING;
    return byte >= ' ' && byte < '0' ? state : ESCAPE_NONE;
}

static void drop_middle(struct clean_line *line)
{
    size_t start = START_KEPT, end = line->length - END_KEPT;

    /* No character is longer than four bytes. */
    for (int i = 0; i < 3; i++) {
        start -= is_continuation(line->text[start]);
        end += is_continuation(line->text[end]);
    }
    memset(line->text + start, '.', strlen(ELLIPSIS));
    start += strlen(ELLIPSIS);
    memmove(line->text + start, line->text + end, line->length - end);
    line->length = start + line->length - end;
}

static void add_character(struct clean_line *line, char byte)
{
    if (line->has_returned)
        line->length = 0;
    line->has_returned = false;
    if (line->length == CLEAN_LINE_MAX)
        drop_middle(line);
    line->text[line->length++] = byte;
}

static void erase_character(struct clean_line *line)
{
    while (line->length > 0 && is_continuation(line->text[--line->length]))
        continue;
}

void clean_line_add(struct clean_line *line, const char *bytes, size_t size)
{
    for (size_t i = 0; i < size; i++) {
        unsigned char byte = (unsigned char)bytes[i];

        if (byte == ESC)
            line->escape = ESCAPE_BEGUN;
        else if (line->escape != ESCAPE_NONE)
            line->escape = continue_escape(line->escape, byte);
        else if (byte >= ' ' && byte != DEL)
            add_character(line, bytes[i]);
        else if (byte == '\t')
            add_character(line, ' ');
        else if (byte == '\r')
            line->has_returned = true;
        else if (byte == '\b')
            erase_character(line);
    }
}

const char *clean_line_end(struct clean_line *line)
{
    while (line->length > 0 && line->text[line->length - 1] == ' ')
        line->length--;
    line->text[line->length] = '\0';
    line->length = 0;
    line->escape = ESCAPE_NONE;
    return line->text;
}

/* Terminals obey the C1 controls, and these separators and marks rearrange the text around them. */
static bool is_control(uint32_t code)
{
    return (code >= 0x80 && code < 0xa0) || (code >= 0x2028 && code <= 0x202e) ||
           (code >= 0x2066 && code <= 0x2069);
}

/* The length of the printable character that the string @p text begins with, or 0. */
static size_t character_length(const char *text)
{
    static const uint32_t lowest[] = {[2] = 0x80, [3] = 0x800, [4] = 0x10000};
    unsigned char first = (unsigned char)text[0];

    if (first < 0x80)
        return 1;
    if (first < 0xc0 || first >= 0xf8)
        return 0;

    size_t length = first < 0xe0 ? 2 : first < 0xf0 ? 3 : 4;
    uint32_t code = first & (0x7fu >> length);
    for (size_t i = 1; i < length; i++) {
        if (!is_continuation(text[i]))
            return 0;
        code = code << 6 | (text[i] & 0x3f);
    }

    bool is_surrogate = code >= 0xd800 && code < 0xe000;
    return code < lowest[length] || code > 0x10ffff || is_surrogate || is_control(code) ? 0
                                                                                        : length;
}

/* Writes at most @p width bytes, and returns their end. */
static char *copy_line(char *out, const char *line, size_t length, size_t width)
{
    size_t room = length > width ? width - strlen(ELLIPSIS) : length;

    for (size_t at = 0, step; at < room; at += MAX(step, 1)) {
        step = character_length(line + at);
        if (step == 0)
            *out++ = '?';
        else if (at + step <= room)
            out = mempcpy(out, line + at, step);
    }
    return length > width ? mempcpy(out, ELLIPSIS, strlen(ELLIPSIS)) : out;
}

static size_t size_at_width(const char *lines, size_t width)
{
    size_t size = 0;

    for (size_t length; *lines; lines += length + 1) {
        length = strcspn(lines, "\n");
        size += MIN(length, width) + 1;
    }
    return size;
}

void clean_copy(char *out, size_t size, const char *lines)
{
    size_t width = CLEAN_LINE_MAX;
    char *end = out;

    while (width > NARROWEST && size_at_width(lines, width) > size)
        width -= width / NARROWEST;
    while (size_at_width(lines, width) > size)
        lines = strchr(lines, '\n') + 1;
    for (size_t length; *lines; lines += length + 1) {
        length = strcspn(lines, "\n");
        end = copy_line(end, lines, length, width);
        *end++ = '\n';
    }
    *(end > out ? end - 1 : out) = '\0';
}
