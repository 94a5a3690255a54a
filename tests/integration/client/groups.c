/* SPDX-License-Identifier: MIT */
/* Joining, and every kind of round, among ranks that stay alive. */
#include <stdlib.h>
#include <unistd.h>

#include "client/private.h"
#include "tests/integration/client/fixture.h"

static void gather_to(struct rdzv_group *world, int root)
{
    int rank = rdzv_group_rank(world);
    struct rdzv_value *values;

    assert_ok(rdzv_group_gatherv(world, rdzv_mem("abcdef", (size_t)rank), root, 0, &values));
    ck_assert_int_eq(values != NULL, rank == root);
    for (int peer = 0; values && peer < rdzv_group_size(world); peer++)
        ck_assert_pstr_eq(values[peer].data, formatted("%.*s", peer, "abcdef"));
    rdzv_values_free(values);

    values = NULL;
    assert_ok(rdzv_group_gatherv(world, rdzv_str(""), root, 0, rank == root ? &values : NULL));
    rdzv_values_free(values);
}

static void broadcast_from(struct rdzv_group *world, int root)
{
    struct rdzv_bytes mine = rdzv_mem("abcdef", (size_t)rdzv_group_rank(world));
    struct rdzv_value value;

    assert_ok(rdzv_group_broadcastv(world, mine, root, 0, &value));
    assert_value(&value, formatted("%.*s", root, "abcdef"));
}

static void run_every_round(int rank, int size)
{
    static char large[1 << 20];
    struct rdzv_client *client = connected_client();
    struct rdzv_group *world = join(client, NULL, 0, 0);
    struct rdzv_value *values;
    int squares[RANKS_MAX];
    int square = rank * rank;

    ck_assert_int_eq(rdzv_group_rank(world), rank);
    ck_assert_int_eq(rdzv_group_size(world), size);
    ck_assert_int_eq(rdzv_group_node_count(world), 1);
    assert_ok(rdzv_group_barrier(world, RDZV_DEFAULT_TIMEOUT));

    for (int root = 0; root < size; root++) {
        memset(large, rank, sizeof(large));
        assert_ok(rdzv_group_broadcast(world, large, sizeof(large), root, RDZV_DEFAULT_TIMEOUT));
        ck_assert(large[0] == root && memcmp(large, large + 1, sizeof(large) - 1) == 0);
    }
    assert_ok(rdzv_group_broadcast(world, NULL, 0, 0, RDZV_DEFAULT_TIMEOUT));

    assert_ok(rdzv_group_all_gather(world, &square, squares, sizeof(square), RDZV_DEFAULT_TIMEOUT));
    assert_ok(
        rdzv_group_all_gatherv(world, rdzv_mem("abcdef", (size_t)rank), RDZV_FOREVER, &values));
    for (int peer = 0; peer < size; peer++) {
        ck_assert_int_eq(squares[peer], (intmax_t)peer * peer);
        ck_assert_pstr_eq(values[peer].data, formatted("%.*s", peer, "abcdef"));
    }
    rdzv_values_free(values);
    for (int root = 0; root < size; root++) {
        gather_to(world, root);
        broadcast_from(world, root);
    }
    assert_ok(rdzv_group_status(world));
    assert_ok(rdzv_group_leave(world));
    rdzv_client_free(client);
}

START_TEST(rounds_move_the_right_bytes)
{
    ranks_run(run_every_round, 4, the_daemon.endpoint, NULL);
    ranks_run(run_every_round, 1, the_daemon.endpoint, NULL);
}
END_TEST

static void join_on_two_nodes(int rank, int size)
{
    struct rdzv_group_options options = RDZV_GROUP_OPTIONS_INIT;
    struct rdzv_client *client = connected_client();
    struct rdzv_group *group;

    setenv("RDZV_NODE", rank % 2 ? "odd" : "even", 1);
    group = join(client, "given", rank, size);
    ck_assert_int_eq(rdzv_group_node(group), rank % 2);
    ck_assert_int_eq(rdzv_group_node_count(group), 2);
    ck_assert_int_eq(rdzv_group_local_rank(group), rank / 2);
    ck_assert_int_eq(rdzv_group_local_size(group), rank % 2 ? 2 : 3);
    assert_ok(rdzv_group_leave(group));

    options.rank = RDZV_ANY_RANK;
    options.group_size = size;
    options.node = rank < 2 ? "small" : "large";
    assert_ok(rdzv_group_join(client, &options, &group));

    int first_of_node = rdzv_group_node(group) == 0 ? 0 : size - rdzv_group_local_size(group);
    ck_assert_int_eq(rdzv_group_local_size(group), rank < 2 ? 2 : 3);
    ck_assert_int_eq(rdzv_group_rank(group), first_of_node + rdzv_group_local_rank(group));
    assert_ok(rdzv_group_leave(group));
    rdzv_client_free(client);
}

