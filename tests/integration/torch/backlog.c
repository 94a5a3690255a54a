/* SPDX-License-Identifier: MIT */
/* A backlog in the daemon delays no other job, and causes no timeout for the clients in it. */
#include <stdlib.h>
#include <sys/epoll.h>

#include "daemon/net/loop.h"
#include "tests/integration/client/raw.h"
#include "tests/integration/torch/fixture.h"

enum {
    CROWD = 30,           /* libevent begins by taking 32 sockets from the kernel at a time. */
    COSTLY_CLIENTS = 120, /* Any kernel queues this many for a daemon that is stopped. */
};

static int costly_clients[COSTLY_CLIENTS];

static void watch_for_answer(int poller, int fd)
{
    ck_assert_int_eq(
        epoll_ctl(poller, EPOLL_CTL_ADD, fd,
                  &(struct epoll_event){.events = EPOLLIN | EPOLLONESHOT, .data.fd = fd}),
        0);
}

static void ask_and_watch(int poller, int fd)
{
    watch_for_answer(poller, fd);
    SAY(fd, "b", TORCH_NUM_KEYS);
}

/* epoll reports sockets in the order in which they became ready. */
static int count_answers_before(int poller, int fd)
{
    struct epoll_event event;

    for (int count = 0;; count++) {
        ck_assert_int_eq(epoll_wait(poller, &event, 1, 60 * 1000), 1);
        if (event.data.fd == fd)
            return count;
    }
}

START_TEST(another_job_does_not_queue_behind_the_crowd)
{
    int clients[CROWD];

    start(NULL);
    for (int i = 0; i < CROWD; i++)
        clients[i] = greet(job_port);

    int latecomer = greet(create_job("other"));
    int poller = epoll_create1(EPOLL_CLOEXEC);

    EXPECT_NOTHING(latecomer);
    daemon_hold(&rdzvd);
    for (int i = 0; i < CROWD; i++)
        ask_and_watch(poller, clients[i]);
    ask_and_watch(poller, latecomer);
    daemon_let_go(&rdzvd);

    ck_assert_int_le(count_answers_before(poller, latecomer), 1);
}
END_TEST

/* Each request is answered with a 1. */
static void send_work(int fd, size_t requests)
{
    struct rdzv_buffer work = {0};

    for (size_t i = 0; i < requests; i++)
        rdzv_buffer_append(&work, &(uint8_t){TORCH_CANCEL_WAIT}, 1);
    send_bytes(fd, work.data, work.size);
    rdzv_buffer_free(&work);
}

static int dial_with_work(int port, size_t requests)
{
    int fd = dial(port);

    send_bytes(fd, TORCH_GREETING, TORCH_GREETING_SIZE);
    send_work(fd, requests);
    return fd;
}

/* Each connection uses up a time slice, so the last one waits for over 200 ms. */
static void queue_costly_clients(void)
{
    daemon_hold(&rdzvd);
    for (int i = 0; i < COSTLY_CLIENTS; i++)
        costly_clients[i] = dial_with_work(job_port, 100000);
}

START_TEST(costly_requests_do_not_take_the_time_of_another_job)
{
    start(NULL);

    int other_port = create_job("other");
    int poller = epoll_create1(EPOLL_CLOEXEC);
    int last = -1;

    queue_costly_clients();
    for (int i = 0; i < COSTLY_CLIENTS; i++) {
        watch_for_answer(poller, costly_clients[i]);
        last = dial_with_work(other_port, 1);
    }
    watch_for_answer(poller, last);
    daemon_let_go(&rdzvd);

    ck_assert_int_lt(count_answers_before(poller, last), COSTLY_CLIENTS / 2);
}
END_TEST

START_TEST(a_greeting_that_waits_in_the_queue_is_not_late)
{
    start(ARGS("--greeting-timeout", "50ms"));
    queue_costly_clients();
    daemon_let_go(&rdzvd);
    for (int i = 0; i < COSTLY_CLIENTS; i++)
        EXPECT(costly_clients[i], "b", 1);
}
END_TEST

