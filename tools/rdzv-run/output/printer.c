/* SPDX-License-Identifier: MIT */
/* Decides when a rank's bytes are printed, and where prefixes and line breaks go. */
#include "tools/rdzv-run/output/printer.h"

#include <errno.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "common/clock.h"

enum {
    /* Programs write lines in pieces, and on a busy node the pieces can be this far apart. */
    LINE_WAIT_MS = 250,
    /* The rest of a write needs only the rank's next turn on a processor. */
    WRITE_WAIT_MS = 100,
    /* Output without newlines must not use up the memory. */
    HELD_MAX = 1024 * 1024,
    /* A longer line that was interrupted goes on where it stopped. */
    REPEATED_MAX = 4096,
};

static void put_text(struct printer *printer, const char *text)
{
    console_put(printer->console, text, strlen(text));
}

static void hold(struct printer *printer, const char *bytes, size_t size)
{
    rdzv_buffer_append(&printer->text, bytes, size);
    if (printer->text.failed) {
        printer->console->error = ENOMEM;
        rdzv_buffer_free(&printer->text);
        printer->shown = 0;
    }
}

static void forget_text(struct printer *printer)
{
    printer->text.size = printer->shown = 0;
    printer->due_ms = RDZV_NEVER;
}

static void put_plain(struct printer *printer, const void *bytes, size_t size)
{
    struct console *console = printer->console;

    if (size == 0)
        return;
    if (console->unfinished && console->unfinished->prefix)
        put_text(printer, "\n");
    console_put(console, bytes, size);
    console->unfinished = ((const char *)bytes)[size - 1] == '\n' ? NULL : printer;
}

static void put_held_plain(struct printer *printer)
{
    put_plain(printer, printer->text.data, printer->text.size);
    forget_text(printer);
}

static void take_plain(struct printer *printer, const char *bytes, size_t size, bool may_be_cut)
{
    const char *newline = may_be_cut ? memrchr(bytes, '\n', size) : NULL;
    size_t whole = newline ? (size_t)(newline - bytes) + 1 : 0;
    size_t unfinished = newline ? size - whole : printer->text.size + size;

    if (!may_be_cut || unfinished >= PIPE_BUF)
        whole = size;
    if (whole > 0) {
        put_held_plain(printer);
        put_plain(printer, bytes, whole);
    }
    if (whole < size) {
        hold(printer, bytes + whole, size - whole);
        printer->due_ms = rdzv_now_ms() + WRITE_WAIT_MS;
    }
}

static bool has_cursor(const struct printer *printer)
{
    return printer->console->unfinished == printer;
}

static void take_cursor(struct printer *printer, bool is_final)
{
    const struct printer *other = printer->console->unfinished;

    /* Bars draw over each other, as without prefixes, or they would scroll everything else away. */
    if (other)
        put_text(printer, other->is_bar && printer->is_bar && !is_final ? "\r" : "\n");
    printer->console->unfinished = printer;
    printer->has_prefix = false;
    printer->shown = 0;
}

static void draw(struct printer *printer, bool is_final)
{
    const struct rdzv_buffer *text = &printer->text;

    if (!has_cursor(printer))
        take_cursor(printer, is_final);
    if (!printer->has_prefix)
        put_text(printer, printer->prefix);
    if (text->size > printer->shown)
        console_put(printer->console, text->data + printer->shown, text->size - printer->shown);
    printer->has_prefix = printer->is_started = true;
    printer->shown = text->size;
    printer->due_ms = RDZV_NEVER;
    if (text->size > REPEATED_MAX)
        forget_text(printer);
}

static bool has_news(const struct printer *printer)
{
    return printer->text.size > printer->shown;
}

static void return_carriage(struct printer *printer)
{
    if (has_news(printer))
        draw(printer, false);
    if (has_cursor(printer))
        put_text(printer, "\r");
    forget_text(printer);
    printer->has_prefix = false;
    printer->is_bar = true;
}

static void end_line(struct printer *printer)
{
    bool may_be_covered = printer->is_bar && printer->text.size > 0;

    if (has_news(printer) || !printer->is_started || may_be_covered)
        draw(printer, true);
    /* Whoever has taken the cursor has ended our line already. */
    if (has_cursor(printer)) {
        printer->console->unfinished = NULL;
        put_text(printer, "\n");
    }
    forget_text(printer);
    printer->has_prefix = printer->is_started = printer->is_bar = false;
}

static void take_prefixed(struct printer *printer, const char *bytes, size_t size)
{
    const char *start = bytes, *end = bytes + size;

    for (const char *at = bytes; at < end; at++) {
        if (*at != '\n' && *at != '\r')
            continue;
        hold(printer, start, (size_t)(at - start));
        if (*at == '\n')
            end_line(printer);
        else
            return_carriage(printer);
        start = at + 1;
    }
    hold(printer, start, (size_t)(end - start));
    if (!has_news(printer))
        return;
    if (printer->is_bar || has_cursor(printer) || printer->text.size > HELD_MAX)
        draw(printer, false);
    /* A long line that is still pouring in is no prompt, however slow the console is. */
    else if (printer->due_ms == RDZV_NEVER || size >= PIPE_BUF)
        printer->due_ms = rdzv_now_ms() + LINE_WAIT_MS;
}

void printer_take(struct printer *printer, const char *bytes, size_t size, bool may_be_cut)
{
    if (printer->prefix)
        take_prefixed(printer, bytes, size);
    else
        take_plain(printer, bytes, size, may_be_cut);
    console_flush(printer->console);
}

void printer_show(struct printer *printer)
{
    if (printer->prefix)
        draw(printer, false);
    else
        put_held_plain(printer);
    console_flush(printer->console);
}

void printer_finish(struct printer *printer)
{
    if (!printer->prefix)
        put_held_plain(printer);
    else if (printer->is_started || has_news(printer))
        end_line(printer);
    console_flush(printer->console);
}

void printer_free(struct printer *printer)
{
    free(printer->prefix);
    rdzv_buffer_free(&printer->text);
}