START_TEST(ranks_learn_their_place_on_their_node)
{
    ranks_run(join_on_two_nodes, 5, the_daemon.endpoint, NULL);
}
END_TEST

static void split_by_parity(int rank, int size)
{
    struct rdzv_client *client = connected_client();
    struct rdzv_group *world = join(client, NULL, rank, size);
    struct rdzv_group *half;
    int members[2], old_ranks[RANKS_MAX];

    assert_ok(rdzv_group_old_ranks(world, old_ranks));
    ck_assert_int_eq(old_ranks[size - 1], size - 1);
    assert_ok(rdzv_group_split(world, rank == 4 ? RDZV_NO_COLOR : rank % 2, -rank, 0, &half));
    assert_ok(rdzv_group_leave(world));
    ck_assert((half == NULL) == (rank == 4));
    if (half) {
        ck_assert_int_eq(rdzv_group_size(half), 2);
        assert_ok(rdzv_group_all_gather(half, &rank, members, sizeof(rank), 0));
        ck_assert_int_eq(members[0], rank % 2 + 2);
        ck_assert_int_eq(members[1], rank % 2);
        assert_ok(rdzv_group_old_ranks(half, old_ranks));
        ck_assert_mem_eq(old_ranks, members, sizeof(members));
    }
    assert_ok(rdzv_group_leave(half));
    rdzv_client_free(client);
}

START_TEST(split_orders_by_key_and_outlives_its_parent)
{
    ranks_run(split_by_parity, 5, the_daemon.endpoint, NULL);
}
END_TEST

static void assert_missing_2_and_5(enum rdzv_status status)
{
    assert_fails(status, RDZV_ERR_TIMEOUT, "missing ranks 2,5 of 8");
    assert_contains(rdzv_errmsg(), "group \"world\"");
}

/* Rank 0 starts the clock only when the other five are known to be in the round. */
static void time_out_without_2_and_5(int rank, int size)
{
    struct rdzv_client *client = connected_client();
    struct rdzv_group *world = join(client, NULL, rank, size);
    struct rdzv_bytes cue = rdzv_str(rank == 0 ? "go" : "timed-out");

    if (rank == 0 || rank == 2 || rank == 5)
        assert_ok(rdzv_wait(client, &cue, 1, world, RDZV_FOREVER));
    assert_missing_2_and_5(rdzv_group_barrier(world, rank == 0 ? SHORT_MS : RDZV_FOREVER));
    assert_ok(rdzv_set(client, rdzv_str("timed-out"), rdzv_str("")));
    assert_ok(rdzv_group_barrier(world, RDZV_FOREVER));
    assert_ok(rdzv_group_leave(world));
    rdzv_client_free(client);
}

START_TEST(a_barrier_of_8_names_ranks_2_and_5_to_all_and_the_group_lives_on)
{
    struct ranks ranks = ranks_start(time_out_without_2_and_5, 8, the_daemon.endpoint, NULL);
    struct rdzv_client *client = connected_client();

    await_report("default", "ranks 1,3-4,6-7 in barrier #1");
    assert_ok(rdzv_set(client, rdzv_str("go"), rdzv_str("")));
    ranks_finish(&ranks);
    rdzv_client_free(client);
}
END_TEST

