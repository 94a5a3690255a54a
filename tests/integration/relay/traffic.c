/* SPDX-License-Identifier: MIT */
/* What a node's ranks get through their relay, and what crosses the network for it. */
#include <stdlib.h>
#include <unistd.h>

#include "tests/integration/client/tally.h"
#include "tests/integration/relay/node.h"

enum {
    RANKS = 8,
    STEPS = 20,
    PART_SIZE = 100 * KIB,
    GATHERED_SIZE = RANKS * PART_SIZE,
};

static void tally(int rank, int size)
{
    tally_run(rank, size, STEPS);
}

static void run_on_the_node(rank_fn *function)
{
    ranks_run(function, RANKS, node.endpoint, ARGS(formatted("RDZV_RELAY=%s", node.relay.address)));
}

START_TEST(many_ranks_count_exactly_on_one_connection)
{
    node_start(NULL);
    ck_assert_uint_eq(proxy_counts(node.proxy).connections, 0);
    run_on_the_node(tally);
    ck_assert_uint_eq(proxy_counts(node.proxy).connections, 1);

    struct rdzv_client *client = connected_client();
    assert_tally(client, RANKS, (int64_t)RANKS * STEPS);
    rdzv_client_free(client);
}
END_TEST

static void assert_bytes(struct rdzv_client *client, const char *key, struct rdzv_bytes expected)
{
    struct rdzv_value value;

    assert_ok(rdzv_get(client, rdzv_str(key), &value));
    ck_assert_uint_eq(value.size, expected.size);
    ck_assert_msg(memcmp(value.data, expected.data, value.size) == 0, "%zu bytes differ",
                  value.size);
    rdzv_value_free(&value);
}

/* The sizes lie around those of a shared reply, a relay's frame and a stream's window. */
START_TEST(values_of_every_size_equal_those_of_a_direct_client)
{
    static const int sizes[] = {0,        1,         4095,      4096,          64 * KIB - 60,
                                64 * KIB, 256 * KIB, 512 * KIB, 512 * KIB + 1, 5 * MIB + 3};
    char *bytes = pattern((size_t)6 * MIB, 1);

    node_start(NULL);

    struct rdzv_client *relayed = relayed_client(), *direct = connected_client();
    for (size_t i = 0; i < ARRAY_SIZE(sizes); i++) {
        struct rdzv_bytes value = {bytes + i, (size_t)sizes[i]};

        assert_ok(rdzv_set(relayed, rdzv_str("a"), value));
        assert_bytes(direct, "a", value);
        assert_bytes(relayed, "a", value);
        /* The relay's copy of a reply must not stand in for a value that has changed. */
        assert_ok(rdzv_append(direct, rdzv_str("a"), rdzv_mem(bytes + i + value.size++, 1)));
        assert_bytes(relayed, "a", value);
    }
    ck_assert_int_eq(node.relayed, 1);
    rdzv_client_free(relayed);
    rdzv_client_free(direct);
    free(bytes);
}
END_TEST

static void gather_and_broadcast(int rank, int size)
{
    static char all[GATHERED_SIZE];
    struct rdzv_client *client = connected_client();
    struct rdzv_group *world = join(client, NULL, rank, size);
    char *expected = pattern(GATHERED_SIZE, 2);

    assert_ok(rdzv_group_all_gather(world, expected + (size_t)rank * PART_SIZE, all, PART_SIZE, 0));
    ck_assert(memcmp(all, expected, GATHERED_SIZE) == 0);
    if (rank != 3)
        memset(all, 0, PART_SIZE);
    assert_ok(rdzv_group_broadcast(world, all, PART_SIZE, 3, 0));
    ck_assert(memcmp(all, expected, PART_SIZE) == 0);
    assert_ok(rdzv_group_leave(world));
    rdzv_client_free(client);
    free(expected);
}

static void assert_crossed_once(size_t size)
{
    size_t received = proxy_counts(node.proxy).bytes[FROM_DAEMON];

    ck_assert_uint_gt(received, size);
    ck_assert_uint_lt(received, size + (size_t)32 * KIB);
}

