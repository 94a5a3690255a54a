/* SPDX-License-Identifier: MIT */
/* store-cli's commands inside a job, its command line and its exit codes. */
#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#include "tests/integration/client/cli.h"
#include "tests/integration/client/raw.h"
#include "tests/lib/sanitizer.h"

START_TEST(keys_and_queues_from_the_shell)
{
    assert_cli("", "set", "a", "one");
    assert_cli("", "append", "a", "-2");
    assert_cli("one-2", "get", "a");
    assert_cli("one-2", "get", "--wait", "a");
    assert_cli("-5\n", "add", "n", "-5");
    assert_cli("", "wait", "a", "n");
    assert_cli("", "check", "a", "n");
    assert_prints(cli_start("check", "a", "absent"), 1, "");
    assert_cli("", "set", "--", "--json\n", "-x");
    assert_cli("--json\\x0a\na\nn\n", "keys");
    assert_cli("n\n", "keys", "n");
    assert_cli("", "del", "a");
    assert_cli_fails(1, "\"a\"", "del", "a");
    assert_cli_fails(1, "\"a\"", "get", "a");
    assert_cli_fails(1, "\"n\"", "get", "n", "-j", "another");

    assert_cli("", "push", "q", "first");
    assert_cli("", "push", "q", "second");
    assert_cli("first", "pop", "q");
    assert_cli("second", "pop", "q", "--wait");
    assert_cli_fails(1, "\"q\"", "pop", "q");

    assert_prints(cli_start("cas", "lock", "", "mine"), 1, "");
    assert_cli("mine", "cas", "lock", "--absent", "mine");
    assert_prints(cli_start("cas", "lock", "--absent", "yours"), 1, "mine");
    assert_cli("yours", "cas", "lock", "mine", "yours");
}
END_TEST

START_TEST(standard_input_and_output_carry_exact_bytes)
{
    static char bytes[3 << 20];

    for (size_t i = 0; i < sizeof(bytes); i++)
        bytes[i] = (char)(i % 251);

    const struct process_options options = {.input = bytes, .input_size = sizeof(bytes)};
    assert_prints(process_start(ARGS(STORE_CLI, "set", "blob"), &options), 0, "");

    struct process *get = cli_start("get", "blob");
    assert_exits(get, 0);
    ck_assert(get->out_size == sizeof(bytes) && memcmp(get->out, bytes, sizeof(bytes)) == 0);
    process_free(get);

    assert_cli("", "push", "q");
    assert_cli("{\"value\": \"\"}\n", "pop", "q", "--json");
    assert_complains(process_start(ARGS("sh", "-c", "\"$0\" get blob >/dev/full", STORE_CLI), NULL),
                     7, "write to standard output");
}
END_TEST

/* What store-cli leaves unread is counted, so the test needs no endless input. */
START_TEST(input_is_read_no_further_than_the_daemon_would_take)
{
    static const char script[] =
        "head -c 16M /dev/zero | { \"$0\" push q; status=$?; wc -c; exit $status; }";

    restart_daemon(ARGS("--max-message", "1M"));

    struct process *shell = process_run(ARGS("sh", "-c", script, STORE_CLI), NULL);
    assert_exits(shell, 7);
    ck_assert_int_ge(strtol(shell->out, NULL, 10), 14 << 20);
    assert_contains(shell->err, "standard input has more than 1M");
    process_free(shell);
    assert_cli_fails(1, "\"q\"", "pop", "q");
}
END_TEST

START_TEST(an_item_that_cannot_be_written_goes_back_on_its_queue)
{
    const char *const scripts[] = {
        "\"$0\" pop q >/dev/full",
        "\"$0\" pop q --json --wait >&-",
        "mkfifo \"$1\"; exec 3<>\"$1\" 4>\"$1\" 3<&-; \"$0\" pop q >&4",
    };

    assert_cli("", "push", "q", "item");
    for (size_t i = 0; i < ARRAY_SIZE(scripts); i++)
        assert_complains(
            process_start(ARGS("sh", "-c", scripts[i], STORE_CLI, temp_path("pipe")), NULL), 7,
            "the item is back on the queue \"q\"");
    assert_cli("item", "pop", "q");
    assert_cli_fails(1, "\"q\"", "pop", "q");
}
END_TEST

START_TEST(a_terminal_gets_a_newline)
{
    int terminal = posix_openpt(O_RDWR | O_NOCTTY | O_CLOEXEC);
    char shown[8] = "";

    ck_assert(terminal >= 0 && grantpt(terminal) == 0 && unlockpt(terminal) == 0);
    assert_cli("", "set", "a", "b");

    const char *const *argv =
        ARGS("sh", "-c", "\"$0\" get a >\"$1\"", STORE_CLI, ptsname(terminal));
    assert_prints(process_start(argv, NULL), 0, "");
    for (size_t size = 0; size < 3; size++)
        ck_assert_int_eq(read(terminal, shown + size, 1), 1);
    ck_assert_str_eq(shown, "b\r\n");
}
END_TEST

