/* SPDX-License-Identifier: MIT */
/* --serve and --token-file: a daemon in node 0's launcher, and daemons with a key. */
#include <arpa/inet.h>
#include <semaphore.h>
#include <stdlib.h>
#include <unistd.h>

#include "client/admin.h"
#include "common/clock.h"
#include "tests/integration/run/cluster.h"
#include "tests/lib/daemon.h"
#include "tests/lib/status.h"

static void serve(struct cluster *cluster)
{
    cluster->endpoint = "127.0.0.1:0";
    cluster->endpoint = process_wait_line(cluster_start_node(cluster, 0, NULL), "serving on ");
    for (int node = 1; node < cluster->size; node++)
        cluster_start_node(cluster, node, NULL);
}

START_TEST(node_0_serves_until_the_last_node_has_finished)
{
    struct cluster cluster = {
        .size = 3,
        .flags = ARGS("--serve", "--token-file", new_key()),
        .script = "cd / && $CLI barrier all && if [ $RANK = 5 ]; then sleep 0.3; $CLI set a 1; fi",
    };

    serve(&cluster);
    cluster_finish(&cluster, 0);
}
END_TEST

START_TEST(the_served_daemon_admits_only_its_key)
{
    struct cluster cluster = {
        .size = 2, .flags = ARGS("--serve", "--token-file", new_key()), .script = "true"};

    cluster.endpoint = "127.0.0.1:0";
    cluster.endpoint = process_wait_line(cluster_start_node(&cluster, 0, NULL), "serving on ");

    struct process *stranger = process_run(ARGS(STORE_CLI, "-e", cluster.endpoint, "jobs"), NULL);
    struct process *wrong =
        cluster_start_node(&cluster, 1, formatted("--token-file=%s", new_key()));
    assert_exits(stranger, 5);
    assert_exits(wrong, 125);
    assert_contains(wrong->err, "denied");
    process_free(stranger);
    process_free(wrong);

    cluster_start_node(&cluster, 1, NULL);
    cluster_finish(&cluster, 0);
}
END_TEST

START_TEST(other_nodes_may_start_before_node_0)
{
    struct cluster cluster = {.size = 2,
                              .endpoint = formatted("unix:%s", temp_path("socket")),
                              .flags = ARGS("--serve", "--torch"),
                              .script = "echo $MASTER_ADDR; $CLI barrier all"};

    process_wait_line(cluster_start_node(&cluster, 1, NULL), "waiting for the daemon");
    cluster_start_node(&cluster, 0, NULL);
    process_wait_line(cluster.node[1], "127.0.0.1");
    cluster_finish(&cluster, 0);
}
END_TEST

START_TEST(a_node_that_came_to_the_last_launchs_daemon_waits_for_the_next)
{
    const char *endpoint = formatted("unix:%s", temp_path("socket"));
    struct daemon old = daemon_start(ARGS("--listen", endpoint));
    struct cluster cluster = {
        .size = 2, .endpoint = endpoint, .flags = ARGS("--serve"), .script = "true"};

    process_wait_line(cluster_start_node(&cluster, 1, NULL),
                      "waiting for 2 nodes, in job train at unix:");
    daemon_stop(&old);
    cluster_start_node(&cluster, 0, NULL);
    cluster_finish(&cluster, 0);
}
END_TEST

START_TEST(nodes_may_have_roles_and_slurm_steps_of_their_own)
{
    struct cluster cluster = {.size = 3,
                              .endpoint = formatted("unix:%s", temp_path("socket")),
                              .flags = ARGS("--serve"),
                              .script = "echo $RANK is $ROLE_NAME $ROLE_RANK of $ROLE_WORLD_SIZE"};

    setenv("SLURM_PROCID", "0", 1);
    setenv("SLURM_NTASKS", "1", 1);
    for (int node = 0; node < cluster.size; node++) {
        cluster.variable = formatted("SLURM_STEP_ID=%d", node);
        cluster_start_node(&cluster, node, node == 1 ? "--role=reader" : "--role=trainer");
    }
    process_wait_line(cluster.node[1], "2 is reader 0 of 1");
    process_wait_line(cluster.node[2], "5 is trainer 4 of 5");
    cluster_finish(&cluster, 0);
}
END_TEST