static void disagree(int rank, int size)
{
    struct rdzv_client *client = connected_client();
    struct rdzv_group *world = join(client, NULL, rank, size);
    char bytes[8] = "";
    char all[16];

    assert_fails(rank ? rdzv_group_barrier(world, 0) : rdzv_group_broadcast(world, bytes, 1, 0, 0),
                 RDZV_ERR_CONFLICT, "barrier");
    assert_contains(rdzv_errmsg(), "broadcast");
    assert_fails(rdzv_group_broadcast(world, bytes, 1, rank, 0), RDZV_ERR_CONFLICT, "root");
    assert_status(rdzv_group_broadcast(world, bytes, 1 + (size_t)rank, 0, 0), RDZV_ERR_CONFLICT);
    assert_status(rdzv_group_all_gather(world, bytes, all, 1 + (size_t)rank, 0), RDZV_ERR_CONFLICT);
    if (rank == 0)
        assert_status(rdzv_group_broadcast(world, bytes, 1, size, 0), RDZV_ERR_INVALID);
    assert_ok(rdzv_group_barrier(world, 0));
    assert_ok(rdzv_group_leave(world));
    rdzv_client_free(client);
}

START_TEST(ranks_that_disagree_all_get_an_error)
{
    ranks_run(disagree, 2, the_daemon.endpoint, NULL);
}
END_TEST

static enum rdzv_status try_join(struct rdzv_client *client, int rank, int size, int64_t timeout_ms)
{
    struct rdzv_group_options options = RDZV_GROUP_OPTIONS_INIT;
    struct rdzv_group *group;

    options.rank = rank;
    options.group_size = size;
    options.timeout_ms = timeout_ms;

    enum rdzv_status status = rdzv_group_join(client, &options, &group);
    ck_assert((group != NULL) == (status == RDZV_OK));
    return group ? rdzv_group_leave(group) : status;
}

static enum rdzv_status join_as_0_of_2(void *client)
{
    return try_join(client, 0, 2, RDZV_FOREVER);
}

START_TEST(a_duplicate_rank_fails_both_joins)
{
    struct rdzv_client *first = connected_client();
    struct rdzv_client *second = connected_client();
    struct background *joining = background_start(join_as_0_of_2, first);

    await_report("default", "forming");
    assert_fails(try_join(second, 0, 2, 0), RDZV_ERR_CONFLICT, "duplicate rank; rank 0");
    ck_assert_ptr_nonnull(rdzv_last_failure());
    ck_assert_int_eq(rdzv_last_failure()->pid, getpid());
    assert_fails(background_finish(joining), RDZV_ERR_CONFLICT, "duplicate rank; rank 0");
    rdzv_client_free(first);
    rdzv_client_free(second);
}
END_TEST

START_TEST(a_refused_join_leaves_the_forming_group_alone)
{
    struct rdzv_client *first = connected_client();
    struct rdzv_client *second = connected_client();
    struct background *joining = background_start(join_as_0_of_2, first);

    await_report("default", "forming");
    assert_fails(try_join(second, 1, 3, 0), RDZV_ERR_CONFLICT, "3");
    assert_fails(try_join(second, 2, 2, 0), RDZV_ERR_INVALID, "no rank 2 in a group of 2");
    assert_fails(try_join(second, 1, 0, 0), RDZV_ERR_INVALID, "rank is 1 but group_size is 0");

    setenv("RDZV_ATTEMPT", "another", 1);
    assert_fails(try_join(second, 1, 2, SHORT_MS), RDZV_ERR_TIMEOUT, "missing rank 0 of 2");
    unsetenv("RDZV_ATTEMPT");
    setenv("SLURM_STEP_ID", "3", 1);
    assert_status(try_join(second, 1, 2, SHORT_MS), RDZV_ERR_TIMEOUT);
    unsetenv("SLURM_STEP_ID");

    assert_ok(try_join(second, 1, 2, 0));
    assert_ok(background_finish(joining));
    rdzv_client_free(first);
    rdzv_client_free(second);
}
END_TEST