START_TEST(json_is_one_object_that_loses_no_byte)
{
    assert_cli("{}\n", "--json", "set", "text", "caf\xc3\xa9 \"\033");
    assert_cli("{\"value\": \"caf\\u00E9 \\\"\\u001B\"}\n", "--json", "get", "text");
    assert_cli("", "set", "\xff", "\xc3(");
    assert_cli("{\"value\": {\"hex\": \"c328\"}}\n", "--json", "get", "\xff");
    assert_cli("{\"keys\": [\"text\", {\"hex\": \"ff\"}]}\n", "--json", "keys");
    assert_cli("{\"value\": 7}\n", "--json", "add", "n", "7");
    assert_prints(cli_start("--json", "check", "absent"), 1, "{\"present\": false}\n");
    assert_prints(cli_start("--json", "cas", "absent", "a", "b"), 1,
                  "{\"stored\": false, \"value\": null}\n");

    struct process *get = cli_start("--json", "get", "absent");
    assert_exits(get, 1);
    assert_contains(get->out, "{\"error\": \"not found\", \"message\": \"");
    process_free(get);
}
END_TEST

START_TEST(misuse_exits_2_before_any_connection)
{
    setenv("RDZV_ENDPOINT", raw_bind().endpoint, 1);
    assert_cli_fails(2, "no command", "--json");
    assert_cli_fails(2, "unknown command \"sett\"", "sett", "a");
    assert_cli_fails(2, "unknown command \"job kill\"", "job", "kill", "a");
    assert_cli_fails(2, "job needs a second word", "job");
    assert_cli_fails(2, "too few arguments; usage: store-cli get KEY", "get");
    assert_cli_fails(2, "too many arguments", "set", "a", "b", "c");
    assert_cli_fails(2, "unknown option \"-x\"", "set", "a", "-x");
    assert_cli_fails(2, "set takes no --wait", "set", "a", "b", "--wait");
    assert_cli_fails(2, "-t needs a value", "get", "a", "-t");
    assert_cli_fails(2, "--timeout: ", "get", "a", "-t", "soon");
    assert_cli_fails(2, "\"1.5\" is not a whole number", "add", "n", "1.5");
    assert_cli_fails(2, "either EXPECTED or --absent", "cas", "a", "b");
    assert_cli_fails(2, "go together", "barrier", "b", "--rank", "0");
    assert_cli_fails(2, "--rank: \"2\"", "barrier", "b", "--rank", "2", "--size", "2");
    assert_cli_fails(2, "bad address", "-e", "host:port", "status");
    assert_cli_fails(2, "no spaces", "job", "create", "no spaces");
    assert_cli_fails(2, "--ttl: ", "job", "create", "a", "--ttl", "long");
    assert_cli("store-cli " PACKAGE_VERSION "\n", "--version");

    struct process *help = cli_start("job", "--help");
    assert_exits(help, 0);
    assert_contains(help->out, "  job show [NAME] ");
    process_free(help);
}
END_TEST

START_TEST(timeouts_exit_3_and_refusals_7)
{
    assert_cli_fails(3, "\"late\"", "wait", "late", "-t", "1s");
    assert_cli_fails(3, "\"late\"", "-t0", "get", "late", "--wait");
    assert_cli("", "set", "word", "many");
    assert_cli_fails(7, "\"word\"", "add", "word", "1");
    assert_cli_fails(7, "max-key", "get", formatted("%9000s", ""));
}
END_TEST

START_TEST(no_daemon_or_a_foreign_one_exits_4_and_a_denial_5)
{
    struct listener closed = raw_bind();
    uint8_t greeting[RDZV_GREETING_SIZE];
    struct listener listener = raw_listen();

    assert_cli_fails(4, "wait for it with -t", "-e", closed.endpoint, "get", "a");
    assert_cli_fails(4, "within 200ms", "-e", closed.endpoint, "-t", "200ms", "status");

    struct process *get = cli_start("-e", listener.endpoint, "get", "a");
    int fd = raw_accept(&listener);
    ck_assert(raw_write(fd, "SSH-2.0\r\n", 9));
    assert_complains(get, 4, "not an rdzv daemon");
    close(fd);

    get = cli_start("-e", listener.endpoint, "get", "a");
    fd = raw_accept_client(&listener);
    rdzv_greeting_encode(greeting, RDZV_DAEMON_MAGIC, RDZV_PROTOCOL_VERSION);
    ck_assert(raw_write(fd, greeting, sizeof(greeting)));
    raw_send_reply(
        fd, &(struct rdzv_wire_reply){.status = RDZV_ERR_DENIED, .body = rdzv_str("not you")});
    assert_complains(get, 5, "not you");
    close(fd);
}
END_TEST

