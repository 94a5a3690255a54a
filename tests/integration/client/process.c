/* SPDX-License-Identifier: MIT */
/* The library among a program's threads, signals and children. */
#include <dirent.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/integration/client/fixture.h"
#include "tests/integration/client/raw.h"

enum {
    THREADS = 8,
    ADDS = 500,
};

static atomic_int interruptions;
static _Atomic(struct rdzv_client *) client_to_cancel;

static enum rdzv_status add_many(void *client)
{
    int64_t last = 0;

    for (int i = 0; i < ADDS; i++) {
        int64_t sum;
        enum rdzv_status status = rdzv_add(client, rdzv_str("n"), 1, &sum);

        if (status != RDZV_OK)
            return status;
        if (sum <= last)
            return rdzv_fail(RDZV_ERR_CONFLICT, "a thread was given another's answer");
        last = sum;
    }
    return RDZV_OK;
}

START_TEST(threads_share_a_client_while_one_of_them_waits)
{
    struct rdzv_client *client = connected_client();
    struct background *waiting = background_start(call_wait_for_go, client);
    struct background *adding[THREADS];

    await_report("default", "\"go\"");
    for (int i = 0; i < THREADS; i++)
        adding[i] = background_start(add_many, client);
    for (int i = 0; i < THREADS; i++)
        assert_ok(background_finish(adding[i]));
    assert_holds(client, "n", formatted("%d", THREADS * ADDS));
    assert_ok(rdzv_set(client, rdzv_str("go"), rdzv_str("")));
    assert_ok(background_finish(waiting));
    rdzv_client_free(client);
}
END_TEST

static enum rdzv_status be_any_rank(void *client)
{
    struct rdzv_group *group = join(client, NULL, RDZV_ANY_RANK, THREADS);
    int rank = rdzv_group_rank(group);
    int all[THREADS];

    for (int round = 0; round < 20; round++) {
        assert_ok(rdzv_group_all_gather(group, &(int){rank + round}, all, sizeof(int), 0));
        ck_assert_int_eq(all[THREADS - 1], THREADS - 1 + round);
    }
    return rdzv_group_leave(group);
}

START_TEST(threads_of_one_client_can_be_the_ranks_of_a_group)
{
    struct rdzv_client *client = connected_client();
    struct background *ranks[THREADS];

    for (int i = 0; i < THREADS; i++)
        ranks[i] = background_start(be_any_rank, client);
    for (int i = 0; i < THREADS; i++)
        assert_ok(background_finish(ranks[i]));
    rdzv_client_free(client);
}
END_TEST

static void count_interruption(int number)
{
    (void)number;
    interruptions++;
}

static void cancel_client(int number)
{
    (void)number;
    rdzv_client_cancel(client_to_cancel);
}

/* Without SA_RESTART. An interval of 0 stops the timer. */
static void interrupt_every(suseconds_t microseconds, void (*handler)(int))
{
    const struct itimerval timer = {{0, microseconds}, {0, microseconds}};

    ck_assert_int_eq(sigaction(SIGALRM, &(struct sigaction){.sa_handler = handler}, NULL), 0);
    ck_assert_int_eq(setitimer(ITIMER_REAL, &timer, NULL), 0);
}

START_TEST(signals_neither_break_a_call_nor_move_its_deadline)
{
    static char bytes[8 << 20];
    struct rdzv_client *client = new_client(NULL, 0);
    struct rdzv_value value;

    for (size_t i = 0; i < sizeof(bytes); i += 509)
        bytes[i] = (char)(i / 509);
    interrupt_every(500, count_interruption);
    assert_ok(rdzv_client_connect(client));
    assert_ok(rdzv_set(client, rdzv_str("big"), rdzv_mem(bytes, sizeof(bytes))));
    assert_ok(rdzv_get(client, rdzv_str("big"), &value));
    ck_assert(value.size == sizeof(bytes) && memcmp(value.data, bytes, sizeof(bytes)) == 0);
    rdzv_value_free(&value);

    uint64_t began_at = rdzv_now_ms();
    assert_status(rdzv_get_wait(client, rdzv_str("a"), NULL, SHORT_MS, &value), RDZV_ERR_TIMEOUT);
    ck_assert_uint_ge(rdzv_now_ms() - began_at, SHORT_MS - 1);
    interrupt_every(0, count_interruption);
    ck_assert_int_gt(interruptions, 0);
    rdzv_client_free(client);
}
END_TEST

START_TEST(a_signal_handler_cancels_a_wait_and_a_connect)
{
    struct listener closed = raw_bind();
    struct rdzv_client *waiter = connected_client();
    struct rdzv_client *dialer = new_client(closed.endpoint, RDZV_FOREVER);

    client_to_cancel = waiter;
    interrupt_every(50000, cancel_client);
    assert_status(call_wait_for_go(waiter), RDZV_ERR_CANCELLED);
    client_to_cancel = dialer;
    assert_status(rdzv_client_connect(dialer), RDZV_ERR_CANCELLED);
    interrupt_every(0, SIG_IGN);
    rdzv_client_free(waiter);
    rdzv_client_free(dialer);
}
END_TEST

