/* SPDX-License-Identifier: MIT */
/* /metrics and /health, and the bounds on their listener. */
#include <errno.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <unistd.h>

#include "common/address.h"
#include "common/clock.h"
#include "common/io.h"
#include "daemon/main/http.h"
#include "tests/integration/service/fixture.h"
#include "tests/lib/ranks.h"

static struct daemon rdzvd;
static char http_address[RDZV_ADDRESS_TEXT_MAX];

static void start(const char *flag)
{
    rdzvd = daemon_start(ARGS("--metrics-listen", "127.0.0.1:0", "--max-memory", "64M",
                              "--torch-ports", "any", "--greeting-timeout=1h", flag));

    const char *address = strstr(rdzvd.process->err, " for metrics");
    ck_assert_ptr_nonnull(address);
    while (address[-1] != ' ')
        address--;
    memcpy(http_address, address, strcspn(address, " "));
}

static const char *ask(const char *request)
{
    return ask_at(http_address, request);
}

static const char *get(const char *path)
{
    return ask(formatted("GET %s HTTP/1.1\r\nHost: test\r\n\r\n", path));
}

static double metric(const char *name)
{
    return metric_at(http_address, name);
}

static void wait_for_metric(const char *name, double value)
{
    uint64_t deadline_ms = rdzv_now_ms() + PROCESS_WAIT_MS;

    while (metric(name) != value)
        ck_assert_msg(rdzv_now_ms() < deadline_ms, "%s never became %g", name, value);
}

START_TEST(metrics_are_off_by_default)
{
    rdzvd = daemon_start(NULL);
    ck_assert_ptr_null(strstr(rdzvd.process->err, "metrics"));
    daemon_stop(&rdzvd);
}
END_TEST

START_TEST(health_and_other_requests_get_their_status)
{
    start(NULL);
    assert_contains(get("/health"), "HTTP/1.1 200 OK\r\n");
    assert_contains(get("/health?probe=1"), "\r\n\r\nok\n");
    assert_contains(get("/metrics"), "Content-Type: text/plain; version=0.0.4");
    assert_contains(get("/"), " 404 ");
    ck_assert_str_eq(strstr(ask("HEAD /metrics HTTP/1.1\r\n\r\n"), "\r\n\r\n"), "\r\n\r\n");
    assert_contains(ask("DELETE /metrics HTTP/1.1\r\n\r\n"), " 501 ");
    assert_contains(ask("RDZV?\n"), " 400 ");
    daemon_stop(&rdzvd);
}
END_TEST

START_TEST(gauges_follow_a_job_and_never_name_it)
{
    start(NULL);
    ck_assert_double_eq(metric("rdzv_jobs"), 1);
    ck_assert_double_eq(metric("rdzv_longest_wait_seconds"), 0);
    ck_assert_double_eq(metric("rdzv_memory_limit_bytes"), 64 << 20);

    struct process *waiter = process_start(
        ARGS(STORE_CLI, "-e", rdzvd.endpoint, "-j", "private", "wait", "absent"), NULL);
    wait_for_metric("rdzv_waiting_jobs", 1);
    ck_assert_double_eq(metric("rdzv_jobs"), 2);
    ck_assert_double_eq(metric("rdzv_clients"), 1);
    usleep(20 * 1000);
    ck_assert_double_ge(metric("rdzv_longest_wait_seconds"), 0.01);
    ck_assert_ptr_null(strstr(get("/metrics"), "private"));

    /* Its wait outlives it, since a client that loses its connection may come back. */
    process_signal(waiter, SIGKILL);
    wait_for_metric("rdzv_clients", 0);
    ck_assert_double_eq(metric("rdzv_waits"), 1);
    ck_assert_double_eq(metric("rdzv_waiting_jobs"), 0);
    ck_assert_double_eq(metric("rdzv_longest_wait_seconds"), 0);
    process_free(waiter);
    daemon_stop(&rdzvd);
}
END_TEST

