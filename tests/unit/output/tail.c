/* SPDX-License-Identifier: MIT */
/* Which of a rank's lines are kept for the report, and how they are cleaned. */
#include "tools/rdzv-run/output/tail.h"

#include <jansson.h>
#include <stdlib.h>

#include "tests/unit/output/cases.h"

#define HEADER "Traceback (most recent call last):\n"
#define FRAME "  File \"train.py\", line 7, in <module>\n    step()\n"
#define CHAIN "\nDuring handling of the above exception, another exception occurred:\n\n"

static struct tail *tail;
static uint64_t now_ms;
static char copy[4096];

static void set_up(void)
{
    tail = tail_new();
    now_ms = 0;
    ck_assert_ptr_nonnull(tail);
}

static void tear_down(void)
{
    tail_free(tail);
}

/* Each call comes a millisecond after the last, and a byte at a time. */
static void say(const char *text)
{
    for (now_ms++; *text; text++)
        tail_take(tail, text, 1, now_ms);
}

static void say_numbered(const char *start, int count)
{
    for (int i = 1; i <= count; i++)
        say(formatted("%s%d\n", start, i));
}

static const char *last_lines(void)
{
    tail_finish(tail, now_ms);
    tail_copy(tail, copy, sizeof(copy));
    return copy;
}

static const struct {
    const char *said, *kept;
} examples[] = {
    {"", ""},
    {"one\n\n \ntwo", "one\ntwo"},
    {"\r10%\r20% \r3%\r\nab\bc\td\r", "3%\nac d"},
    {"\033[1;31mred\033[0m \033]0;title\a\033]8;;link\033\\\033(Bplain\a\x7f", "red plain"},
    {"\033]0;never ended\nnext", "next"},
    /* Valid, truncated, overlong, a surrogate, past the last character, a C1 control. */
    {"\xc3\xa9\xf0\x9f\x94\xa5 \xe2\x96 \xc0\xaf \xed\xa0\x80 \xf4\x90\x80\x80 \xc2\x9b",
     "\xc3\xa9\xf0\x9f\x94\xa5 ?? ?? ??? ???? ??"},
    {"  what():  timeout\nframe #0: c10::Error\nframe #1: start_thread\n", "  what():  timeout"},
    {"loss 3\n" HEADER FRAME "    ~~~~^^\nKeyError: 3\n", HEADER FRAME "KeyError: 3"},
    {"\r 45%|###" HEADER FRAME "KeyError: 3\n", HEADER FRAME "KeyError: 3"},
    /* PyTorch's mark tells the traceback from what follows it. */
    {"[rank12]: " HEADER "[rank12]:   File \"a\"\n[rank12]: KeyError: 3\n\n[rank12]: more\n"
     "[rank12]:[W101 ProcessGroupNCCL.cpp:1] Warning\nwandb: done\n",
     HEADER "  File \"a\"\nKeyError: 3\nmore"},
    {HEADER FRAME "OSError: caught\ngiving up\n", HEADER FRAME "OSError: caught\ngiving up"},
    {HEADER FRAME "RuntimeError: in a worker\nOriginal " HEADER "  File \"b\"\nKeyError: 3\n",
     HEADER FRAME "RuntimeError: in a worker\nOriginal " HEADER "  File \"b\"\nKeyError: 3"},
    /* What fails while the program exits does not hide why it exits. */
    {HEADER FRAME "KeyError: 3\nException ignored in: <function>\n" HEADER
                  "  File \"b\"\nOSError\n" CHAIN HEADER "OSError\nException in thread T:\n" HEADER
                  "EOFError\n",
     HEADER FRAME "KeyError: 3"},
    {"Exception in thread T:\n" HEADER FRAME "EOFError\n", HEADER FRAME "EOFError"},
    {"Exception ignored in: <function>\n" HEADER "OSError\n" HEADER FRAME "KeyError: 3\n",
     HEADER FRAME "KeyError: 3"},
};

