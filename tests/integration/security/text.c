/* SPDX-License-Identifier: MIT */
/* Users' bytes stay text in logs, tables, JSON and messages. */
#include <jansson.h>
#include <unistd.h>

#include "client/admin.h"
#include "tests/integration/security/site.h"

/* A forged line of the journal, a terminal's escape, quotes, a format and bad UTF-8. */
#define TRICKY "\n<0>\x1b[2J\"\\%n\xff"
#define ESCAPED "\\x0a<0>\\x1b[2J\\\"\\\\%n\\xff"

static void assert_is_text(const char *text)
{
    for (const char *at = text; *at; at++)
        ck_assert_msg((*at >= ' ' && *at <= '~') || (*at == '\n' && at[1] != '<'),
                      "byte %#x after \"%.*s\"", (unsigned)(uint8_t)*at, (int)MIN(at - text, 80),
                      at - MIN(at - text, 80));
}

static void assert_shows(const char *text, const char *const *labels)
{
    assert_is_text(text);
    for (; *labels; labels++)
        assert_contains(text, formatted("%s%s", *labels, ESCAPED));
}

/* Rank 0 of 2, with a tricky name for everything, which also waits for a tricky key. */
static int start_tricky_rank(void)
{
    const struct rdzv_hello hello = {.client_id = rdzv_str("0123456789abcdef"),
                                     .connection = 1,
                                     .job = rdzv_str("default"),
                                     .host = rdzv_str("host" TRICKY)};
    const struct rdzv_join join = {.name = rdzv_str("group" TRICKY),
                                   .attempt = rdzv_str("attempt" TRICKY),
                                   .node = rdzv_str("node" TRICKY),
                                   .size = 2};
    uint8_t greeting[RDZV_GREETING_SIZE];
    int fd = raw_connect(the_daemon.endpoint);

    rdzv_greeting_encode(greeting, RDZV_CLIENT_MAGIC, RDZV_PROTOCOL_VERSION);
    ck_assert(raw_write(fd, greeting, sizeof(greeting)));
    raw_send_request(fd, &(struct rdzv_wire_request){.op = RDZV_OP_HELLO, .hello = hello});
    raw_read(fd, greeting, sizeof(greeting));
    ck_assert_int_eq(raw_read_answer(fd).status, RDZV_OK);
    raw_send_request(fd, &(struct rdzv_wire_request){
                             .op = RDZV_OP_JOIN, .id = 1, .timeout_ms = RDZV_NEVER, .join = join});
    raw_send_request(fd, &(struct rdzv_wire_request){.op = RDZV_OP_GET_WAIT,
                                                     .id = 2,
                                                     .timeout_ms = RDZV_NEVER,
                                                     .key = rdzv_str("key" TRICKY)});
    return fd;
}

START_TEST(names_are_escaped_in_reports_messages_and_the_log)
{
    struct rdzv_group_options options = RDZV_GROUP_OPTIONS_INIT;
    struct rdzv_group *group;

    the_daemon = daemon_start(ARGS("--log-level", "debug", "--resume-grace", "1ms"));
    the_site.socket = the_daemon.endpoint;
    options.name = "group" TRICKY;
    options.attempt = "attempt" TRICKY;
    options.rank = 1;
    options.group_size = 2;

    int fd = start_tricky_rank();
    struct rdzv_client *client = new_client(the_daemon.endpoint, PROCESS_WAIT_MS);
    assert_ok(rdzv_group_join(client, &options, &group));
    assert_shows(output_of(admin_cli("job", "show", "default")), ARGS("host", "group", "key"));

    json_t *report = json_loads(output_of(admin_cli("job", "show", "default", "--json")), 0, NULL);
    const char *host = NULL;
    ck_assert_int_eq(json_unpack(report, "{s[{ss}]}", "waits", "host", &host), 0);
    ck_assert_str_eq(host, "host" ESCAPED);
    json_decref(report);

    close(fd);
    assert_status(call_barrier(group), RDZV_ERR_PEER_LOST);
    assert_shows(rdzv_errmsg(), ARGS("host"));
    output_of(admin_cli("job", "abort", "default", formatted("reason%s", TRICKY)));
    assert_status(call_wait_for_go(client), RDZV_ERR_ABORTED);
    assert_shows(rdzv_errmsg(), ARGS("reason"));
    assert_shows(output_of(admin_cli("job", "show", "default")), ARGS("host", "reason"));

    fd = raw_connect(the_daemon.endpoint);
    ck_assert(raw_write(fd, "?" TRICKY, strlen("?" TRICKY)));
    raw_await_close(fd);
    process_wait_line(the_daemon.process, "not an rdzv client");
    assert_shows(the_daemon.process->err, ARGS("host", "group", "reason", "?"));
    rdzv_client_free(client);
}
END_TEST

/* store-cli and librdzv refuse such names themselves, so these requests are made by hand. */
START_TEST(the_daemon_holds_job_names_to_their_alphabet_and_length)
{
    struct rdzv_client_options options = RDZV_CLIENT_OPTIONS_INIT;
    const char *longest = formatted("%0*d", RDZV_NAME_MAX, 0);
    const char *const *bad = ARGS(formatted("job%s", TRICKY), "$(id)", "it's", "a:b", "a b", "../a",
                                  "-a", "", formatted("%s0", longest));
    struct rdzv_client *admin;
    struct rdzv_value answer;

    site_start(NULL);
    options.endpoint = the_site.socket;
    assert_ok(rdzv_admin_new(&options, &admin));
    for (; *bad; bad++) {
        for (int op = RDZV_OP_JOB_CREATE; op <= RDZV_OP_JOB_DESTROY; op++) {
            assert_status(rdzv_admin_call(admin,
                                          &(struct rdzv_wire_request){.op = (uint16_t)op,
                                                                      .key = rdzv_str(*bad)},
                                          &answer),
                          op == RDZV_OP_JOB_CREATE ? RDZV_ERR_INVALID : RDZV_ERR_NOT_FOUND);
            assert_is_text(rdzv_errmsg());
        }
    }
    ck_assert_int_eq(status_field("jobs"), 1);
    assert_prints(token_cli(create_job(longest), "-j", longest, "add", "n", "1"), 0, "1\n");
    rdzv_client_free(admin);
}
END_TEST

START_TEST(a_daemon_sets_none_but_the_jobs_variables_in_the_shell)
{
    const char *answer = "{\"env\": {\"LD_PRELOAD\": \"x.so\", \"RDZV_JOB\": \"a'b\"}}";
    struct listener impostor = raw_listen();
    struct process *cli = cli_start("-e", impostor.endpoint, "job", "env", "a");
    int fd = raw_accept_client(&impostor);

    raw_read_request(fd);
    raw_send_welcome(fd, PROCESS_WAIT_MS, 0);
    raw_send_reply(
        fd, &(struct rdzv_wire_reply){.id = raw_read_request(fd).id, .body = rdzv_str(answer)});
    raw_await_close(fd);
    assert_prints(cli, 0, "export RDZV_JOB='a'\\''b'\n");
    close(impostor.fd);
}
END_TEST

void add_text_tests(Suite *suite)
{
    add_site_case(suite, "text",
                  TESTS(a_daemon_sets_none_but_the_jobs_variables_in_the_shell,
                        names_are_escaped_in_reports_messages_and_the_log,
                        the_daemon_holds_job_names_to_their_alphabet_and_length));
}
