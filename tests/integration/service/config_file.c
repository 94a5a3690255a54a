/* SPDX-License-Identifier: MIT */
/* The configuration file as people save it, and as they get it wrong. */
#include "daemon/main/config_file.h"

#include <stdlib.h>
#include <unistd.h>

#include "tests/integration/service/fixture.h"
#include "tests/lib/random.h"

static enum rdzv_status parse(struct rdzv_bytes text, struct settings *settings)
{
    struct overrides overrides = {0};
    enum rdzv_status status = config_file_parse("test.conf", text, &overrides);

    settings_init(settings);
    if (status == RDZV_OK)
        assert_ok(overrides_apply(&overrides, NULL, settings));
    overrides_free(&overrides);
    return status;
}

static void assert_reads_as_clean(const char *text)
{
    struct settings settings;

    assert_ok(parse(rdzv_str(text), &settings));
    ck_assert_uint_eq(settings.listen.count, 1);
    ck_assert_str_eq(settings.listen.items[0], "[::1]:7");
    ck_assert_uint_eq(settings.core.peer_timeout_ms, 90000);
    ck_assert_int_eq(settings.log_level, RDZV_LOG_DEBUG);
    ck_assert_ptr_null(settings.state_dir);
    settings_free(&settings);
}

static const char *const spellings[] = {
    "listen = [::1]:7\npeer-timeout = 90s\nlog-level = debug\n",
    "[rdzvd]\nlisten=[::1]:7\npeer-timeout=90s\nlog-level=debug",
    "listen = [::1]:7\r\n\r\npeer-timeout = 90s\r\nlog-level = debug\r\n",
    "listen = [::1]:7\rpeer-timeout = 90s\nlog-level = debug\r",
    "\xef\xbb\xbflisten = [::1]:7\npeer-timeout = 90s\nlog-level = debug\n",
    "\xef\xbb\xbf# Caf\xc3\xa9\nlisten = [::1]:7\npeer-timeout = 90s\nlog-level = debug\n",
    "[RDZVD]\nLISTEN = [::1]:7\nPeer_Timeout = 90S\nLog-Level = DEBUG\n",
    "listen = \"[::1]:7\"\npeer-timeout='90s' # quoted\nlog-level = \"debug\"\n",
    "listen = [::1]:7 # it's local\npeer-timeout = 90s\t; \"slow\nlog-level = debug #\n",
    "listen = [::1]:7  \n    peer-timeout = 90s\t\n  \n\tlog-level\t=\tdebug\n",
    "listen =\xc2\xa0[::1]:7\n\xc2\xa0peer-timeout\xc2\xa0= 90s\nlog-level = debug\xc2\xa0# web\n",
    "listen: [::1]:7\npeer-timeout: 90s\n; log-level = error\nlog-level: debug\n",
    "listen = [::1]:7\npeer-timeout = 1 min 30 sec\nlog-level = debug\nstate-dir = None\n",
    "listen = [::1]:7\npeer-timeout = 90  s\nlog-level = debug\n",
    "listen = [::1]:7\npeer-timeout = 90\xc2\xa0s\nlog-level = debug\n",
    "listen:[::1]:7\npeer-timeout : '90 s' ; quoted\nlog-level:debug\n",
    "  [rdzvd] # main\nlisten = [::1]:7\n[rdzvd]; again\npeer-timeout = 90s\nlog-level = debug\n",
    "[unused]\n# empty\n[rdzvd] daemon\nlisten = [::1]:7\n[]\npeer-timeout=90s\nlog-level=debug",
    "listen = [::1]:7\n\f\npeer-timeout = 90s\f\n\f# A new page\nlog-level =\vdebug\n",
    "\xef\xbb\xbf\xef\xbb\xbf[rdzvd]\nlisten = [::1]:7\npeer-timeout = 90s\nlog-level = debug\n",
};

START_TEST(every_spelling_reads_the_same)
{
    assert_reads_as_clean(spellings[_i]);
}
END_TEST

START_TEST(long_comments_and_padding_read_the_same)
{
    assert_reads_as_clean(formatted("#%20000s max-value = 1\nlisten%20000s= [::1]:7\n"
                                    "peer-timeout = 90s #%20000s x\nlog-level = debug%20000s\n",
                                    "", "", "", ""));
}
END_TEST