START_TEST(a_cancel_lasts_until_it_is_cleared_and_spares_leaving)
{
    struct rdzv_client *client = connected_client();
    struct rdzv_group *group = join(client, NULL, 0, 1);
    struct rdzv_value value;

    rdzv_client_cancel(client);
    assert_status(rdzv_set(client, rdzv_str("a"), rdzv_str("")), RDZV_ERR_CANCELLED);
    assert_status(rdzv_group_barrier(group, 0), RDZV_ERR_CANCELLED);
    assert_ok(rdzv_group_abort(group, NULL));
    assert_ok(rdzv_group_leave(group));
    rdzv_client_clear_cancel(client);
    assert_status(rdzv_get(client, rdzv_str("a"), &value), RDZV_ERR_NOT_FOUND);
    rdzv_client_free(client);
}
END_TEST

static void arrive_after_the_cancel(int rank, int size)
{
    struct rdzv_client *client = connected_client();
    struct rdzv_group *world = join(client, NULL, rank, size);

    assert_ok(call_wait_for_go(client));
    assert_fails(rdzv_group_barrier(world, 0), RDZV_ERR_CANCELLED, "missing rank 1 of 2");
    assert_ok(rdzv_group_barrier(world, 0));
    assert_ok(rdzv_group_leave(world));
    rdzv_client_free(client);
}

START_TEST(a_cancel_fails_one_round_for_everybody)
{
    struct process *peer = rank_start(arrive_after_the_cancel, 1, 2, the_daemon.endpoint, NULL);
    struct rdzv_client *client = connected_client();
    struct rdzv_group *world = join(client, NULL, 0, 2);
    struct background *barrier = background_start(call_barrier, world);

    await_report("default", "rank 0 in barrier #1");
    rdzv_client_cancel(client);
    assert_fails(background_finish(barrier), RDZV_ERR_CANCELLED, "missing rank 1 of 2");
    rdzv_client_clear_cancel(client);
    assert_ok(rdzv_set(client, rdzv_str("go"), rdzv_str("")));
    assert_ok(rdzv_group_barrier(world, 0));
    assert_exits(peer, 0);
    process_free(peer);
    rdzv_client_free(client);
}
END_TEST

START_TEST(a_child_can_neither_use_nor_end_its_parents_client)
{
    struct rdzv_client *client = connected_client();
    struct rdzv_group *group = join(client, NULL, 0, 1);
    pid_t child = fork();
    int status;

    if (child == 0) {
        bool refused = rdzv_set(client, rdzv_str("a"), rdzv_str("")) == RDZV_ERR_INVALID &&
                       strstr(rdzv_errmsg(), "fork()") &&
                       rdzv_group_barrier(group, 0) == RDZV_ERR_INVALID &&
                       rdzv_group_leave(group) == RDZV_ERR_INVALID;

        rdzv_client_cancel(client);
        rdzv_client_free(client);
        _exit(refused ? EXIT_SUCCESS : EXIT_FAILURE);
    }
    ck_assert_int_eq(waitpid(child, &status, 0), child);
    ck_assert_int_eq(status, 0);
    assert_ok(rdzv_group_barrier(group, 0));
    assert_status(rdzv_delete(client, rdzv_str("a")), RDZV_ERR_NOT_FOUND);
    rdzv_client_free(client);
}
END_TEST

/* posix_spawn() and system() run no fork handler, so only the flag keeps these from a program. */
START_TEST(a_clients_descriptors_close_on_exec)
{
    bool was_open[256];
    int opened = 0;

    for (int fd = 0; fd < (int)ARRAY_SIZE(was_open); fd++)
        was_open[fd] = fcntl(fd, F_GETFD) >= 0;

    struct rdzv_client *client = connected_client();
    for (int fd = 0; fd < (int)ARRAY_SIZE(was_open); fd++) {
        if (!was_open[fd] && fcntl(fd, F_GETFD) >= 0) {
            ck_assert_int_eq(fcntl(fd, F_GETFD), FD_CLOEXEC);
            opened++;
        }
    }
    ck_assert_int_gt(opened, 0);
    rdzv_client_free(client);
}
END_TEST

static int count_descriptors(void)
{
    DIR *folder = opendir("/proc/self/fd");
    int count = 0;

    ck_assert_ptr_nonnull(folder);
    while (readdir(folder))
        count++;
    closedir(folder);
    return count;
}

START_TEST(a_freed_client_leaves_no_descriptor)
{
    int before = count_descriptors();

    for (int i = 0; i < 20; i++)
        rdzv_client_free(i % 2 ? connected_client() : new_client(NULL, 0));
    ck_assert_int_eq(count_descriptors(), before);
    await_report("default", "clients 0");
}
END_TEST

void add_process_tests(Suite *suite)
{
    add_daemon_case(suite, "process",
                    TESTS(threads_share_a_client_while_one_of_them_waits,
                          threads_of_one_client_can_be_the_ranks_of_a_group,
                          signals_neither_break_a_call_nor_move_its_deadline,
                          a_signal_handler_cancels_a_wait_and_a_connect,
                          a_cancel_lasts_until_it_is_cleared_and_spares_leaving,
                          a_cancel_fails_one_round_for_everybody,
                          a_child_can_neither_use_nor_end_its_parents_client,
                          a_clients_descriptors_close_on_exec,
                          a_freed_client_leaves_no_descriptor));
}
