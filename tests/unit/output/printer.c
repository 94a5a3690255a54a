/* SPDX-License-Identifier: MIT */
/* How the lines of several ranks share a console. */
#include "tools/rdzv-run/output/printer.h"

#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/clock.h"
#include "tests/unit/output/cases.h"

/*
 * A step begins with its rank. Ranks a and b have prefixes, and x and y have none. Then ':' writes
 * the rest, '~' writes it as a read that may be cut, and '.' lets the rank's wait run out.
 */
static const struct {
    const char *steps[8];
    const char *expected;
} scenes[] = {
    /* Pieces that come in time make one line. */
    {{"a:one ", "b:two\n", "a:line\n"}, "b|two\na|one line\n"},
    /* A prompt appears, and goes on where it stopped. */
    {{"a:name? ", "a.", "a:rdzv\n"}, "a|name? rdzv\n"},
    /* An interrupted line still comes out whole, unless only its newline was missing. */
    {{"a:sum: ", "a.", "b:two\n", "a:42\n"}, "a|sum: \nb|two\na|sum: 42\n"},
    {{"a:done", "a.", "b:two\n", "a:\n"}, "a|done\nb|two\n"},
    /* Each state of a bar has the prefix, whichever end the carriage return is at. */
    {{"a:\r1%", "a:\r2%", "a:\n"}, "a|1%\ra|2%\n"},
    {{"a:1%\r", "a:2%\r"}, "a|1%\ra|2%\r\n"},
    {{"a:\r1%", "b:two\n", "a:\r2%\n"}, "a|1%\nb|two\na|2%\n"},
    /* Bars share a line, but the last state of each stays. */
    {{"a:\r1%", "b:\r5%", "a:\n", "b:\r6%\n"}, "a|1%\rb|5%\na|1%\nb|6%\n"},
    {{"a:dos\r\n\r\n"}, "a|dos\r\na|\n"},
    /* Without prefixes nothing is added, except beside a line that has one. */
    {{"x:one", "y:\rtwo", "x:\n\n", "y:end"}, "one\rtwo\n\nend"},
    {{"x:one", "a:> ", "a.", "x:two\n"}, "one\na|> \ntwo\n"},
    /* A write that a read has cut waits for its rest, but not for ever. */
    {{"x~one\ntw", "y:other\n", "x:o\n"}, "one\nother\ntwo\n"},
    {{"x~one\n> ", "x.", "y:other\n"}, "one\n> other\n"},
    {{"x~one\nlast"}, "one\nlast"},
};

static void play(struct printer *printer, const char *step)
{
    if (step[1] != '.') {
        printer_take(printer, step + 2, strlen(step + 2), step[1] == '~');
        return;
    }
    ck_assert_uint_ne(printer->due_ms, RDZV_NEVER);
    printer_show(printer);
    ck_assert_uint_eq(printer->due_ms, RDZV_NEVER);
}

START_TEST(ranks_take_turns_on_a_console)
{
    static const char ranks[] = "abxy";
    const char *path = temp_path("console");
    struct console console = {0};
    struct printer printers[4];

    console_init(&console, open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0600));
    for (int i = 0; i < 4; i++)
        printers[i] = (struct printer){.console = &console,
                                       .prefix = i < 2 ? strdup(formatted("%c|", ranks[i])) : NULL,
                                       .due_ms = RDZV_NEVER};
    for (const char *const *step = scenes[_i].steps; *step; step++)
        play(&printers[strchr(ranks, **step) - ranks], *step);
    for (int i = 0; i < 4; i++)
        printer_finish(&printers[i]);

    char *shown = read_file(path, NULL);
    ck_assert_str_eq(shown, scenes[_i].expected);
    free(shown);
    for (int i = 0; i < 4; i++)
        printer_free(&printers[i]);
    console_free(&console);
    close(console.fd);
}
END_TEST

void add_printer_tests(TCase *tcase)
{
    tcase_add_loop_test(tcase, ranks_take_turns_on_a_console, 0, ARRAY_SIZE(scenes));
}