START_TEST(the_first_launcher_with_a_rank_decides)
{
    static const char *const pairs[][2] = {
        {"SLURM_PROCID", "SLURM_NTASKS"},
        {"PMI_RANK", "PMI_SIZE"},
        {"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"},
        {"RANK", "WORLD_SIZE"},
        {"RDZV_RANK", "RDZV_SIZE"},
    };
    struct rdzv_client *client = connected_client();

    assert_fails(try_join(client, 0, 0, 0), RDZV_ERR_INVALID, "set RDZV_RANK and RDZV_SIZE");
    for (size_t i = 0; i < ARRAY_SIZE(pairs); i++) {
        setenv(pairs[i][0], "0", 1);
        assert_fails(try_join(client, 0, 0, 0), RDZV_ERR_INVALID,
                     formatted("%s is set but %s is not", pairs[i][0], pairs[i][1]));
        setenv(pairs[i][1], "1", 1);
        assert_ok(try_join(client, 0, 0, 0));
        setenv(pairs[i][0], "1", 1);
        assert_fails(try_join(client, 0, 0, 0), RDZV_ERR_INVALID, formatted("%s: ", pairs[i][0]));
    }
    unsetenv("RDZV_RANK");
    assert_fails(try_join(client, 0, 0, 0), RDZV_ERR_INVALID, "RDZV_SIZE is set but RDZV_RANK");
    rdzv_client_free(client);
}
END_TEST

static void assert_blames_rank_1(const char *reason)
{
    const struct rdzv_failure *failure = rdzv_last_failure();

    ck_assert_ptr_nonnull(failure);
    ck_assert(failure->rank_count == 1 && failure->ranges[0].first == 1 && failure->pid > 0);
    ck_assert_str_eq(failure->reason, reason);
    assert_contains(failure->message, reason);
}

static void outlive_rank_1(struct rdzv_group *world)
{
    struct rdzv_group *survivors;
    int old_ranks[2];

    assert_status(rdzv_group_barrier(world, 0), RDZV_ERR_PEER_LOST);
    assert_blames_rank_1("ValueError: bad batch");
    assert_status(rdzv_group_refuse(world, NULL), RDZV_ERR_PEER_LOST);
    assert_ok(rdzv_group_shrink(world, 0, &survivors));
    assert_ok(rdzv_group_leave(world));
    assert_ok(rdzv_group_abort(survivors, NULL));
    assert_ok(rdzv_group_old_ranks(survivors, old_ranks));
    ck_assert(old_ranks[0] == 0 && old_ranks[1] == 2);
    rdzv_group_resign(survivors, formatted("%1000s", "a long reason"));
}

static void refuse_and_resign_on_rank_1(int rank, int size)
{
    struct rdzv_client *client = connected_client();
    struct rdzv_group *world = join(client, NULL, rank, size);
    struct rdzv_value value;

    if (rank == 1) {
        assert_ok(rdzv_group_refuse(world, "not bytes"));
    } else {
        assert_status(rdzv_group_broadcastv(world, rdzv_str(""), 0, 0, &value), RDZV_ERR_INVALID);
        assert_blames_rank_1("not bytes");
    }
    assert_ok(rdzv_group_barrier(world, 0));
    if (rank == 1)
        rdzv_group_resign(world, "ValueError: bad batch");
    else
        outlive_rank_1(world);
    rdzv_client_free(client);
}

START_TEST(a_rank_that_refuses_a_round_or_resigns_is_named_with_its_reason)
{
    ranks_run(refuse_and_resign_on_rank_1, 3, the_daemon.endpoint, NULL);
}
END_TEST

START_TEST(a_wait_is_tied_only_to_a_group_of_its_own_client)
{
    struct rdzv_client *owner = connected_client();
    struct rdzv_client *other = connected_client();
    struct rdzv_group *group = join(owner, "solo", 0, 1);
    struct rdzv_value value;

    assert_fails(rdzv_get_wait(other, rdzv_str("a"), group, 0, &value), RDZV_ERR_INVALID,
                 "\"solo\" belongs to another client");
    rdzv_client_free(owner);
    rdzv_client_free(other);
}
END_TEST

void add_group_tests(Suite *suite)
{
    add_daemon_case(suite, "groups",
                    TESTS(rounds_move_the_right_bytes, ranks_learn_their_place_on_their_node,
                          split_orders_by_key_and_outlives_its_parent,
                          a_barrier_of_8_names_ranks_2_and_5_to_all_and_the_group_lives_on,
                          ranks_that_disagree_all_get_an_error, a_duplicate_rank_fails_both_joins,
                          a_refused_join_leaves_the_forming_group_alone,
                          the_first_launcher_with_a_rank_decides,
                          a_rank_that_refuses_a_round_or_resigns_is_named_with_its_reason,
                          a_wait_is_tied_only_to_a_group_of_its_own_client));
}
