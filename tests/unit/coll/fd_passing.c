/* SPDX-License-Identifier: MIT */
/* Tests that a file descriptor passes only between the maker and the holders of the credentials. */
#include "collectives/node/fd_passing.h"

#include <pthread.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "common/clock.h"
#include "common/error.h"
#include "tests/unit/coll/cases.h"

struct sender {
    struct rdzv_fd_credentials credentials;
    int listener, pipe[2], receivers;
    uint64_t deadline;
    enum rdzv_status status;
    pthread_t thread;
};

static enum rdzv_status check_deadline(void *deadline)
{
    return rdzv_now_ms() < *(uint64_t *)deadline ? RDZV_OK : rdzv_fail(RDZV_ERR_TIMEOUT, "late");
}

static void *run_sender(void *argument)
{
    struct sender *sender = argument;

    sender->status =
        rdzv_fd_send(&sender->credentials, sender->listener, sender->pipe[1], sender->receivers,
                     (struct rdzv_stop_check){check_deadline, &sender->deadline});
    return NULL;
}

static void start_sender(struct sender *sender, int receivers)
{
    *sender = (struct sender){.receivers = receivers, .deadline = rdzv_now_ms() + 30000};
    ck_assert_int_eq(pipe(sender->pipe), 0);
    ck_assert_int_eq(rdzv_fd_listen(&sender->credentials, &sender->listener), RDZV_OK);
    ck_assert_int_eq(pthread_create(&sender->thread, NULL, run_sender, sender), 0);
}

static enum rdzv_status receive(const struct rdzv_fd_credentials *credentials, uint64_t timeout_ms,
                                int *descriptor)
{
    uint64_t deadline = rdzv_now_ms() + timeout_ms;

    return rdzv_fd_receive(credentials, (struct rdzv_stop_check){check_deadline, &deadline},
                           descriptor);
}

static void receive_and_use(struct sender *sender)
{
    int descriptor;
    char byte = 0;

    ck_assert_int_eq(receive(&sender->credentials, 30000, &descriptor), RDZV_OK);
    ck_assert_int_eq(write(descriptor, "x", 1), 1);
    ck_assert_int_eq(read(sender->pipe[0], &byte, 1), 1);
    ck_assert_int_eq(byte, 'x');
}

static void finish_sender(struct sender *sender)
{
    ck_assert_int_eq(pthread_join(sender->thread, NULL), 0);
    ck_assert_int_eq(sender->status, RDZV_OK);
    close(sender->listener);
}

START_TEST(a_wrong_secret_gets_nothing_and_takes_nobodys_turn)
{
    struct sender sender;
    int descriptor;

    start_sender(&sender, 2);
    struct rdzv_fd_credentials guess = sender.credentials;
    guess.receiver_secret[15] ^= 1;
    ck_assert_int_eq(receive(&guess, 50, &descriptor), RDZV_ERR_TIMEOUT);
    ck_assert_int_eq(descriptor, -1);

    receive_and_use(&sender);
    receive_and_use(&sender);
    finish_sender(&sender);
    ck_assert_int_eq(receive(&sender.credentials, 30000, &descriptor), RDZV_ERR_UNREACHABLE);
}
END_TEST

START_TEST(silent_connections_hold_up_nobody)
{
    struct sockaddr_un address;
    socklen_t length = sizeof(address);
    struct sender sender;

    start_sender(&sender, 1);
    ck_assert_int_eq(getsockname(sender.listener, (struct sockaddr *)&address, &length), 0);
    for (int i = 0; i < 50; i++) {
        int silent = socket(AF_UNIX, SOCK_SEQPACKET, 0);

        ck_assert_int_eq(connect(silent, (struct sockaddr *)&address, length), 0);
    }
    receive_and_use(&sender);
    finish_sender(&sender);
}
END_TEST

START_TEST(a_descriptor_from_anyone_else_is_refused_and_closed)
{
    struct sender sender;
    int descriptor;
    char byte;

    start_sender(&sender, 1);
    struct rdzv_fd_credentials other = sender.credentials;
    other.sender_secret[0] ^= 1;
    ck_assert_int_eq(receive(&other, 30000, &descriptor), RDZV_ERR_UNREACHABLE);
    ck_assert_int_eq(descriptor, -1);
    finish_sender(&sender);

    close(sender.pipe[1]);
    ck_assert_int_eq(read(sender.pipe[0], &byte, 1), 0);
}
END_TEST

void add_fd_passing_cases(Suite *suite)
{
    TCase *tcase = suite_add_case(suite, "fd_passing");

    tcase_add_test(tcase, a_wrong_secret_gets_nothing_and_takes_nobodys_turn);
    tcase_add_test(tcase, silent_connections_hold_up_nobody);
    tcase_add_test(tcase, a_descriptor_from_anyone_else_is_refused_and_closed);
}