START_TEST(long_value_is_whole_and_huge_one_is_refused)
{
    const char *host = formatted("h%060d.h%060d.h%060d.h%060d", 1, 2, 3, 4);
    struct settings settings;

    assert_ok(parse(rdzv_str(formatted("advertise = %s\n", host)), &settings));
    ck_assert_str_eq(settings.advertise, host);
    settings_free(&settings);

    ck_assert_int_eq(parse(rdzv_str(formatted("\nadvertise = %09000d", 0)), &settings),
                     RDZV_ERR_INVALID);
    assert_contains(rdzv_errmsg(), "test.conf:2: a setting may take at most");
}
END_TEST

START_TEST(quotes_keep_spaces_and_comment_marks)
{
    struct settings settings;

    assert_ok(parse(rdzv_str("listen = \"unix:/a  #b\" # c\nlisten = unix:/it's#1\n"), &settings));
    ck_assert_uint_eq(settings.listen.count, 2);
    ck_assert_str_eq(settings.listen.items[0], "unix:/a  #b");
    ck_assert_str_eq(settings.listen.items[1], "unix:/it's#1");
    settings_free(&settings);
}
END_TEST

START_TEST(a_value_keeps_the_spaces_and_quotes_inside_it)
{
    struct settings settings;

    assert_ok(
        parse(rdzv_str("state-dir =  /my  jobs\t2 \t # c\nkey-file = /the '90s # c\n"), &settings));
    ck_assert_str_eq(settings.state_dir, "/my  jobs\t2");
    ck_assert_str_eq(settings.key_file, "/the '90s");
    settings_free(&settings);
}
END_TEST

START_TEST(other_programs_spellings_are_read_as_they_are_meant)
{
    struct settings settings;

    assert_ok(parse(rdzv_str("metrics-listen = :9100\nlisten = :7\nlog-level = WARN\n"
                             "max-memory = 16Gi\nstate-dir = ./none\nadvertise = none\n"),
                    &settings));
    ck_assert_str_eq(settings.metrics_listen, "0.0.0.0:9100");
    ck_assert_str_eq(settings.listen.items[0], "0.0.0.0:7");
    ck_assert_int_eq(settings.log_level, RDZV_LOG_WARNING);
    ck_assert_uint_eq(settings.core.max_memory, UINT64_C(16) << 30);
    ck_assert_str_eq(settings.state_dir, "./none");
    ck_assert_ptr_null(settings.advertise);
    settings_free(&settings);
}
END_TEST

START_TEST(none_as_a_flag_undoes_the_file)
{
    const char *folder = temp_path("state");
    const char *path =
        config_with(formatted("state-dir = %s\ntorch-listen = 127.0.0.1:0\n", folder));
    struct daemon daemon =
        daemon_start(ARGS("--config", path, "--state-dir", "none", "--torch-listen", "none"));

    ck_assert_str_eq(daemon.process->err, formatted("listening on %s\nready\n", daemon.endpoint));
    ck_assert(access(folder, F_OK) != 0 && access("none", F_OK) != 0);
    daemon_stop(&daemon);
}
END_TEST

START_TEST(empty_file_leaves_the_defaults)
{
    struct settings settings;

    assert_ok(parse(rdzv_mem(NULL, 0), &settings));
    ck_assert_uint_eq(settings.core.peer_timeout_ms, 60000);
}
END_TEST

