/* SPDX-License-Identifier: MIT */
/* Each request applies once, and is answered once, wherever the relay's upstream breaks. */
#include <poll.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/clock.h"
#include "tests/integration/client/tally.h"
#include "tests/integration/durability/volume.h"
#include "tests/integration/relay/node.h"
#include "tests/lib/random.h"

static int first, second;

static void open_stores(void)
{
    node_open_port();
    first = open_store(100);
    second = open_store(101);
}

/*
 * Every kind of write, and of wait. It leaves no key behind, so a request that is lost or repeated
 * shows in this tour or in the next.
 */
static void tour(void)
{
    SAY(second, "bns", TORCH_WAIT, 1, "/q");
    SAY(first, "bssbss", TORCH_SET, "/log", "a", TORCH_APPEND, "/log", "b");
    SAY(first, "bnssss", TORCH_MULTI_SET, 2, "/n", "5", "/state", "old");
    SAY(first, "bssbss", TORCH_APPEND, "/log", "c", TORCH_QUEUE_PUSH, "/q", "x");
    SAY(first, "bssbsn", TORCH_QUEUE_PUSH, "/q", "y", TORCH_ADD, "/n", 2);
    EXPECT(first, "n", 7);
    EXPECT(second, "b", TORCH_WAKE_BYTE);
    SAY(second, "bsbs", TORCH_QUEUE_POP, "/q", TORCH_QUEUE_POP, "/q");
    EXPECT(second, "nsns", 2, "x", 1, "y");
    SAY(first, "bsss", TORCH_COMPARE_SET, "/state", "old", "new");
    EXPECT(first, "s", "new");

    SAY(first, "bsn", TORCH_BARRIER, "/gate", 2);
    EXPECT_NOTHING(first);
    SAY(second, "bsn", TORCH_BARRIER, "/gate", 2);
    EXPECT(second, "b", TORCH_WAKE_BYTE);
    EXPECT(first, "b", TORCH_WAKE_BYTE);

    SAY(first, "bnssss", TORCH_MULTI_GET, 4, "/log", "/n", "/state", "/gate");
    EXPECT(first, "ssss", "abc", "7", "new", "2");
    SAY(first, "bsbs", TORCH_DELETE, "/gate", TORCH_QUEUE_LEN, "/q");
    EXPECT(first, "nn", 1, 0);
}

/* A reconnection takes milliseconds, so by default the cuts are about a frame's header apart. */
START_TEST(a_session_may_be_cut_at_any_byte)
{
    enum proxy_direction direction = _i;
    uint64_t seed = random_seed();
    size_t stride = getenv("RDZV_TEST_FULL") ? 1 : 23;

    node_start(NULL);
    open_stores();

    size_t before = proxy_counts(node.proxy).bytes[direction];
    tour();

    size_t size = proxy_counts(node.proxy).bytes[direction] - before;
    for (size_t cut = random_below(&seed, stride); cut < size; cut += stride) {
        proxy_cut_after(node.proxy, direction, cut);
        tour();
    }
    proxy_cut_after(node.proxy, direction, SIZE_MAX);
    ck_assert_uint_gt(proxy_counts(node.proxy).cuts, size / stride / 2);
}
END_TEST

/* These cuts also strike a session that is still resuming. */
START_TEST(a_session_may_be_cut_again_and_again)
{
    boot_in_memory(NULL);
    node.proxy = proxy_start(the_daemon.endpoint, 3000);
    node_start_relay(proxy_endpoint(node.proxy), ARGS("--control"), NULL);
    open_stores();
    while (proxy_counts(node.proxy).cuts < 60)
        tour();
}
END_TEST

START_TEST(long_values_survive_cuts_in_their_middle_once)
{
    const char *item = formatted("%0*d", 700 * KIB, 1);

    node_start(NULL);
    open_stores();
    for (int cut = 100 * KIB; cut < 700 * KIB; cut += 250 * KIB) {
        proxy_cut_after(node.proxy, TO_DAEMON, (size_t)cut);
        proxy_cut_after(node.proxy, FROM_DAEMON, (size_t)cut);
        SAY(first, "bssbs", TORCH_QUEUE_PUSH, "/q", item, TORCH_QUEUE_POP, "/q");
        EXPECT(first, "ns", 1, item);
    }
    ck_assert_uint_eq(proxy_counts(node.proxy).cuts, 6);
}
END_TEST