static void join_and_stay(int rank, int size)
{
    struct rdzv_group *world;

    assert_ok(rdzv_group_join(client_of(NULL), NULL, &world));
    printf("rank %d of %d joined\n", rank, size);
    pause();
}

START_TEST(counters_count_requests_and_a_lost_rank)
{
    start(NULL);

    struct rdzv_client *client = client_of(rdzvd.endpoint);
    int64_t sum;
    assert_ok(rdzv_set(client, rdzv_str("key"), rdzv_str("text")));
    ck_assert_int_ne(rdzv_add(client, rdzv_str("key"), 1, &sum), RDZV_OK);
    ck_assert_double_eq(metric("rdzv_requests_total"), 2);
    ck_assert_double_eq(metric("rdzv_request_errors_total"), 1);
    ck_assert_double_eq(metric("rdzv_connections"), 1);
    rdzv_client_free(client);
    wait_for_metric("rdzv_connections", 0);

    struct process *rank = rank_start(join_and_stay, 0, 1, rdzvd.endpoint, NULL);
    process_wait_line(rank, "joined");
    ck_assert_double_eq(metric("rdzv_ranks_lost_total"), 0);
    process_free(rank);
    wait_for_metric("rdzv_ranks_lost_total", 1);
    daemon_stop(&rdzvd);
}
END_TEST

START_TEST(a_hang_in_a_collective_shows_though_nobody_asks)
{
    start("--stuck-after=1s");

    struct process *launcher = process_start(
        ARGS(RDZV_RUN, "-n3", "-e", rdzvd.endpoint, "-jtrain", built_path("examples/straggler")),
        NULL);
    const char *line = process_wait_line(rdzvd.process, "job train: stuck: ");
    assert_contains(line, "ranks 0,2 in all-reduce #100 of \"world/comm\" for ");
    assert_contains(line, "; rank 1 (");
    ck_assert_double_eq(metric("rdzv_stuck_jobs"), 1);
    ck_assert_double_ge(metric("rdzv_longest_hang_seconds"), 1);

    struct process *jobs = process_run(ARGS(STORE_CLI, "-e", rdzvd.endpoint, "jobs"), NULL);
    assert_contains(process_wait_line(jobs, "train "), " stuck");
    process_free(jobs);

    process_signal(launcher, SIGTERM);
    assert_exits(launcher, 128 + SIGTERM);
    process_free(launcher);
    wait_for_metric("rdzv_stuck_jobs", 0);
    ck_assert_double_eq(metric("rdzv_hangs_total"), 1);
    daemon_stop(&rdzvd);
}
END_TEST

/* Connects to the PyTorch port of a new job that admits @p source. */
static int dial_new_job(const char *name, const char *source)
{
    struct process *create = process_run(
        ARGS(STORE_CLI, "-e", rdzvd.endpoint, "job", "create", name, "--torch", "--allow", source),
        NULL);

    assert_exits(create, 0);
    process_free(create);

    const char *port = process_wait_line(rdzvd.process, formatted("%s: PyTorch port ", name));
    return dial(formatted("127.0.0.1:%s", port));
}

START_TEST(dropped_and_denied_pytorch_clients_are_counted)
{
    start(NULL);

    int fd = dial_new_job("near", "127.0.0.1");
    ck_assert_int_eq(send(fd, "?", 1, MSG_NOSIGNAL), 1);
    read_and_close(fd);
    read_and_close(dial_new_job("far", "127.0.0.2"));
    ck_assert_double_eq(metric("rdzv_connections_dropped_total{protocol=\"torch\"}"), 1);
    ck_assert_double_eq(metric("rdzv_connections_dropped_total{protocol=\"native\"}"), 0);
    ck_assert_double_eq(metric("rdzv_denials_total"), 1);
    daemon_stop(&rdzvd);
}
END_TEST

START_TEST(large_request_is_refused)
{
    start(NULL);
    assert_contains(get(formatted("/health?%0*d", HTTP_REQUEST_MAX, 0)), " 400 ");
    assert_contains(ask(formatted("GET /health HTTP/1.1\r\nA: %0*d", HTTP_REQUEST_MAX, 0)),
                    " 400 ");
    assert_contains(ask("GET /health HTTP/1.1\r\nContent-Length: 9999999999\r\n\r\n"), " 413 ");
    daemon_stop(&rdzvd);
}
END_TEST

