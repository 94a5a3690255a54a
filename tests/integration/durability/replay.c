/* SPDX-License-Identifier: MIT */
/*
 * Replay runs a journal's commands again, so their rules are part of the format. The sample
 * "commands" has those that the sample "journal" lacks. Every release must replay it to the same
 * state.
 */
#include <stdlib.h>
#include <unistd.h>

#include "daemon/journal/blocks.h"
#include "tests/integration/durability/host.h"

#define LONG_KEY formatted("%0300d", 0) /* Longer than the lowest max-key. */

static void write_keys(struct rdzv_client *client)
{
    const struct rdzv_bytes keys[] = {rdzv_str("a"), rdzv_str("gone"), rdzv_str(LONG_KEY)};
    const struct rdzv_bytes values[] = {rdzv_str("old"), rdzv_str(""), rdzv_str("long")};
    const struct rdzv_bytes queue = rdzv_str("queue");
    struct rdzv_value item;
    bool stored;

    assert_ok(rdzv_multi_set(client, keys, values, ARRAY_SIZE(keys)));
    assert_ok(rdzv_compare_set(client, keys[0], &values[0], rdzv_str("new"), &stored, NULL));
    assert_ok(rdzv_compare_set(client, keys[0], NULL, rdzv_str("never"), &stored, NULL));
    assert_ok(rdzv_append(client, keys[0], rdzv_str("er")));
    assert_ok(rdzv_delete(client, keys[1]));
    assert_ok(rdzv_push(client, queue, rdzv_str("first")));
    assert_ok(rdzv_push(client, queue, rdzv_str("second")));
    assert_ok(rdzv_pop(client, queue, &item));
    assert_value(&item, "first");

    struct background *waiting = background_start(call_wait_for_go, client);
    await_report("default", "\"go\"");
    rdzv_client_cancel(client);
    assert_status(background_finish(waiting), RDZV_ERR_CANCELLED);
    rdzv_client_clear_cancel(client);
}

/* Commands name groups by handle, so a replay that numbers one differently fails at its use. */
static enum rdzv_status go_through_every_round(void *client)
{
    struct rdzv_group *world = join(client, NULL, RDZV_ANY_RANK, 2), *reversed, *survivors;
    struct rdzv_value *parts;
    char word[] = "word";

    assert_ok(rdzv_group_broadcast(world, word, sizeof(word), 1, 0));
    assert_ok(rdzv_group_all_gatherv(world, rdzv_str(word), 0, &parts));
    rdzv_values_free(parts);
    assert_ok(rdzv_group_gatherv(world, rdzv_str(word), 1, 0, &parts));
    rdzv_values_free(parts);
    assert_ok(rdzv_group_split(world, 0, -rdzv_group_rank(world), 0, &reversed));
    assert_ok(rdzv_group_leave(world));
    if (rdzv_group_rank(reversed) == 1)
        assert_ok(rdzv_group_abort(reversed, "a reason"));
    assert_status(rdzv_group_barrier(reversed, 0), RDZV_ERR_ABORTED);
    assert_ok(rdzv_group_shrink(reversed, 0, &survivors));
    assert_ok(rdzv_group_barrier(survivors, 0));
    assert_ok(rdzv_group_leave(survivors));
    return rdzv_group_leave(reversed);
}

static int enter_silently(char name, uint64_t peer_timeout_ms)
{
    const char id[RDZV_CLIENT_ID_SIZE] = {name};

    return raw_client_with(the_daemon.endpoint,
                           &(struct rdzv_hello){.client_id = {id, sizeof(id)},
                                                .connection = 1,
                                                .peer_timeout_ms = peer_timeout_ms,
                                                .job = rdzv_str("silent")});
}

static void lose_a_rank_and_a_client(void)
{
    const struct rdzv_join join = {.name = rdzv_str("world"), .size = 1, .peer_timeout_ms = 100};
    int rank = enter_silently('r', RDZV_NEVER);

    raw_send_request(rank, REQUEST(JOIN, .id = 1, .timeout_ms = RDZV_NEVER, .join = join));
    process_wait_line(the_daemon.process, "lost rank 0");
    close(rank);
    raw_await_close(enter_silently('c', 100));
}

static void run_the_commands(void)
{
    struct rdzv_client *clients[] = {connected_client(), connected_client()};
    struct background *other_rank = background_start(go_through_every_round, clients[1]);

    assert_ok(go_through_every_round(clients[0]));
    assert_ok(background_finish(other_rank));
    write_keys(clients[0]);
    rdzv_client_free(clients[0]);
    rdzv_client_free(clients[1]);

    lose_a_rank_and_a_client();
    CLI(0, "-j", "reset", "set", "key", "value");
    CLI(0, "job", "reset", "reset", "--force");
    CLI(0, "-j", "destroyed", "set", "key", "value");
    CLI(0, "job", "destroy", "destroyed");
}

static void verify(const char *silence)
{
    ck_assert_str_eq(CLI(0, "get", "a"), "newer");
    ck_assert_str_eq(CLI(0, "get", LONG_KEY), "long");
    CLI(1, "get", "gone");
    ck_assert_str_eq(CLI(0, "pop", "queue"), "second");
    assert_contains(CLI(0, "job", "show", "default"), "a reason");
    assert_contains(CLI(0, "job", "show", "silent"), formatted("it was silent for %s", silence));
    ck_assert_str_eq(CLI(0, "-j", "reset", "keys"), "");
    CLI(1, "job", "env", "destroyed");
}

START_TEST(the_remaining_commands_are_run_again)
{
    boot(NULL);
    run_the_commands();
    keep_as(host.journal, "commands");
    crash_and_restart();
    verify("100ms");
}
END_TEST

/* A reload raises the limits afterwards, so the test verifies what loaded under the low ones. */
START_TEST(the_commands_of_each_format_are_run_again_under_the_lowest_limits)
{
    const char *config = temp_path("config");
    const char *lowest = "max-key=256\nmax-value=1\nmax-message=64K\nmax-request-keys=1\n"
                         "max-ranks=1\nmax-job-clients=1\nmax-job-memory=64K\n";

    write_file(config, lowest, strlen(lowest));
    install_journal(sample(_i + 1, "commands"));
    boot(ARGS("--config", config));
    write_file(config, "", 0);
    process_signal(the_daemon.process, SIGHUP);
    process_wait_line(the_daemon.process, "reloaded ");
    verify(_i == 0 ? "1ms" : "100ms");
}
END_TEST

void add_replay_tests(Suite *suite)
{
    add_test(suite, the_remaining_commands_are_run_again, 1);
    add_test(suite, the_commands_of_each_format_are_run_again_under_the_lowest_limits,
             FORMAT_VERSION);
}
