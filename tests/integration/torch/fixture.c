/* SPDX-License-Identifier: MIT */
/* The test program of the PyTorch protocol. */
#include "tests/integration/torch/fixture.h"

#include <stdlib.h>
#include <unistd.h>

#include "client/admin.h"
#include "common/clock.h"
#include "tests/lib/relay.h"

struct daemon rdzvd;
bool is_relayed;

static struct relay relay;
static struct rdzv_client *admin;
static struct process *last_cli;

static void append_arguments(const char **argv, size_t capacity, const char *const *more)
{
    size_t count = 0;

    while (argv[count])
        count++;
    for (; more && *more; more++) {
        ck_assert_uint_lt(count, capacity - 1);
        argv[count++] = *more;
    }
}

void start(const char *const *flags)
{
    struct rdzv_client_options options = RDZV_CLIENT_OPTIONS_INIT;
    const char *argv[16] = {"--torch-ports", "any"};

    append_arguments(argv, ARRAY_SIZE(argv), flags);
    rdzvd = daemon_start(argv);
    if (is_relayed)
        relay = relay_start(rdzvd.endpoint, ARGS("--control"), NULL);
    options.endpoint = rdzvd.endpoint;
    options.relay = relay.address;
    ck_assert_int_eq(rdzv_admin_new(&options, &admin), RDZV_OK);
    ck_assert_int_eq(rdzv_client_connect(admin), RDZV_OK);
    job_port = create_job("job");
}

void stop(void)
{
    process_free(last_cli);
    last_cli = NULL;
    rdzv_client_free(admin);
    if (is_relayed)
        relay_stop(&relay);
    daemon_stop(&rdzvd);
}

const char *await_message(const char *text)
{
    return process_wait_line(is_relayed ? relay.process : rdzvd.process, text);
}

void crash(void)
{
    rdzv_client_free(admin);
    daemon_kill(&rdzvd);
}

void upgrade_and_wait(void)
{
    struct process *process = rdzvd.process;
    uint64_t deadline = rdzv_now_ms() + PROCESS_WAIT_MS;

    ck_assert(process_running(process));

    size_t before = process->err_size;
    process_signal(process, SIGUSR2);
    while (process_running(process) && !strstr(process->err + before, "\nready\n")) {
        ck_assert_msg(rdzv_now_ms() < deadline, "not upgraded:\n%.1500s", process->err + before);
        usleep(1000);
    }
}

const struct process *run_cli(int status, const char *const *arguments)
{
    const char *argv[16] = {STORE_CLI, "-e", rdzvd.endpoint, "-j", "job"};

    append_arguments(argv, ARRAY_SIZE(argv), arguments);
    process_free(last_cli);
    last_cli = process_run(argv, NULL);
    assert_exits(last_cli, status);
    return last_cli;
}

static int number_after(const char *text, const char *prefix)
{
    const char *found = strstr(text, prefix);

    ck_assert_msg(found, "no %s in %s", prefix, text);
    return (int)strtol(found + strlen(prefix), NULL, 10);
}

int port_in(const struct process *cli)
{
    return number_after(cli->out, "MASTER_PORT='");
}

static struct rdzv_value ask(const struct rdzv_wire_request *request)
{
    struct rdzv_value answer;

    ck_assert_msg(rdzv_admin_call(admin, request, &answer) == RDZV_OK, "%s", rdzv_errmsg());
    return answer;
}

int create_job(const char *name)
{
    struct rdzv_buffer option = {0};

    if (!is_relayed)
        rdzv_item_encode(&option, rdzv_str("torch=yes"));

    struct rdzv_value answer =
        ask(&(struct rdzv_wire_request){.op = RDZV_OP_JOB_CREATE,
                                        .key = rdzv_str(name),
                                        .items = {!is_relayed, {option.data, option.size}}});
    int port = is_relayed ? relay_open_port(&relay, name, "127.0.0.1", NULL)
                          : number_after(answer.data, "\"MASTER_PORT\":\"");
    rdzv_value_free(&answer);
    rdzv_buffer_free(&option);
    return port;
}

/*
 * Asks twice, since the first answer may leave before the turn's other replies are written. A relay
 * may first have to accept the connection, and to open a session for it.
 */
void settle(void)
{
    for (int i = 0; i < (is_relayed ? 4 : 2); i++) {
        struct rdzv_value answer = ask(&(struct rdzv_wire_request){.op = RDZV_OP_STATUS});

        rdzv_value_free(&answer);
    }
}

static void use_relay(void)
{
    is_relayed = true;
}

static TCase *add_relayed_case(Suite *suite, const char *name)
{
    TCase *tcase = suite_add_case(suite, name);

    tcase_add_checked_fixture(tcase, use_relay, NULL);
    return tcase;
}

int main(void)
{
    Suite *suite = suite_create("PyTorch's protocol");

    add_recorded_tests(suite_add_case(suite, "recorded"));
    add_quirk_tests(suite_add_case(suite, "quirks"));
    add_bad_input_tests(suite_add_case(suite, "bad_input"));
    add_job_tests(suite_add_case(suite, "jobs"));
    add_crowd_tests(suite_add_case(suite, "crowds"));
    add_backlog_tests(suite_add_case(suite, "backlog"));
    add_port_tests(suite_add_case(suite, "ports"));
    add_run_tests(suite_add_case(suite, "runs"));
    add_lasting_run_tests(suite_add_case(suite, "lasting_runs"));

    add_recorded_tests(add_relayed_case(suite, "relayed_recorded"));
    add_quirk_tests(add_relayed_case(suite, "relayed_quirks"));
    add_bad_input_tests_for_any_port(add_relayed_case(suite, "relayed_bad_input"));
    add_job_tests_for_any_port(add_relayed_case(suite, "relayed_jobs"));
    add_run_tests(add_relayed_case(suite, "relayed_runs"));
    return suite_run(suite);
}