START_TEST(a_failure_on_node_0_reaches_the_others_before_its_daemon_ends)
{
    struct cluster cluster = {.size = 3,
                              .flags =
                                  ARGS("--serve", "--token-file", new_key(), "--max-restarts=1"),
                              .script = "[ $RANK != 1 ] || exit $((RDZV_RESTART_COUNT + 8))"};

    serve(&cluster);
    assert_contains(cluster_finish(&cluster, 9), "): rank 1 (pid ");
}
END_TEST

START_TEST(the_loss_of_node_0_and_its_daemon_stops_the_others)
{
    bool silent = _i;
    struct cluster cluster = {.size = 3,
                              .flags = ARGS("--serve", "--token-file", new_key()),
                              .variable = silent ? "RDZV_PEER_TIMEOUT=2s" : "RDZV_PEER_TIMEOUT=1h",
                              .script = "echo ready; " IDLE};

    serve(&cluster);
    cluster_wait_ready(&cluster);

    struct process *server = cluster.node[0];
    cluster.node[0] = NULL;
    process_signal(server, silent ? SIGSTOP : SIGKILL);

    const char *report = cluster_finish(&cluster, 125);
    assert_contains(report, "rdzv-run: lost node 0 (");
    assert_contains(report, silent ? "out of reach for 2s" : "it has ended");
    process_free(server);
}
END_TEST