START_TEST(the_result_of_a_round_crosses_once_for_the_node)
{
    node_start(NULL);
    run_on_the_node(gather_and_broadcast);
    assert_crossed_once(GATHERED_SIZE + PART_SIZE);
}
END_TEST

START_TEST(the_result_of_pytorchs_all_gather_crosses_once_for_the_node)
{
    struct rdzv_buffer wait = {0}, get = {0}, expected = {0};
    int fds[RANKS];

    node_start(NULL);
    node_open_port();
    encode(&wait, "bn", TORCH_WAIT, 256);
    encode(&get, "bn", TORCH_MULTI_GET, 256);
    for (int rank = 0; rank < RANKS; rank++)
        fds[rank] = open_store(100 + rank);
    for (int i = 0; i < 256; i++) {
        const char *key = formatted("/gather/%d", i), *value = formatted("%0400d", i);

        SAY(fds[i % RANKS], "bss", TORCH_SET, key, value);
        encode(&wait, "s", key);
        encode(&get, "s", key);
        encode(&expected, "s", value);
    }
    for (int rank = 0; rank < RANKS; rank++) {
        send_bytes(fds[rank], wait.data, wait.size);
        EXPECT(fds[rank], "b", TORCH_WAKE_BYTE);
    }

    size_t before = proxy_counts(node.proxy).bytes[FROM_DAEMON];
    for (int rank = 0; rank < RANKS; rank++)
        send_bytes(fds[rank], get.data, get.size);
    for (int rank = 0; rank < RANKS; rank++)
        EXPECT_BYTES(fds[rank], expected.data, expected.size);
    /* The daemon caches a reply once it is asked for again, so the first copy may be its own. */
    ck_assert_uint_lt(proxy_counts(node.proxy).bytes[FROM_DAEMON] - before, 3 * expected.size);
    ck_assert_uint_eq(proxy_counts(node.proxy).connections, 1);
    rdzv_buffer_free(&wait);
    rdzv_buffer_free(&get);
    rdzv_buffer_free(&expected);
}
END_TEST

START_TEST(the_heartbeats_of_ranks_that_began_at_different_times_go_together)
{
    enum {
        CLIENTS = 12,
        INTERVAL_MS = 240,
        FRAMED_HEARTBEAT_SIZE = 2 * (RDZV_REQUEST_HEADER_SIZE + sizeof(uint32_t)),
        BEATS = 2 * CLIENTS,
    };
    struct rdzv_client *clients[CLIENTS];
    struct proxy_counts before, after;

    node_start(NULL);

    struct rdzv_client_options options = node_options();
    options.peer_timeout_ms = (int64_t)6 * INTERVAL_MS;
    for (int i = 0; i < CLIENTS; i++, usleep(INTERVAL_MS * 1000 / CLIENTS)) {
        clients[i] = client_of(&options);
        assert_ok(rdzv_client_connect(clients[i]));
    }
    before = proxy_counts(node.proxy);
    do {
        usleep(10 * 1000);
        after = proxy_counts(node.proxy);
    } while ((after.bytes[TO_DAEMON] - before.bytes[TO_DAEMON]) / FRAMED_HEARTBEAT_SIZE < BEATS);
    ck_assert_uint_le(after.reads[TO_DAEMON] - before.reads[TO_DAEMON], BEATS / 3);
    ck_assert_int_eq(node.relayed, CLIENTS);
    for (int i = 0; i < CLIENTS; i++)
        rdzv_client_free(clients[i]);
}
END_TEST

void add_traffic_tests(Suite *suite)
{
    add_node_test(suite, many_ranks_count_exactly_on_one_connection, 1);
    add_node_test(suite, values_of_every_size_equal_those_of_a_direct_client, 1);
    add_node_test(suite, the_result_of_a_round_crosses_once_for_the_node, 1);
    add_node_test(suite, the_result_of_pytorchs_all_gather_crosses_once_for_the_node, 1);
    add_node_test(suite, the_heartbeats_of_ranks_that_began_at_different_times_go_together, 1);
}
