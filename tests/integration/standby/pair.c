/* SPDX-License-Identifier: MIT */
/* Starts, watches and ends the two daemons. */
#include "tests/integration/standby/pair.h"

#include <glob.h>
#include <netinet/in.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/io.h"

static struct head heads[2];
struct head *active = &heads[0], *standby = &heads[1];

/* The socket never listens, so the port refuses, and the kernel gives it to nobody else. */
static const char *reserve_port(void)
{
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    socklen_t size = sizeof(address);
    int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);

    ck_assert(bind(fd, (struct sockaddr *)&address, size) == 0 &&
              setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)) == 0 &&
              getsockname(fd, (struct sockaddr *)&address, &size) == 0);
    return formatted("127.0.0.1:%u", ntohs(address.sin_port));
}

static const char *both(void)
{
    return formatted("%s,%s", heads[0].endpoint, heads[1].endpoint);
}

static void set_up(void)
{
    for (size_t i = 0; i < ARRAY_SIZE(heads); i++)
        heads[i] = (struct head){.endpoint = reserve_port(), .metrics = reserve_port()};
    ck_assert_int_eq(setenv("RDZV_ENDPOINT", both(), 1), 0);
}

static void tear_down(void)
{
    head_stop(standby);
    head_stop(active);
}

void add_pair_test(Suite *suite, const TTest *test, int runs)
{
    tcase_add_checked_fixture(add_test(suite, test, runs), set_up, tear_down);
}

void head_launch(struct head *head, const char *const *flags, const struct process_options *options)
{
    const char *all[12] = {"--standby", formatted("--advertise=%s", both()),
                           formatted("--metrics-listen=%s", head->metrics)};

    for (size_t i = 0; flags && flags[i]; i++)
        all[3 + i] = flags[i];
    host.listen = head->endpoint;
    host.flags = all;
    head->process = launch(options);
    head->mark = 0;
    host.flags = NULL;
}

void head_await(struct head *head, const char *text)
{
    for (uint64_t deadline = rdzv_now_ms() + PROCESS_WAIT_MS;; usleep(1000)) {
        bool is_running = process_running(head->process);
        const char *news = head->process->err + head->mark;
        const char *found = strstr(news, text);

        if (found) {
            head->mark += (size_t)(found - news) + strlen(text);
            return;
        }
        ck_assert_msg(is_running && rdzv_now_ms() < deadline, "no \"%s\" in:\n%.1500s", text, news);
    }
}

void pair_start(const char *const *flags, const struct process_options *options)
{
    head_launch(active, flags, options);
    head_await(active, IS_ACTIVE);
    head_launch(standby, flags, NULL);
    head_await(standby, IS_STANDBY);
}

void await_takeover(void)
{
    struct head *old = active;

    head_await(standby, IS_ACTIVE);
    active = standby;
    standby = old;
}

void head_kill(struct head *head)
{
    process_free(head->process);
    head->process = NULL;
}

void kill_active(const char *const *flags)
{
    head_kill(active);
    await_takeover();
    head_launch(standby, flags, NULL);
    head_await(standby, IS_STANDBY);
}

void head_stop(struct head *head)
{
    if (head->process)
        daemon_stop(&(struct daemon){.process = head->process});
    head->process = NULL;
}

void assert_refuses(struct head *head, const char *text)
{
    assert_exits(head->process, 2);
    assert_contains(head->process->err, text);
    head_kill(head);
}

const char *head_get(const struct head *head, const char *path)
{
    const char *request = formatted("GET %s HTTP/1.1\r\n\r\n", path);
    struct rdzv_buffer answer = {0};
    int fd = raw_connect(head->metrics);

    ck_assert(raw_write(fd, request, strlen(request)) && rdzv_read_to_end(fd, 1 << 20, &answer));
    close(fd);

    const char *text = formatted("%.*s", (int)answer.size, (const char *)answer.data);
    rdzv_buffer_free(&answer);
    assert_contains(text, "\r\n\r\n");
    return formatted("%.*s %s", (int)strcspn(text, "\r"), text, strstr(text, "\r\n\r\n") + 4);
}

void await_health(const struct head *head, const char *word)
{
    uint64_t deadline = rdzv_now_ms() + PROCESS_WAIT_MS;

    for (; !strstr(head_get(head, "/health"), word); usleep(20 * 1000))
        ck_assert_msg(rdzv_now_ms() < deadline, "/health never said %s", word);
}

size_t count_in_folder(const char *pattern)
{
    glob_t found = {0};

    glob(formatted("%s/%s", host.folder, pattern), 0, NULL, &found);

    size_t count = found.gl_pathc;
    globfree(&found);
    return count;
}