/* Sends more than one read takes, so the rest queues in the job's flow. Returns the count. */
static size_t say_hello_and_heartbeats(int fd)
{
    struct rdzv_buffer out = {0};
    uint8_t greeting[RDZV_GREETING_SIZE];
    uint8_t id[RDZV_CLIENT_ID_SIZE] = {1};
    const struct rdzv_hello hello = {.client_id = {id, sizeof(id)},
                                     .connection = 1,
                                     .peer_timeout_ms = 100,
                                     .job = rdzv_str("job")};
    size_t count = 0;

    rdzv_greeting_encode(greeting, RDZV_CLIENT_MAGIC, RDZV_PROTOCOL_VERSION);
    rdzv_buffer_append(&out, greeting, sizeof(greeting));
    rdzv_wire_request_encode(&out,
                             &(struct rdzv_wire_request){.op = RDZV_OP_HELLO, .hello = hello});
    for (; out.size < LOOP_SCRATCH_SIZE + 1000; count++)
        rdzv_wire_request_encode(&out, &(struct rdzv_wire_request){.op = RDZV_OP_HEARTBEAT});
    send_bytes(fd, out.data, out.size);
    rdzv_buffer_free(&out);
    return count;
}

static int receive_reply_kind(int fd)
{
    uint8_t frame[1024];
    struct rdzv_wire_reply reply;

    ck_assert(receive_bytes(fd, frame, RDZV_REPLY_HEADER_SIZE));

    size_t size = rdzv_load_u32(frame);
    ck_assert(size >= RDZV_REPLY_HEADER_SIZE && size <= sizeof(frame));
    ck_assert(receive_bytes(fd, frame + RDZV_REPLY_HEADER_SIZE, size - RDZV_REPLY_HEADER_SIZE));
    rdzv_wire_reply_decode(frame, size, &reply);
    return reply.kind;
}

START_TEST(a_client_that_waits_in_the_queue_is_not_silent)
{
    uint8_t greeting[RDZV_GREETING_SIZE];

    start(NULL);
    queue_costly_clients();

    int fd = dial((int)strtol(strrchr(rdzvd.endpoint, ':') + 1, NULL, 10));
    size_t heartbeats = say_hello_and_heartbeats(fd);
    daemon_let_go(&rdzvd);

    ck_assert(receive_bytes(fd, greeting, sizeof(greeting)));
    ck_assert_int_eq(receive_reply_kind(fd), RDZV_REPLY_ANSWER);
    for (size_t i = 0; i < heartbeats; i++)
        ck_assert_int_eq(receive_reply_kind(fd), RDZV_REPLY_HEARTBEAT);
    /* Once all its input has been read, the client's silence does count. */
    ck_assert_int_eq(receive_reply_kind(fd), RDZV_REPLY_EXPELLED);
}
END_TEST

static int connect_rank(char rank)
{
    const char id[RDZV_CLIENT_ID_SIZE] = {rank};

    return raw_client_with(rdzvd.endpoint, &(struct rdzv_hello){.client_id = {id, sizeof(id)},
                                                                .connection = 1,
                                                                .job = rdzv_str("job")});
}

static void join_impatiently(int fd, int rank, uint32_t size)
{
    const struct rdzv_join join = {
        .name = rdzv_str("world"), .node = rdzv_str("node"), .rank = rank, .size = size};

    raw_send_request(fd, &(struct rdzv_wire_request){
                             .op = RDZV_OP_JOIN, .id = 1, .timeout_ms = 1, .join = join});
}

START_TEST(a_timeout_blames_no_rank_that_waits_in_the_queue)
{
    uint32_t size = 2 + (uint32_t)_i; /* A third rank never comes. */
    int crowd[CROWD - 2];

    start(NULL);

    int first = connect_rank(0);
    int second = connect_rank(1);
    for (size_t i = 0; i < ARRAY_SIZE(crowd); i++) {
        crowd[i] = greet(job_port);
        EXPECT_NOTHING(crowd[i]);
    }
    daemon_hold(&rdzvd);
    join_impatiently(first, 0, size);
    for (size_t i = 0; i < ARRAY_SIZE(crowd); i++)
        send_work(crowd[i], 30000);
    join_impatiently(second, 1, size);
    daemon_let_go(&rdzvd);

    struct rdzv_wire_reply reply = raw_read_answer(first);
    ck_assert_int_eq(reply.status, size == 2 ? RDZV_OK : RDZV_ERR_TIMEOUT);
    if (size == 3)
        assert_contains(reply.body.data, "missing rank 2 of 3");
}
END_TEST

void add_backlog_tests(TCase *tcase)
{
    tcase_add_checked_fixture(tcase, NULL, stop);
    tcase_add_test(tcase, another_job_does_not_queue_behind_the_crowd);
    tcase_add_test(tcase, costly_requests_do_not_take_the_time_of_another_job);
    tcase_add_test(tcase, a_greeting_that_waits_in_the_queue_is_not_late);
    tcase_add_test(tcase, a_client_that_waits_in_the_queue_is_not_silent);
    tcase_add_loop_test(tcase, a_timeout_blames_no_rank_that_waits_in_the_queue, 0, 2);
}
