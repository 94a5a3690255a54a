/* SPDX-License-Identifier: MIT */
/* A descriptor goes to the holders of the ticket, and comes only from its maker. */
#include "collectives/node/fd_passing.h"

#include <pthread.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "common/clock.h"
#include "common/error.h"
#include "tests/unit/coll/cases.h"

struct giver {
    struct rdzv_ticket ticket;
    int listener, pipe[2], takers;
    uint64_t deadline;
    enum rdzv_status status;
    pthread_t thread;
};

static enum rdzv_status check_deadline(void *deadline)
{
    return rdzv_now_ms() < *(uint64_t *)deadline ? RDZV_OK : rdzv_fail(RDZV_ERR_TIMEOUT, "late");
}

static void *give(void *argument)
{
    struct giver *giver = argument;

    giver->status =
        rdzv_handover_give(&giver->ticket, giver->listener, giver->pipe[1], giver->takers,
                           (struct rdzv_patience){check_deadline, &giver->deadline});
    return NULL;
}

static void start_giver(struct giver *giver, int takers)
{
    *giver = (struct giver){.takers = takers, .deadline = rdzv_now_ms() + 30000};
    ck_assert_int_eq(pipe(giver->pipe), 0);
    ck_assert_int_eq(rdzv_handover_open(&giver->ticket, &giver->listener), RDZV_OK);
    ck_assert_int_eq(pthread_create(&giver->thread, NULL, give, giver), 0);
}

static enum rdzv_status take(const struct rdzv_ticket *ticket, uint64_t patience_ms,
                             int *descriptor)
{
    uint64_t deadline = rdzv_now_ms() + patience_ms;

    return rdzv_handover_take(ticket, (struct rdzv_patience){check_deadline, &deadline},
                              descriptor);
}

static void take_and_use(struct giver *giver)
{
    int descriptor;
    char byte = 0;

    ck_assert_int_eq(take(&giver->ticket, 30000, &descriptor), RDZV_OK);
    ck_assert_int_eq(write(descriptor, "x", 1), 1);
    ck_assert_int_eq(read(giver->pipe[0], &byte, 1), 1);
    ck_assert_int_eq(byte, 'x');
}

static void finish_giver(struct giver *giver)
{
    ck_assert_int_eq(pthread_join(giver->thread, NULL), 0);
    ck_assert_int_eq(giver->status, RDZV_OK);
    close(giver->listener);
}

START_TEST(a_wrong_secret_gets_nothing_and_takes_nobodys_turn)
{
    struct giver giver;
    int descriptor;

    start_giver(&giver, 2);
    struct rdzv_ticket guess = giver.ticket;
    guess.taker_secret[15] ^= 1;
    ck_assert_int_eq(take(&guess, 50, &descriptor), RDZV_ERR_TIMEOUT);
    ck_assert_int_eq(descriptor, -1);

    take_and_use(&giver);
    take_and_use(&giver);
    finish_giver(&giver);
    ck_assert_int_eq(take(&giver.ticket, 30000, &descriptor), RDZV_ERR_UNREACHABLE);
}
END_TEST

START_TEST(silent_connections_hold_up_nobody)
{
    struct sockaddr_un address;
    socklen_t length = sizeof(address);
    struct giver giver;

    start_giver(&giver, 1);
    ck_assert_int_eq(getsockname(giver.listener, (struct sockaddr *)&address, &length), 0);
    for (int i = 0; i < 50; i++) {
        int silent = socket(AF_UNIX, SOCK_SEQPACKET, 0);

        ck_assert_int_eq(connect(silent, (struct sockaddr *)&address, length), 0);
    }
    take_and_use(&giver);
    finish_giver(&giver);
}
END_TEST

START_TEST(a_descriptor_from_anyone_else_is_refused_and_closed)
{
    struct giver giver;
    int descriptor;
    char byte;

    start_giver(&giver, 1);
    struct rdzv_ticket other = giver.ticket;
    other.giver_secret[0] ^= 1;
    ck_assert_int_eq(take(&other, 30000, &descriptor), RDZV_ERR_UNREACHABLE);
    ck_assert_int_eq(descriptor, -1);
    finish_giver(&giver);

    close(giver.pipe[1]);
    ck_assert_int_eq(read(giver.pipe[0], &byte, 1), 0);
}
END_TEST

void add_handover_cases(Suite *suite)
{
    TCase *tcase = suite_add_case(suite, "handover");

    tcase_add_test(tcase, a_wrong_secret_gets_nothing_and_takes_nobodys_turn);
    tcase_add_test(tcase, silent_connections_hold_up_nobody);
    tcase_add_test(tcase, a_descriptor_from_anyone_else_is_refused_and_closed);
}