/* This polls, because only the last arrival at PyTorch's barrier wakes the key's waiters. */
static bool has_applied_all(struct rdzv_client *client)
{
    const struct rdzv_bytes written[] = {{"n", 1}, {"state", 5}, {"gate", 4}, {"b", 1}};
    bool has_written, has_doomed;
    size_t length;

    usleep(1000);
    assert_ok(rdzv_check(client, written, ARRAY_SIZE(written), &has_written));
    assert_ok(rdzv_check(client, &(struct rdzv_bytes){"doomed", 6}, 1, &has_doomed));
    assert_ok(rdzv_queue_length(client, rdzv_str("q"), &length));
    return has_written && !has_doomed && length == 1;
}

/* The daemon has applied each of these requests, and no answer has reached the relay. */
START_TEST(answers_that_were_lost_outlive_the_daemon)
{
    int adder, popper, swapper, deleter, writer, arriver, waiter;
    int *const all[] = {&adder, &popper, &swapper, &deleter, &writer, &arriver, &waiter};

    node_start_with_journal(ARGS("--compact-after", "4K"));
    node_open_port();
    for (uint32_t i = 0; i < ARRAY_SIZE(all); i++)
        *all[i] = open_store(100 + i);
    SAY(writer, "bssbss", TORCH_QUEUE_PUSH, "/q", "x", TORCH_QUEUE_PUSH, "/q", "y");
    SET(writer, "/doomed", "");

    proxy_set_mode(node.proxy, PROXY_DROP_REPLIES);
    SAY(adder, "bsn", TORCH_ADD, "/n", 1);
    SAY(popper, "bs", TORCH_QUEUE_POP, "/q");
    SAY(swapper, "bsss", TORCH_COMPARE_SET, "/state", "", "mine");
    SAY(deleter, "bs", TORCH_DELETE, "/doomed");
    SAY(arriver, "bsn", TORCH_BARRIER, "/gate", 2);
    SAY(waiter, "bns", TORCH_WAIT, 1, "/later");
    SAY(writer, "bssbssbssbnss", TORCH_APPEND, "/log", "a", TORCH_QUEUE_PUSH, "/out", "z",
        TORCH_SET, "/a", "early", TORCH_MULTI_SET, 1, "/b", "early");

    struct rdzv_client *client = connected_client();
    uint64_t deadline = rdzv_now_ms() + PROCESS_WAIT_MS;
    while (!has_applied_all(client))
        ck_assert_uint_lt(rdzv_now_ms(), deadline);
    for (const char *const *key = ARGS("state", "a", "b", "doomed"); *key; key++)
        assert_ok(rdzv_set(client, rdzv_str(*key), rdzv_str("late")));
    rdzv_client_free(client);

    proxy_set_mode(node.proxy, PROXY_REFUSE);
    interrupt_daemon(_i);
    proxy_set_mode(node.proxy, PROXY_FORWARD);

    EXPECT(adder, "n", 1);
    EXPECT(popper, "ns", 2, "x");
    EXPECT(swapper, "s", "mine");
    EXPECT(deleter, "n", 1);
    for (size_t i = 0; i < ARRAY_SIZE(all); i++)
        EXPECT_NOTHING(*all[i]);
    SAY(writer, "bnsssssss", TORCH_MULTI_GET, 7, "/n", "/log", "/gate", "/state", "/a", "/b",
        "/doomed");
    EXPECT(writer, "sssssss", "1", "a", "1", "late", "late", "late", "late");
    SAY(writer, "bsbs", TORCH_QUEUE_LEN, "/q", TORCH_QUEUE_LEN, "/out");
    EXPECT(writer, "nn", 1, 1);

    SAY(writer, "bssbsn", TORCH_SET, "/later", "", TORCH_BARRIER, "/gate", 2);
    EXPECT(writer, "b", TORCH_WAKE_BYTE);
    EXPECT(arriver, "b", TORCH_WAKE_BYTE);
    EXPECT(waiter, "b", TORCH_WAKE_BYTE);
}
END_TEST

static atomic_int tours;
static atomic_bool is_done;

static enum rdzv_status tour_until_done(void *unused)
{
    (void)unused;
    for (; !is_done; tours++)
        tour();
    return RDZV_OK;
}

