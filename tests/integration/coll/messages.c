/* SPDX-License-Identifier: MIT */
/* Tagged messages, and grouped receives. */
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/clock.h"
#include "tests/gpu/cases/memory.h"
#include "tests/integration/coll/host.h"
#include "tests/lib/random.h"

/* Around what one packet holds, and more than a whole inbox does. */
static const size_t message_sizes[] = {0, 1, 16320, 16321, 700001};

enum {
    SIZE_LARGEST = 700001,
    FLOOD = 300,
};

static void fill(char *bytes, size_t size, uint64_t seed)
{
    random_fill(&seed, bytes, size);
}

static bool holds(const char *bytes, size_t size, uint64_t seed)
{
    char *expected = memory_alloc(size + 1);

    fill(expected, size, seed);
    bool same = memcmp(bytes, expected, size) == 0;
    free(expected);
    return same;
}

static void pass_around(struct rank *self, char *send, char *recv, size_t size)
{
    int next = (self->rank + 1) % self->size, last = (self->rank + self->size - 1) % self->size;
    struct rdzv_request *sending, *receiving;
    size_t sent = SIZE_MAX, received = SIZE_MAX;

    fill(send, size, size + (size_t)self->rank);
    recv[size] = '!';
    expect_ok(rdzv_isend(self->comm, send, size, next, 5, &sending));
    expect_ok(rdzv_irecv(self->comm, recv, SIZE_LARGEST + 1, last, 5, &receiving));
    expect_ok(rdzv_request_wait(&sending, RDZV_DEFAULT_TIMEOUT, &sent));
    memset(send, 0, size);
    expect_ok(rdzv_request_wait(&receiving, RDZV_DEFAULT_TIMEOUT, &received));
    expect(!sending && !receiving && sent == size && received == size);
    expect(holds(recv, size, size + (size_t)last) && recv[size] == '!');
}

void message_ring(struct rank *self)
{
    char *plain = memory_alloc(SIZE_LARGEST), *recv = memory_alloc(SIZE_LARGEST + 1);
    void *window;

    expect_ok(rdzv_window_alloc(self->comm, SIZE_LARGEST + 3, &window));
    for (size_t i = 0; i < ARRAY_SIZE(message_sizes); i++) {
        pass_around(self, plain, recv, message_sizes[i]);
        pass_around(self, (char *)window + 3, recv, message_sizes[i]);
    }
    free(plain);
    free(recv);
}

START_TEST(a_ring_that_sends_first_does_not_hang)
{
    job_run(message_ring, (struct settings){.size = _i, .threads = 2}, NULL);
}
END_TEST

static void send_group(struct rank *self, const int *tags)
{
    struct rdzv_request *requests[RDZV_RECV_BUFFERS_MAX];
    char bytes[RDZV_RECV_BUFFERS_MAX][16];

    for (size_t i = 0; i < RDZV_RECV_BUFFERS_MAX; i++) {
        /* The receiver must not be done while the last message is still to come. */
        if (i == RDZV_RECV_BUFFERS_MAX - 1) {
            expect_ok(rdzv_barrier(self->comm, NULL));
            expect_ok(rdzv_barrier(self->comm, NULL));
        }
        fill(bytes[i], i + 1, i);
        expect_ok(rdzv_isend(self->comm, bytes[i], i + 1, 0, tags[i], &requests[i]));
    }
    for (size_t i = 0; i < RDZV_RECV_BUFFERS_MAX; i++)
        expect_ok(rdzv_request_wait(&requests[i], RDZV_DEFAULT_TIMEOUT, NULL));
}

void message_group(struct rank *self)
{
    static const int sent_tags[] = {7, 3, 3, -1, 0, 9, 3, 4};
    static const int posted_tags[] = {3, 4, 3, 0, 9, -1, 7, 3};
    static const size_t message_of_buffer[] = {1, 7, 2, 4, 5, 3, 0, 6};
    struct rdzv_recv_buffer buffers[RDZV_RECV_BUFFERS_MAX];
    char bytes[RDZV_RECV_BUFFERS_MAX][16];
    size_t sizes[RDZV_RECV_BUFFERS_MAX];
    struct rdzv_request *request;

    if (self->rank == 1) {
        send_group(self, sent_tags);
        return;
    }
    for (size_t i = 0; i < RDZV_RECV_BUFFERS_MAX; i++)
        buffers[i] = (struct rdzv_recv_buffer){bytes[i], sizeof(bytes[i]), posted_tags[i]};
    expect_ok(rdzv_irecv_grouped(self->comm, buffers, ARRAY_SIZE(buffers), 1, &request));
    expect_ok(rdzv_barrier(self->comm, NULL));
    expect_ok(rdzv_request_test(&request, sizes));
    expect(request);
    expect_ok(rdzv_barrier(self->comm, NULL));

    while (request)
        expect_ok(rdzv_request_test(&request, sizes));
    for (size_t i = 0; i < RDZV_RECV_BUFFERS_MAX; i++)
        expect(sizes[i] == message_of_buffer[i] + 1 &&
               holds(bytes[i], sizes[i], message_of_buffer[i]));
    expect_ok(rdzv_request_test(&request, sizes));
}