static const struct {
    const char *text, *message;
} mistakes[] = {
    {"# one\r\n\r\npeer-timout = 5s\r\n", "test.conf:3: unknown setting \"peer-timout\""},
    {"max-value = 1K\npeer-timeout = soon\n", "test.conf:2: peer-timeout: bad duration \"soon\""},
    {"max-key = 1\n", "test.conf:1: max-key: 1 is not from 256 to 32K"},
    {"log-level = warning.\n", "test.conf:1: log-level: bad log level \"warning.\""},
    {"log-level = \x1b[2J\n", "\"\\x1b[2J\""},
    {"log-level =  # none\n", "test.conf:1: log-level has no value"},
    {"log-level = \"debug\n", "test.conf:1: log-level: a quoted value must end"},
    {"log-level = \"\n", "test.conf:1: log-level: a quoted value must end"},
    {"\npeer-timeout 5s\nbogus = 1\n", "test.conf:2: expected NAME = VALUE"},
    {"bogus = 1\npeer-timeout 5s\n", "test.conf:1: unknown setting"},
    {"[rdzvd\n", "test.conf:1: expected NAME = VALUE"},
    {"[rdzvd # main]\n", "test.conf:1: expected NAME = VALUE"},
    {"[rdzvd = yes\n", "test.conf:1: expected NAME = VALUE"},
    {"peer-timeout # = 5s\n", "test.conf:1: expected NAME = VALUE"},
    {"listen = :7\n  127.0.0.1\n", "test.conf:2: expected NAME = VALUE"},
    {"= 5s\n", "test.conf:1: unknown setting \"\""},
    {"peer-timeout = 5s# slow\n", "test.conf:1: peer-timeout: bad duration \"5s# slow\""},
    {"state-dir = ''\n", "test.conf:1: state-dir has no value"},
    {"state-dir = '/a' b\n", "test.conf:1: state-dir: a quoted value must end"},
    {"[limits]\nmax-value = 1K\n", "test.conf:2: this line is under [limits]"},
    {"max-value = 1K\n\nMAX_VALUE = 2K\n", "test.conf:3: max-value is already set on line 1"},
    {"listen = unix:/a, 0.0.0.0\n", "test.conf:1: listen: give each value a line of its own"},
    {"metrics-listen = localhost\n", "test.conf:1: metrics-listen: \"localhost\" is not HOST:PORT"},
    {"advertise = 0.0.0.0\n", "advertise: \"0.0.0.0\" is a wildcard"},
    {"advertise = [::]\n", "advertise: \"[::]\" is a wildcard"},
    {"advertise = ::\n", "advertise: \"::\" is a wildcard"},
    {"advertise = auto\n", "advertise: \"auto\" would be taken for a name: write HOST, or none"},
    {"state-dir = off\n", "state-dir: \"off\" would be taken for a name: write DIR, or none"},
    {"listen = none\n", "listen: the daemon needs an address"},
    {"torch-listen = no\n", "torch-listen: \"no\" would be taken for a name"},
    {"state-dir = ~/state\n", "state-dir: \"~/state\" is not expanded"},
    {"state-dir = \"$HOME/state\"\n", "state-dir: \"$HOME/state\" is not expanded"},
    {"key-file = /home/${USER}/key\n", "write the path in full"},
    {"listen = unix:~/socket\n", "listen: \"~/socket\" is not expanded"},
    {"state-dir = \xe2\x80\x9c/state\xe2\x80\x9d\n", "state-dir: only \" and ' are quotes"},
    {"state-dir = `none`\n", "state-dir: only \" and ' are quotes"},
    {"max-ranks = 1.000\n", "max-ranks: bad size \"1.000\""},
};

START_TEST(mistake_is_named_with_its_line)
{
    struct settings settings;

    ck_assert_int_eq(parse(rdzv_str(mistakes[_i].text), &settings), RDZV_ERR_INVALID);
    assert_contains(rdzv_errmsg(), mistakes[_i].message);
}
END_TEST

START_TEST(utf16_is_refused)
{
    struct settings settings;

    ck_assert_int_eq(parse(rdzv_mem("\xff\xfe#\0\n\0", 6), &settings), RDZV_ERR_INVALID);
    assert_contains(rdzv_errmsg(), "test.conf:1: a NUL byte: save the file as UTF-8");
}
END_TEST

START_TEST(damaged_file_is_read_or_refused_with_a_line)
{
    static const char likely[] = "\"'#;=:[] \t\r\n\xc2\xa0";
    uint64_t state = random_seed();

    for (int round = 0; round < 2000; round++) {
        const char *original = spellings[random_below(&state, ARRAY_SIZE(spellings))];
        size_t size = 1 + random_below(&state, strlen(original));
        char *text = malloc(size);
        struct settings settings;

        memcpy(text, original, size);
        for (int i = 0; i < 2; i++)
            text[random_below(&state, size)] = likely[random_below(&state, sizeof(likely))];
        if (parse(rdzv_mem(text, size), &settings) != RDZV_OK)
            assert_contains(rdzv_errmsg(), "test.conf:");
        settings_free(&settings);
        free(text);
    }
}
END_TEST

void add_config_file_tests(TCase *tcase)
{
    tcase_add_loop_test(tcase, every_spelling_reads_the_same, 0, ARRAY_SIZE(spellings));
    tcase_add_test(tcase, long_comments_and_padding_read_the_same);
    tcase_add_test(tcase, long_value_is_whole_and_huge_one_is_refused);
    tcase_add_test(tcase, quotes_keep_spaces_and_comment_marks);
    tcase_add_test(tcase, a_value_keeps_the_spaces_and_quotes_inside_it);
    tcase_add_test(tcase, other_programs_spellings_are_read_as_they_are_meant);
    tcase_add_test(tcase, none_as_a_flag_undoes_the_file);
    tcase_add_test(tcase, empty_file_leaves_the_defaults);
    tcase_add_loop_test(tcase, mistake_is_named_with_its_line, 0, ARRAY_SIZE(mistakes));
    tcase_add_test(tcase, utf16_is_refused);
    tcase_add_test(tcase, damaged_file_is_read_or_refused_with_a_line);
}