START_TEST(sessions_are_exact_while_the_daemon_is_killed_and_upgraded)
{
    uint64_t seed = random_seed();

    boot(ARGS("--compact-after", "4K"));
    node_start_relay(host.listen, ARGS("--control"), NULL);
    open_stores();

    struct background *touring = background_start(tour_until_done, NULL);
    for (int64_t restart = 0; restart < restarts_wanted(); restart++) {
        for (int before = tours; tours == before;)
            usleep(200);
        usleep((useconds_t)random_below(&seed, 3000));
        interrupt_daemon(restart % 4 == 3 ? UPGRADE : CRASH);
    }
    is_done = true;
    assert_ok(background_finish(touring));
    tour();
}
END_TEST

START_TEST(native_ranks_are_exact_through_cuts_kills_and_upgrades)
{
    uint64_t seed = random_seed();

    boot(ARGS("--compact-after=4K", "--resume-grace=1m"));
    node.proxy = proxy_start(host.listen, 10000);
    node_start_relay(proxy_endpoint(node.proxy), NULL, NULL);

    struct ranks workers =
        ranks_start(tally_until_stopped, 4, node.endpoint,
                    ARGS(formatted("RDZV_RELAY=%s", node.relay.address), "RDZV_LOG=info"));
    struct rdzv_client *client = connected_client();
    for (int64_t restart = 0; restart < restarts_wanted(); restart++) {
        for (unsigned cuts = proxy_counts(node.proxy).cuts;
             proxy_counts(node.proxy).cuts < cuts + 3;)
            tally_await_step(client, &workers);
        usleep((useconds_t)random_below(&seed, 3000));
        interrupt_daemon(restart % 4 == 3 ? UPGRADE : CRASH);
    }
    tally_await_step(client, &workers);
    for (int rank = 0; rank < workers.size; rank++) {
        const char *log = workers.process[rank]->err;

        assert_contains(log, " through the relay");
        ck_assert_ptr_null(strstr(log, formatted("connected to %s\n", node.endpoint)));
    }
    tally_stop(client, &workers);
    rdzv_client_free(client);
}
END_TEST

START_TEST(no_answer_passes_the_relay_before_its_sync_and_other_jobs_do_not_wait)
{
    adopt(launch(on_a_faulty_disk()));
    node_connect(ARGS("--control"), NULL);
    open_stores();

    int writer = raw_relayed_client("default"), reader = raw_relayed_client("default");
    int bystander = raw_relayed_client("other");
    SAY(second, "bns", TORCH_WAIT, 1, "/n");
    EXPECT_NOTHING(second);

    begin_fault("sync-hangs");
    SAY(first, "bsn", TORCH_ADD, "/n", 1);
    await_hang();
    raw_send_request(reader, REQUEST(GET, .id = 1, .key = rdzv_str("n")));
    raw_send_request(writer, REQUEST(ADD, .id = 1, .key = rdzv_str("m"), .number = 1));
    for (int i = 0; i < 20; i++) {
        raw_send_request(bystander, REQUEST(GET, .id = 1, .key = rdzv_str("absent")));
        ck_assert_int_eq(raw_read_answer(bystander).status, RDZV_ERR_NOT_FOUND);
    }

    struct pollfd held[] = {
        {first, POLLIN, 0}, {second, POLLIN, 0}, {writer, POLLIN, 0}, {reader, POLLIN, 0}};
    ck_assert_int_eq(poll(held, ARRAY_SIZE(held), 0), 0);
    end_fault("sync-hangs");
    EXPECT(first, "n", 1);
    EXPECT(second, "b", TORCH_WAKE_BYTE);
    ck_assert_int_eq(raw_read_answer(writer).number, 1);
    ck_assert_str_eq(raw_read_answer(reader).body.data, "1");
}
END_TEST

void add_exactly_once_tests(Suite *suite)
{
    add_node_test(suite, a_session_may_be_cut_at_any_byte, 2);
    add_node_test(suite, a_session_may_be_cut_again_and_again, 1);
    add_node_test(suite, long_values_survive_cuts_in_their_middle_once, 1);
    add_node_test(suite, answers_that_were_lost_outlive_the_daemon, INTERRUPTIONS);
    add_node_test(suite, sessions_are_exact_while_the_daemon_is_killed_and_upgraded, 1);
    add_node_test(suite, native_ranks_are_exact_through_cuts_kills_and_upgrades, 1);
    add_node_test(suite, no_answer_passes_the_relay_before_its_sync_and_other_jobs_do_not_wait, 1);
}