START_TEST(a_grouped_receive_completes_once_with_each_size)
{
    job_run(message_group, (struct settings){.size = 2}, NULL);
}
END_TEST

void message_overflow(struct rank *self)
{
    char *bytes = memory_alloc(SIZE_LARGEST), text[80];
    struct rdzv_request *request;
    size_t size;

    for (size_t i = 1; i < ARRAY_SIZE(message_sizes); i++) {
        fill(bytes, message_sizes[i], (uint64_t)self->rank);
        if (self->rank == 0)
            expect_ok(rdzv_isend(self->comm, bytes, message_sizes[i], 1, 2, &request));
        else
            expect_ok(rdzv_irecv(self->comm, bytes, message_sizes[i] - 1, 0, 2, &request));
        snprintf(text, sizeof(text), "tag 2: the message has %zu bytes, but its buffer holds %zu",
                 message_sizes[i], message_sizes[i] - 1);
        expect_error(rdzv_request_wait(&request, 0, &size), RDZV_ERR_TOO_LONG, text);
        expect(!request && size == message_sizes[i] && holds(bytes, size, (uint64_t)self->rank));
    }
    free(bytes);
    message_ring(self);
}

START_TEST(a_message_that_is_too_long_fails_both_ends_and_stalls_nothing)
{
    job_run(message_overflow, (struct settings){.size = 2}, NULL);
}
END_TEST

/** Far more than an inbox holds, from several senders, and all before any receive is posted. */
void message_flood(struct rank *self)
{
    struct rdzv_request *requests[FLOOD];
    int numbers[FLOOD];

    for (int i = 0; self->rank > 0 && i < FLOOD; i++) {
        numbers[i] = self->rank * FLOOD + i;
        expect_ok(rdzv_isend(self->comm, &numbers[i], sizeof(int), 0, i % 3, &requests[i]));
    }
    expect_ok(rdzv_barrier(self->comm, NULL));

    for (int from = 1; self->rank == 0 && from < self->size; from++) {
        for (int i = 0; i < FLOOD; i++) {
            int tag = 2 - i / (FLOOD / 3), place = i % (FLOOD / 3);

            expect_ok(rdzv_irecv(self->comm, &numbers[0], sizeof(int), from, tag, &requests[0]));
            expect_ok(rdzv_request_wait(&requests[0], RDZV_DEFAULT_TIMEOUT, NULL));
            expect(numbers[0] == from * FLOOD + place * 3 + tag);
        }
    }

    /* The senders are in here, and not in a wait, while their messages go. */
    expect_ok(rdzv_barrier(self->comm, NULL));
    for (int i = 0; self->rank > 0 && i < FLOOD; i++)
        expect_ok(rdzv_request_wait(&requests[i], RDZV_DEFAULT_TIMEOUT, NULL));
}

START_TEST(messages_keep_their_order_and_move_during_collectives)
{
    job_run(message_flood, (struct settings){.size = 4}, NULL);
}
END_TEST

static void misuse(struct rank *self)
{
    struct rdzv_recv_buffer buffers[RDZV_RECV_BUFFERS_MAX + 1] = {0};
    struct rdzv_request *request, *sending;
    void *window;

    expect_error(rdzv_isend(self->comm, "", 1, 1, 0, &request), RDZV_ERR_INVALID,
                 "the other rank is 1, but the ranks are 0 to 0");
    expect_error(rdzv_irecv(self->comm, NULL, 1, 0, 4, &request), RDZV_ERR_INVALID,
                 "the buffer for tag 4 is NULL");
    expect_error(rdzv_irecv_grouped(self->comm, buffers, 9, 0, &request), RDZV_ERR_INVALID,
                 "1 to 8 buffers, not 9");
    expect_error(rdzv_irecv_grouped(self->comm, buffers, 0, 0, &request), RDZV_ERR_INVALID,
                 "not 0");

    expect_ok(rdzv_window_alloc(self->comm, 8, &window));
    expect_ok(rdzv_irecv(self->comm, window, 8, 0, 4, &request));
    expect_error(rdzv_window_free(self->comm, window), RDZV_ERR_INVALID, "a pending request");
    expect_error(rdzv_request_wait(&request, 20, NULL), RDZV_ERR_TIMEOUT,
                 "receive from rank 0 with tag 4: timed out after 20ms");
    rdzv_client_cancel(self->client);
    expect_error(rdzv_request_wait(&request, RDZV_FOREVER, NULL), RDZV_ERR_CANCELLED, "tag 4");
    rdzv_client_clear_cancel(self->client);
    set_interrupted(true);
    expect_error(rdzv_request_wait(&request, RDZV_FOREVER, NULL), RDZV_ERR_CANCELLED, "tag 4");
    set_interrupted(false);

    expect_ok(rdzv_isend(self->comm, "at last", 8, 0, 4, &sending));
    expect_ok(rdzv_request_wait(&request, RDZV_DEFAULT_TIMEOUT, NULL));
    expect(strcmp(window, "at last") == 0);

    /* What is left over goes with the communicator. */
    expect_ok(rdzv_isend(self->comm, "unwanted", 8, 0, 5, &sending));
    expect_ok(rdzv_request_test(&sending, NULL));
    expect(sending);
}