START_TEST(with_a_timeout_it_waits_for_the_daemon)
{
    const char *endpoint = formatted("unix:%s", temp_path("socket"));
    const struct process_options options = {.env = ARGS("RDZV_LOG=debug")};
    struct process *add =
        process_start(ARGS(STORE_CLI, "-e", endpoint, "-t", "1m", "add", "n", "1"), &options);

    process_wait_line(add, "No such file");
    restart_daemon(ARGS("--listen", endpoint));
    assert_prints(add, 0, "1\n");
}
END_TEST

START_TEST(a_signal_ends_a_barrier_and_the_others_exit_6)
{
    static const int signals[] = {SIGINT, SIGTERM};

    signal(SIGINT, SIG_DFL); /* A test that runs in the background inherits SIG_IGN. */
    for (size_t i = 0; i < ARRAY_SIZE(signals); i++) {
        const char *name = formatted("gate-%zu", i);
        struct process *first = cli_start("barrier", name, "--rank", "0", "--size", "3");
        struct process *second = cli_start("barrier", name, "--rank=1", "--size=3");

        await_report("default", "missing rank 2 of 3\n\njob");
        process_signal(first, signals[i]);
        assert_complains(first, 128 + signals[i], "missing rank 2 of 3");
        assert_complains(second, 6, "missing rank 2 of 3");
    }
}
END_TEST

START_TEST(a_rank_that_comes_twice_fails_the_barrier_for_both)
{
    struct process *first = cli_start("barrier", "b", "--rank", "1", "--size", "2");

    await_report("default", "missing rank 0 of 2");
    assert_cli_fails(7, "rank 1", "barrier", "b", "--rank", "1", "--size", "2");
    assert_complains(first, 7, "rank 1");
}
END_TEST

START_TEST(a_barrier_of_8_names_ranks_2_and_5_on_every_other_rank)
{
    static const char *const early_ranks[] = {"1", "3", "4", "6", "7"};
    struct process *early[ARRAY_SIZE(early_ranks)];

    for (size_t i = 0; i < ARRAY_SIZE(early); i++)
        early[i] = cli_start("barrier", "b", "--rank", early_ranks[i], "--size", "8");
    await_report("default", "missing ranks 0,2,5 of 8");
    assert_cli_fails(3, "missing ranks 2,5 of 8\n", "barrier", "b", "--rank=0", "--size=8", "-t0");
    for (size_t i = 0; i < ARRAY_SIZE(early); i++)
        assert_complains(early[i], 3, "missing ranks 2,5 of 8\n");
}
END_TEST

/* Under a sanitizer, 2,000 starts of a program take too long. */
#if SANITIZED
#define LOOPS "25"
#else
#define LOOPS "500"
#endif

START_TEST(four_shells_loop_a_barrier)
{
    static const char script[] = "i=0; while [ $i -lt " LOOPS " ]; do "
                                 "\"$0\" barrier loop --rank \"$1\" --size 4 || exit; "
                                 "i=$((i + 1)); done; echo $i";
    struct process *shells[4];

    for (int rank = 0; rank < 4; rank++)
        shells[rank] =
            process_start(ARGS("sh", "-c", script, STORE_CLI, formatted("%d", rank)), NULL);
    for (int rank = 0; rank < 4; rank++)
        assert_prints(shells[rank], 0, LOOPS "\n");
}
END_TEST

void add_cli_store_tests(Suite *suite)
{
    add_daemon_case(
        suite, "cli_store",
        TESTS(keys_and_queues_from_the_shell, standard_input_and_output_carry_exact_bytes,
              input_is_read_no_further_than_the_daemon_would_take,
              an_item_that_cannot_be_written_goes_back_on_its_queue, a_terminal_gets_a_newline,
              json_is_one_object_that_loses_no_byte, misuse_exits_2_before_any_connection,
              timeouts_exit_3_and_refusals_7, no_daemon_or_a_foreign_one_exits_4_and_a_denial_5,
              with_a_timeout_it_waits_for_the_daemon, a_signal_ends_a_barrier_and_the_others_exit_6,
              a_rank_that_comes_twice_fails_the_barrier_for_both,
              a_barrier_of_8_names_ranks_2_and_5_on_every_other_rank, four_shells_loop_a_barrier));
}