static bool port_answers(const char *source, const char *port)
{
    static const char greeting_and_ping[] = "\x00\xce\xf7\x85\x3c\x0dping";
    struct sockaddr_in from = {.sin_family = AF_INET, .sin_addr.s_addr = inet_addr(source)};
    struct sockaddr_in to = {.sin_family = AF_INET,
                             .sin_port = htons((uint16_t)strtol(port, NULL, 10)),
                             .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    char echo[4];

    ck_assert_int_eq(bind(fd, (struct sockaddr *)&from, sizeof(from)), 0);
    ck_assert_int_eq(connect(fd, (struct sockaddr *)&to, sizeof(to)), 0);
    send(fd, greeting_and_ping, sizeof(greeting_and_ping) - 1, MSG_NOSIGNAL);

    bool answered = recv(fd, echo, sizeof(echo), MSG_WAITALL) == sizeof(echo);
    close(fd);
    return answered;
}

START_TEST(a_port_on_the_daemon_admits_the_launchers_addresses_alone)
{
    const char *go_file = temp_path("go");
    struct cluster cluster = {
        .size = 2,
        .flags = ARGS("--serve", "--token-file", new_key(), "--torch", "--no-relay"),
        .script =
            formatted("echo port $MASTER_PORT; until [ -e %s ]; do sleep 0.05; done", go_file),
    };

    serve(&cluster);

    const char *port = process_wait_line(cluster.node[1], "port ");
    ck_assert(port_answers("127.0.0.1", port));
    ck_assert(!port_answers("127.0.0.2", port));
    write_file(go_file, "", 0);
    cluster_finish(&cluster, 0);
}
END_TEST

START_TEST(a_jobs_token_serves_its_nodes_and_beats_the_variable)
{
    const char *key = new_key();
    struct daemon daemon = daemon_start(ARGS("--key-file", key, "--torch-ports", "any"));
    struct cluster cluster = {
        .size = 2,
        .endpoint = daemon.endpoint,
        .flags = ARGS("--token-file", token_file_of_job(&daemon, key), "--max-restarts=1"),
        .variable = "RDZV_TOKEN=stale",
        .script = "$CLI barrier all && [ $RDZV_RESTART_COUNT = 1 ]",
    };

    cluster_start(&cluster);
    cluster_finish(&cluster, 0);
    daemon_stop(&daemon);
}
END_TEST

/* Ranks of both protocols count in the same key, which is new in each attempt. */
START_TEST(a_jobs_token_is_enough_for_torch)
{
    static const char *const modes[][2] = {
        {"--torch-store=first-node", "unset"},
        {"--torch-store=each-node", "1"},
        {"--no-relay", "1"},
    };
    const char *key = new_key();
    struct daemon daemon = daemon_start(ARGS("--key-file", key, "--torch-ports", "any"));
    struct cluster cluster = {
        .size = 2,
        .endpoint = daemon.endpoint,
        .flags = ARGS("--token-file", token_file_of_job(&daemon, key), "--torch", modes[_i][0],
                      "--max-restarts=1"),
        .script =
            "bash -c '" TORCH_ADD "' && $CLI barrier all && n=$RDZV_RESTART_COUNT &&"
            "echo attempt$n $RDZV_JOB $($CLI get n) $MASTER_ADDR ${DCP_USE_PREFIX_STORE-unset};"
            "[ $n = 1 ]",
    };

    cluster_start(&cluster);
    for (int node = 0; node < cluster.size; node++) {
        const char *first = process_wait_line(cluster.node[node], "attempt0 train.");
        const char *second = process_wait_line(cluster.node[node], "attempt1 train.");

        ck_assert_str_ne(first, second);
        ck_assert_pstr_eq(strchr(second, ' '), formatted(" 3 127.0.0.1 %s", modes[_i][1]));
    }
    cluster_finish(&cluster, 0);
    daemon_stop(&daemon);
}
END_TEST

START_TEST(a_child_that_has_ended_with_its_parent_is_not_said_to_stay)
{
    const char *key = new_key();
    struct daemon daemon = daemon_start(ARGS("--key-file", key));
    const char *destroy = formatted("%s --token-file %s job destroy train", STORE_CLI, key);
    struct process *run = process_run(LAUNCH(destroy, "-n1", "-e", daemon.endpoint, "--torch",
                                             "--token-file", token_file_of_job(&daemon, key)),
                                      NULL);

    assert_exits(run, 0);
    ck_assert_str_eq(run->err, "");
    process_free(run);
    daemon_stop(&daemon);
}
END_TEST

START_TEST(with_the_key_a_single_node_needs_no_job_of_the_name_that_it_gives)
{
    static const char script[] = TORCH_ADD;
    const char *key = new_key();
    struct daemon daemon = daemon_start(ARGS("--key-file", key));
    struct process *run = process_run(ARGS(RDZV_RUN, "-n1", "-e", daemon.endpoint, "--token-file",
                                           key, "-jabsent", "--torch", "bash", "-c", script),
                                      NULL);

    assert_exits(run, 0);
    process_free(run);
    daemon_stop(&daemon);
}
END_TEST

static void post_if_refused(void *semaphore, bool was_refused)
{
    if (was_refused)
        sem_post(semaphore);
}

/* A tunnel to node 0 that restarts refuses connections for a moment, which must not end the job. */
START_TEST(a_refusal_is_final_only_after_half_a_second)
{
    struct daemon daemon = daemon_start(NULL);
    struct rdzv_client_options options = RDZV_CLIENT_OPTIONS_INIT;
    struct rdzv_client *client;
    sem_t gave_up;

    options.endpoint = daemon.endpoint;
    assert_ok(rdzv_client_new(&options, &client));
    assert_ok(rdzv_client_connect(client));
    ck_assert_int_eq(sem_init(&gave_up, 0, 0), 0);
    rdzv_client_limit_outage(
        client, (struct rdzv_outage_limit){RDZV_NEVER, true, post_if_refused, &gave_up});

    uint64_t killed_at = rdzv_now_ms();
    daemon_kill(&daemon);
    ck_assert_int_eq(sem_wait(&gave_up), 0);
    ck_assert_uint_ge(rdzv_now_ms() - killed_at, 500);
    rdzv_client_free(client);
}
END_TEST

void add_serving_tests(Suite *suite)
{
    TCase *tcase = suite_add_case(suite, "serving");

    tcase_add_test(tcase, node_0_serves_until_the_last_node_has_finished);
    tcase_add_test(tcase, the_served_daemon_admits_only_its_key);
    tcase_add_test(tcase, other_nodes_may_start_before_node_0);
    tcase_add_test(tcase, a_node_that_came_to_the_last_launchs_daemon_waits_for_the_next);
    tcase_add_test(tcase, nodes_may_have_roles_and_slurm_steps_of_their_own);
    tcase_add_test(tcase, a_failure_on_node_0_reaches_the_others_before_its_daemon_ends);
    tcase_add_loop_test(tcase, the_loss_of_node_0_and_its_daemon_stops_the_others, 0, 2);
    tcase_add_test(tcase, a_refusal_is_final_only_after_half_a_second);
    tcase_add_test(tcase, a_port_on_the_daemon_admits_the_launchers_addresses_alone);
    tcase_add_test(tcase, a_jobs_token_serves_its_nodes_and_beats_the_variable);
    tcase_add_loop_test(tcase, a_jobs_token_is_enough_for_torch, 0, 3);
    tcase_add_test(tcase, a_child_that_has_ended_with_its_parent_is_not_said_to_stay);
    tcase_add_test(tcase, with_the_key_a_single_node_needs_no_job_of_the_name_that_it_gives);
}
