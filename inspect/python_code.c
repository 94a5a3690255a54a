/* SPDX-License-Identifier: MIT */
/* Decodes CPython's strings and its two formats of line table. It trusts nothing that it reads. */
#include "inspect/python_code.h"

#include <stdlib.h>

#include "common/util.h"

enum {
    LINE_TABLE_MAX = 1 << 20,
    CODE_UNIT_SIZE = 2,
};

/* Bits of a string's state, counted from its field "kind", which is the size of a character. */
enum {
    KIND_MASK = 7,
    IS_COMPACT = 1 << 3,
    IS_ASCII = 1 << 4,
};

/* The forms of an entry of a line table, from 3.11 on. Those below ONE_LINE stay on their line. */
enum {
    FORM_ONE_LINE = 10, /* It and the next two go 0, 1 and 2 lines on. */
    FORM_NO_COLUMNS = 13,
    FORM_LONG = 14,
};

static size_t put_utf8(uint8_t *out, uint32_t character)
{
    /* Python keeps the bytes of a path that are not UTF-8 as these surrogates. */
    if (character < 0x80 || (character >= 0xdc80 && character <= 0xdcff)) {
        out[0] = (uint8_t)character;
        return 1;
    }

    size_t size = character < 0x800 ? 2 : character < 0x10000 ? 3 : 4;
    for (size_t i = size - 1; i > 0; i--, character >>= 6)
        out[i] = (uint8_t)(0x80 | (character & 0x3f));
    out[0] = (uint8_t)(0xff00U >> size | character);
    return size;
}

/* @p storage has room for RDZV_REPORT_TEXT_MAX characters of UTF-8. */
static bool read_string(const struct rdzv_cpython *python, uint64_t string, uint8_t *storage,
                        struct rdzv_bytes *out)
{
    const struct rdzv_cpython_layout *at = &python->layout;
    uint8_t characters[4 * RDZV_REPORT_TEXT_MAX];
    uint64_t length, state;

    if (!rdzv_peek_word(python->pid, string + at->length, &length) ||
        !rdzv_peek_word(python->pid, string + at->state, &state))
        return false;
    state >>= at->kind_bit;

    size_t width = state & KIND_MASK, count = MIN(length, RDZV_REPORT_TEXT_MAX), size = 0;
    uint64_t data = string + (state & IS_ASCII ? at->ascii_end : at->compact_end);
    if ((width != 1 && width != 2 && width != 4) ||
        (!(state & IS_COMPACT) && !rdzv_peek_word(python->pid, string + at->compact_end, &data)) ||
        !rdzv_peek(python->pid, data + (length - count) * width, characters, count * width))
        return false;
    for (size_t i = 0; i < count; i++) {
        uint32_t character = 0;

        memcpy(&character, characters + i * width, width);
        size += put_utf8(storage + size, character);
    }

    size_t start = size - MIN(size, RDZV_REPORT_TEXT_MAX);
    while (start > 0 && start < size && (storage[start] & 0xc0) == 0x80)
        start++;
    *out = rdzv_mem(storage + start, size - start);
    return true;
}

/* 3.10 has pairs: the bytes that an entry covers, and the lines that it goes on. */
static uint32_t lines_on_in_pairs(const uint8_t *table, size_t size, int64_t unit)
{
    uint32_t lines = 0;
    int64_t covered = 0;

    for (size_t i = 0; i + 1 < size && covered <= unit * CODE_UNIT_SIZE; i += 2) {
        covered += table[i];
        if ((int8_t)table[i + 1] != INT8_MIN) /* Which marks code that has no line. */
            lines += (uint32_t)(int8_t)table[i + 1];
    }
    return lines;
}

/* Six bits in a byte, lowest first, and a seventh if more follow. The lowest of all is the sign. */
static uint32_t signed_varint(const uint8_t *bytes, size_t size)
{
    uint32_t value = 0;

    for (size_t i = 0; i < size && i < 5; i++) {
        value |= (uint32_t)(bytes[i] & 0x3f) << 6 * i;
        if (!(bytes[i] & 0x40))
            break;
    }
    return value & 1 ? -(value >> 1) : value >> 1;
}

/* Only an entry's first byte has its top bit set. It holds the form, and the units covered. */
static uint32_t lines_on_in_entries(const uint8_t *table, size_t size, int64_t unit)
{
    uint32_t lines = 0;
    int64_t covered = 0;

    for (size_t i = 0; i < size && covered <= unit; i++) {
        unsigned form = table[i] >> 3 & 0xf;

        if (!(table[i] & 0x80))
            continue;
        covered += (table[i] & 7) + 1;
        if (form == FORM_NO_COLUMNS || form == FORM_LONG)
            lines += signed_varint(table + i + 1, size - i - 1);
        else if (form >= FORM_ONE_LINE && form < FORM_NO_COLUMNS)
            lines += form - FORM_ONE_LINE;
    }
    return lines;
}

static bool read_line(const struct rdzv_cpython *python, uint64_t code, uint64_t instruction,
                      uint32_t *line)
{
    const struct rdzv_cpython_layout *at = &python->layout;
    uint64_t object, size;

    if (!rdzv_peek(python->pid, code + at->firstlineno, line, sizeof(*line)) ||
        !rdzv_peek_word(python->pid, code + at->linetable, &object) ||
        !rdzv_peek_word(python->pid, object + at->bytes_size, &size))
        return false;
    size = MIN(size, LINE_TABLE_MAX);

    uint8_t *table = malloc(size + 1);
    bool is_read = table && rdzv_peek(python->pid, object + at->bytes_data, table, size);
    if (is_read && python->minor == 10) {
        *line += lines_on_in_pairs(table, size, (int32_t)instruction);
    } else if (is_read) {
        int64_t unit = (int64_t)(instruction - code - at->bytecode) / CODE_UNIT_SIZE;

        *line += lines_on_in_entries(table, size, unit);
    }
    free(table);
    return is_read;
}

bool rdzv_code_place_read(const struct rdzv_cpython *python, uint64_t code, uint64_t instruction,
                          struct rdzv_code_place *out)
{
    const struct rdzv_cpython_layout *at = &python->layout;
    uint64_t type, file, function;

    if (!rdzv_peek_word(python->pid, code + at->type, &type) || type != python->code_type ||
        !rdzv_peek_word(python->pid, code + at->filename, &file) ||
        !rdzv_peek_word(python->pid, code + at->name, &function))
        return false;
    /* From 3.13 on, one lies under a class's __init__(). It has its name in place of a file. */
    out->is_trampoline = file == function;
    out->frame.flags = 0;
    return read_string(python, file, out->file, &out->frame.file) &&
           read_string(python, function, out->function, &out->frame.function) &&
           read_line(python, code, instruction, &out->frame.line);
}
