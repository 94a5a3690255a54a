/* SPDX-License-Identifier: MIT */
/* Turns a rank's bytes into short lines of plain text, which are safe in JSON and on a terminal. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

enum {
    CLEAN_LINE_MAX = 1000 /* Room for PyTorch's message about a GPU that is out of memory. */
};

enum escape_state {
    ESCAPE_NONE,
    ESCAPE_BEGUN,
    ESCAPE_PARAMETERS, /* After "ESC [", as for a colour. */
    ESCAPE_STRING,     /* After "ESC ]" and the like, as for a window's title. */
};

/** What a terminal would show of a line. A long one loses its middle. All zeroes is empty. */
struct clean_line {
    char text[CLEAN_LINE_MAX + 1]; /* No ASCII control character, but maybe invalid UTF-8. */
    size_t length;
    bool has_returned; /* The next character starts the line again. */
    enum escape_state escape;
};

/** Add bytes, among which there is no newline. */
void clean_line_add(struct clean_line *line, const char *bytes, size_t size);

/** Return the text without trailing spaces, and empty the line. Valid until the next addition. */
const char *clean_line_end(struct clean_line *line);

/**
 * Copy lines that each end in a newline, as valid UTF-8 with no final newline. If they do not fit,
 * the longest are shortened. @p size is at least 1.
 */
void clean_copy(char *out, size_t size, const char *lines);
