/* SPDX-License-Identifier: MIT */
/*
 * Puts one stream of one rank on a console, among those of the other ranks. Without a prefix, the
 * bytes go out as they are. With one, it begins every line and every state of a progress bar, and
 * no two ranks share a line. A line that is unfinished appears after a moment. If another rank then
 * takes the cursor, the line is printed again from its start, so that every line comes out whole.
 */
#pragma once

#include "tools/rdzv-run/output/console.h"

struct printer {
    struct console *console;
    char *prefix;    /* Owned. May be NULL. */
    uint64_t due_ms; /* When to call printer_show(); RDZV_NEVER if nothing is held back. */

    struct rdzv_buffer text; /* What follows the last newline or carriage return. */
    size_t shown;            /* How much of the text has been printed. */
    bool has_prefix;         /* The prefix has been printed for this text. */
    bool is_started;         /* Something has been printed since the last newline. */
    bool is_bar;             /* A carriage return has come since the last newline. */
};

/** @param may_be_cut The bytes may end inside one of the rank's writes, whose rest is coming. */
void printer_take(struct printer *printer, const char *bytes, size_t size, bool may_be_cut);

/** Print what is held back. */
void printer_show(struct printer *printer);

/** At the end of the stream: print what is held back, and end a line that has a prefix. */
void printer_finish(struct printer *printer);

void printer_free(struct printer *printer);