START_TEST(a_request_survives_bad_input_a_timeout_and_a_cancellation)
{
    job_run(misuse, (struct settings){.size = 1}, NULL);
}
END_TEST

static void await_the_departed(struct rank *self)
{
    struct rdzv_request *request;
    char byte;

    expect_ok(rdzv_barrier(self->comm, NULL));
    printf("running\n");
    while (self->rank == 1 && self->settings.argument)
        pause();
    if (self->rank == 1)
        return;
    expect_ok(rdzv_irecv(self->comm, &byte, 1, 1, 0, &request));
    report_failure(rdzv_request_wait(&request, RDZV_DEFAULT_TIMEOUT, NULL));
    expect(!request);
}

START_TEST(a_sender_that_leaves_or_dies_is_named)
{
    struct daemon daemon = daemon_start(NULL);
    struct settings settings = {.size = 2, .resume_grace_ms = 100, .argument = _i};
    struct ranks ranks = job_start(&daemon, await_the_departed, settings, NULL);

    job_await(&ranks, "running");
    if (!settings.argument)
        assert_exits(ranks.process[1], 0);
    ranks_kill(&ranks, 1);
    require_reports(&ranks, "peer lost: receive from rank 1 with tag 0", rdzv_now_ms(), 2000);
    assert_contains(ranks.process[0]->out,
                    settings.argument ? "lost rank 1 (" : "rank 1 has freed");
    ranks_finish(&ranks);
    daemon_stop(&daemon);
}
END_TEST

/** Were matching a search through a list, this would outlast the test's time limit. */
static void match_in_reverse(struct rank *self)
{
    int count = SANITIZED ? 3000 : 300000;
    bool receives_first = self->settings.argument;
    struct rdzv_request **requests = memory_alloc((size_t)count * sizeof(void *));
    int *values = memory_alloc((size_t)count * sizeof(*values));

    if (self->rank != receives_first)
        expect_ok(rdzv_barrier(self->comm, NULL));
    for (int i = 0; i < count; i++) {
        values[i] = self->rank == 0 ? i : -1;
        expect_ok(
            self->rank == 0
                ? rdzv_isend(self->comm, &values[i], sizeof(int), 1, i, &requests[i])
                : rdzv_irecv(self->comm, &values[i], sizeof(int), 0, count - 1 - i, &requests[i]));
    }
    if (self->rank == receives_first)
        expect_ok(rdzv_barrier(self->comm, NULL));
    for (int i = 0; i < count; i++) {
        expect_ok(rdzv_request_wait(&requests[i], RDZV_DEFAULT_TIMEOUT, NULL));
        expect(values[i] == (self->rank == 0 ? i : count - 1 - i));
    }
    free(values);
    free(requests);
}

START_TEST(very_many_messages_match_against_the_order_of_their_buffers)
{
    job_run(match_in_reverse, (struct settings){.size = 2, .argument = _i}, NULL);
}
END_TEST

void add_message_cases(Suite *suite)
{
    TCase *tcase = suite_add_case(suite, "messages");

    tcase_add_loop_test(tcase, a_ring_that_sends_first_does_not_hang, 1, 4);
    tcase_add_test(tcase, a_grouped_receive_completes_once_with_each_size);
    tcase_add_test(tcase, a_message_that_is_too_long_fails_both_ends_and_stalls_nothing);
    tcase_add_test(tcase, messages_keep_their_order_and_move_during_collectives);
    tcase_add_loop_test(tcase, very_many_messages_match_against_the_order_of_their_buffers, 0, 2);
    tcase_add_test(tcase, a_request_survives_bad_input_a_timeout_and_a_cancellation);
    tcase_add_loop_test(tcase, a_sender_that_leaves_or_dies_is_named, 0, 2);
}