START_TEST(what_is_kept_is_plain_and_to_the_point)
{
    say(examples[_i].said);
    ck_assert_str_eq(last_lines(), examples[_i].kept);
}
END_TEST

START_TEST(a_chain_dates_from_its_first_traceback_and_shows_its_last)
{
    say(HEADER FRAME "OSError: survived\n");
    say(HEADER FRAME "KeyError: 3\n");
    say(CHAIN HEADER FRAME "ValueError: 4\n");
    ck_assert_str_eq(last_lines(), HEADER FRAME "ValueError: 4");
    ck_assert_uint_eq(tail_traceback_ms(tail), 2);
}
END_TEST

START_TEST(a_traceback_that_was_survived_gives_way_to_the_last_lines)
{
    say(HEADER FRAME "OSError: survived\n");
    say_numbered("", 300);
    ck_assert_str_eq(last_lines(), "291\n292\n293\n294\n295\n296\n297\n298\n299\n300");
    ck_assert_uint_eq(tail_traceback_ms(tail), 0);
}
END_TEST

START_TEST(a_long_traceback_loses_its_middle_and_keeps_its_exception)
{
    say("[rank1]: " HEADER);
    say_numbered("[rank1]:   f", 1000);
    say("[rank1]: KeyError: 3\n");
    say_numbered("[rank1]: m", 1000);
    ck_assert_str_eq(last_lines(),
                     HEADER "  f1\n  f2\n  ...\n  f995\n  f996\n  f997\n  f998\n  f999\n  f1000\n"
                            "KeyError: 3\nm1\nm2\n  ...\nm997\nm998\nm999\nm1000");
}
END_TEST

START_TEST(long_lines_are_shortened_between_characters)
{
    for (int line = 0; line < 12; line++) {
        say(line < 11 ? formatted("%*s", line, "") : "KeyError: ");
        for (int i = 0; i < 1000; i++)
            say("\xe2\x96\x88");
        say(line == 0 ? HEADER : "\n");
    }
    assert_contains(last_lines(), HEADER " \xe2\x96\x88");
    assert_contains(copy, "\nKeyError: \xe2\x96\x88");
    ck_assert_ptr_null(strchr(copy, '?'));
}
END_TEST

START_TEST(any_bytes_give_valid_text_in_any_room)
{
    for (uint64_t round = 0; round < 300; round++) {
        size_t size = 1 + rdzv_mix(round) % (round % 2 ? 40 : sizeof(copy));
        char *text = malloc(size);
        uint64_t noise[300];

        for (size_t i = 0; i < ARRAY_SIZE(noise); i++)
            noise[i] = rdzv_mix(round << 32 | i) | (round % 3 ? 0 : UINT64_C(0x8080808080808080));
        tail_take(tail, (const char *)noise, sizeof(noise), 1);
        tail_copy(tail, text, size);

        json_t *string = json_string(text);
        size_t controls = 0;
        for (const char *at = text; *at; at++)
            controls += *at != '\n' && (unsigned char)*at < ' ';
        ck_assert(string && controls == 0 && strlen(text) < size);
        json_decref(string);
        free(text);
    }
}
END_TEST

void add_tail_tests(TCase *tcase)
{
    tcase_add_checked_fixture(tcase, set_up, tear_down);
    tcase_add_loop_test(tcase, what_is_kept_is_plain_and_to_the_point, 0, ARRAY_SIZE(examples));
    tcase_add_test(tcase, a_chain_dates_from_its_first_traceback_and_shows_its_last);
    tcase_add_test(tcase, a_traceback_that_was_survived_gives_way_to_the_last_lines);
    tcase_add_test(tcase, a_long_traceback_loses_its_middle_and_keeps_its_exception);
    tcase_add_test(tcase, long_lines_are_shortened_between_characters);
    tcase_add_test(tcase, any_bytes_give_valid_text_in_any_room);
}