START_TEST(trickled_bytes_do_not_extend_the_deadline)
{
    start("--greeting-timeout=100ms");

    int fd = dial(http_address);
    for (int sent = 0; send(fd, "G", 1, MSG_NOSIGNAL) == 1; sent++) {
        ck_assert_msg(sent < HTTP_REQUEST_MAX / 4, "the connection is still open");
        usleep(10 * 1000);
    }
    close(fd);
    daemon_stop(&rdzvd);
}
END_TEST

START_TEST(idle_connections_are_evicted_and_block_nobody)
{
    int idle[3 * HTTP_CONNECTIONS_MAX];

    start(NULL);
    for (size_t i = 0; i < ARRAY_SIZE(idle); i++)
        idle[i] = dial(http_address);
    assert_contains(get("/health"), " 200 ");
    for (size_t i = 0; i <= ARRAY_SIZE(idle) - HTTP_CONNECTIONS_MAX; i++)
        ck_assert_str_eq(read_and_close(idle[i]), "");

    /* Its descriptor is one that HTTP has used. */
    struct rdzv_client *client = client_of(rdzvd.endpoint);
    assert_ok(rdzv_set(client, rdzv_str("key"), rdzv_str("value")));
    rdzv_client_free(client);
    daemon_stop(&rdzvd);
}
END_TEST

START_TEST(scrape_waits_out_a_lack_of_descriptors)
{
    static const char request[] = "GET /health HTTP/1.1\r\n\r\n";
    int hogs[32];
    const struct rlimit few = {ARRAY_SIZE(hogs), ARRAY_SIZE(hogs)};

    start(NULL);
    ck_assert_int_eq(prlimit(rdzvd.process->pid, RLIMIT_NOFILE, &few, NULL), 0);
    for (size_t i = 0; i < ARRAY_SIZE(hogs); i++)
        hogs[i] = dial(rdzvd.endpoint);
    process_wait_line(rdzvd.process, "new connections wait");

    int scraper = dial(http_address);
    ck_assert(rdzv_write_all(scraper, request, strlen(request)));
    ck_assert_int_eq(poll(&(struct pollfd){.fd = scraper, .events = POLLIN}, 1, 100), 0);
    for (size_t i = 0; i < ARRAY_SIZE(hogs); i++)
        close(hogs[i]);
    assert_contains(read_and_close(scraper), " 200 ");
    daemon_stop(&rdzvd);
}
END_TEST

START_TEST(taken_port_is_named)
{
    start(NULL);

    struct process *second =
        process_run(ARGS(RDZVD, "--listen", "127.0.0.1:0", "--metrics-listen", http_address), NULL);
    assert_exits(second, 1);
    assert_contains(second->err, formatted("listen on %s for metrics: Address", http_address));
    process_free(second);
    daemon_stop(&rdzvd);
}
END_TEST

void add_metrics_tests(TCase *tcase)
{
    tcase_add_test(tcase, metrics_are_off_by_default);
    tcase_add_test(tcase, health_and_other_requests_get_their_status);
    tcase_add_test(tcase, gauges_follow_a_job_and_never_name_it);
    tcase_add_test(tcase, counters_count_requests_and_a_lost_rank);
    tcase_add_test(tcase, a_hang_in_a_collective_shows_though_nobody_asks);
    tcase_add_test(tcase, dropped_and_denied_pytorch_clients_are_counted);
    tcase_add_test(tcase, large_request_is_refused);
    tcase_add_test(tcase, trickled_bytes_do_not_extend_the_deadline);
    tcase_add_test(tcase, idle_connections_are_evicted_and_block_nobody);
    tcase_add_test(tcase, scrape_waits_out_a_lack_of_descriptors);
    tcase_add_test(tcase, taken_port_is_named);
}
