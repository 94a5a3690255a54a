/* SPDX-License-Identifier: MIT */
/* PyTorch runs that follow each other on one port, or overlap there. */
#include <unistd.h>

#include "tests/integration/torch/fixture.h"

static void start_plain(void)
{
    start(NULL);
}

static const struct {
    bool is_counted;
    const char *first_key; /* The first key that each member uses. Here it sets that key. */
    const char *other_key;
} kinds[] = {
    {true, GLOO_0, SEED},
    {true, GLOO_0, "/default_pg/0//1//cpu//0/1"},
    {true, GLOO_0, "/default_pg/store_based_barrier_key:0:last_worker"},
    {true, "//worker/attempt_0/default_pg/0//cpu//0/0", "//worker/attempt_0/default_pg/seed"},
    {false, "/0//cpu//0/0", "/0//cpu//0/1"},
    {false, "/0//cpu//0/0", "/0//seed"},
    {false, "/mine/0//cpu//0/0", "/mine/store_based_barrier_key:0"},
    {false, "/AsyncCheckpointProcess//0//cpu//0/0", "/AsyncCheckpointProcess//0//cpu//0/1"},
    {true, "/none/torchelastic/role_info/0", "/none/torchelastic/assigned_ranks/1"},
    {false, "/torch.rendezvous.a.1", "/torch.rendezvous.a.1.0/MASTER_PORT"},
    {false, "/torch.rendezvous.a/b", "/torch.rendezvous.a/b.12/torchelastic/role_info/1"},
    {true, "/rpc_prefix_0/names/0", "/rpc_prefix_0/names/1"},
};

START_TEST(a_second_run_finds_none_of_the_first_ones_keys)
{
    for (uint32_t pid = 100; pid < 103; pid++) {
        int fd = kinds[_i].is_counted ? open_rank(pid) : open_store(pid);

        SET(fd, kinds[_i].first_key, "mine");
        EXPECT_ABSENT(fd, kinds[_i].other_key);
        SET(fd, kinds[_i].other_key, "mine");
        EXPECT_VALUE(fd, kinds[_i].first_key, "mine");
        leave(fd);
    }
}
END_TEST

static const char *const nccl_keys[] = {
    NCCL_ID,
    "/0//cuda//0",
    "/0//cuda//UniqueNCCLID:1",
    "/mine/0//3//cuda//0",
    "/0//cuda//0:1",
    "/0//cuda//remote_error:0",
    "/exception_dump",
};

/* Only NCCL's root writes, so the first rank of a new run may be one that only reads. */
START_TEST(a_restarted_nccl_rank_does_not_read_what_a_straggler_wrote)
{
    bool is_counted = _i == 0;
    const char *key = nccl_keys[_i];
    int straggler = is_counted ? open_rank(100) : open_store(100);
    int reader = is_counted ? open_rank(101) : open_store(101);

    SET(straggler, key, "old");
    EXPECT_VALUE(reader, key, "old");
    leave(reader);

    reader = is_counted ? open_rank(201) : open_store(201);
    EXPECT_ABSENT(reader, key);
    SAY(straggler, "bss", TORCH_SET, key, "late");
    settle();
    EXPECT_ABSENT(reader, key);

    int root = is_counted ? open_rank(200) : open_store(200);
    SET(root, key, "new");
    EXPECT_VALUE(reader, key, "new");
}
END_TEST

START_TEST(the_count_of_workers_starts_again_once_all_have_left)
{
    for (int run = 0; run < 2; run++) {
        for (int rank = 0; rank < 2; rank++) {
            ranks[rank] = open_store(100 + rank);
            SAY(ranks[rank], "bsn", TORCH_ADD, "init/", 1);
            EXPECT(ranks[rank], "n", rank + 1);
        }
        leave(ranks[0]);
        leave(ranks[1]);
    }
}
END_TEST

START_TEST(users_keys_stay)
{
    static const char *const keys[] = {"/seed",          "/mine/seed", "/s3://bucket/0",
                                       "/epoch/0//loss", "/10//x",     "/torchelastic",
                                       "/default_pg"};

    CLI(0, "set", "config", "kept");
    form_group();
    for (size_t i = 0; i < ARRAY_SIZE(keys); i++)
        SET(ranks[0], keys[i], "kept");
    SAY(ranks[0], "bssbss", TORCH_QUEUE_PUSH, "/work", "kept", TORCH_QUEUE_PUSH, SEED, "old");
    leave(ranks[0]);
    leave(ranks[1]);

    int next = open_rank(200);
    EXPECT_ABSENT(next, SEED);
    for (size_t i = 0; i < ARRAY_SIZE(keys); i++)
        EXPECT_VALUE(next, keys[i], "kept");
    EXPECT_VALUE(next, "/config", "kept");
    ck_assert_str_eq(CLI(0, "pop", "work")->out, "kept");
}
END_TEST

START_TEST(a_restart_keeps_the_agents_keys_and_drops_a_straggler)
{
    int agent = open_rank(50);

    SET(agent, "/none/torchelastic/assigned_ranks/0", "kept");
    form_group();
    leave(ranks[0]);

    int next = open_rank(200);
    SET(next, GLOO_0, "new");
    EXPECT_ABSENT(next, GLOO_1);
    EXPECT_VALUE(agent, "/none/torchelastic/assigned_ranks/0", "kept");

    SET(ranks[1], "/own", "still served");
    SAY(ranks[1], "bss", TORCH_SET, SEED, "late");
    EXPECT_CLOSE(ranks[1]);
    await_message("its run has ended and another has begun");

    /* The straggler's leaving does not end the new run. */
    int last = open_rank(201);
    SET(last, GLOO_1, "new");
    EXPECT_VALUE(last, GLOO_0, "new");
    EXPECT_ABSENT(last, SEED);
}
END_TEST

START_TEST(ranks_carry_on_after_one_has_left_early)
{
    int idle = open_rank(102); /* NCCL uses no key before its first collective. */

    form_group();
    leave(ranks[0]);
    EXPECT_VALUE(ranks[1], SEED, "old");

    int clone = open_store(101);
    SET(clone, "/default_pg/0//1//cpu//0/0", "split");
    leave(clone);
    EXPECT_VALUE(ranks[1], "/default_pg/0//1//cpu//0/0", "split");
    leave(ranks[1]);
    EXPECT_VALUE(idle, SEED, "old");
}
END_TEST

START_TEST(onlookers_neither_end_a_run_nor_begin_one)
{
    int first = open_rank(100);

    SET(first, GLOO_0, "address");
    for (int i = 0; i < 2; i++) {
        int onlooker = open_store(300 + i);

        EXPECT_VALUE(onlooker, GLOO_0, "address");
        SET(onlooker, SEED, "given");
        leave(onlooker);
    }

    int late = open_rank(101);
    SET(late, GLOO_1, "address");
    EXPECT_VALUE(late, GLOO_0, "address");
    leave(first);
    EXPECT_VALUE(open_store(302), SEED, "given");
    EXPECT_VALUE(late, SEED, "given");
}
END_TEST

START_TEST(runs_under_different_prefixes_do_not_disturb_each_other)
{
    int forming = open_store(100);

    SET(forming, "/a/0//cpu//0/0", "address");
    EXPECT_ABSENT(forming, "/exception_dump");
    for (uint32_t pid = 200; pid < 202; pid++) {
        int other = open_store(pid);

        SET(other, "/b/0//cpu//0/0", "other");
        EXPECT_ABSENT(other, "/exception_dump");
        leave(other);
    }

    int late = open_store(101);
    SET(late, "/a/0//cpu//0/1", "address");
    EXPECT_VALUE(late, "/a/0//cpu//0/0", "address");
    EXPECT_VALUE(forming, "/a/0//cpu//0/1", "address");
    EXPECT_ABSENT(forming, "/exception_dump");
}
END_TEST

START_TEST(a_process_may_take_a_new_prefix_for_every_attempt)
{
    form_group();
    for (int attempt = 0; attempt < 200; attempt++) {
        for (int rank = 0; rank < 2; rank++)
            SET(ranks[rank], formatted("/try%d/0//cpu//0/%d", attempt, rank), "address");
        EXPECT_VALUE(ranks[1], formatted("/try%d/0//cpu//0/0", attempt), "address");
    }
    EXPECT_VALUE(ranks[1], SEED, "old");
}
END_TEST

/* A model that still refers to the destroyed group keeps its connection open. */
START_TEST(ranks_that_init_again_with_their_store_open_begin_a_new_run)
{
    bool reconnects = _i;

    form_group();
    for (int rank = 0; rank < 2 && reconnects; rank++)
        ranks[rank] = open_rank(100 + rank);
    SET(ranks[0], GLOO_0, "new");
    EXPECT_ABSENT(ranks[0], GLOO_1);
    SET(ranks[1], GLOO_1, "new");
    EXPECT_VALUE(ranks[1], GLOO_0, "new");
    EXPECT_ABSENT(ranks[1], SEED);
}
END_TEST

START_TEST(containers_whose_ranks_have_the_same_pid_form_one_group)
{
    for (int rank = 0; rank < 2; rank++) {
        ranks[rank] = open_rank(1);
        SET(ranks[rank], rank ? GLOO_1 : GLOO_0, "old");
    }
    EXPECT_VALUE(ranks[1], GLOO_0, "old");
    leave(ranks[0]);
    EXPECT_ABSENT(open_rank(1), GLOO_1);
}
END_TEST

START_TEST(nccl_may_rewrite_its_own_keys)
{
    static const char *const keys[] = {"/default_pg/0//cuda//UniqueNCCLID:0",
                                       "/default_pg/0//cuda//NCCL_0_trace_start"};

    form_group();
    for (int i = 0; i < 4; i++)
        SET(ranks[0], keys[i % 2], "again");
    for (int rank = 0; rank < 2; rank++)
        SET(ranks[rank], "/default_pg/0//cuda//remote_error:0", "error");
    EXPECT_VALUE(ranks[1], SEED, "old");
}
END_TEST

static const char *const addresses[] = {GLOO_0, NCCL_ID, "/default_pg/0//cuda//UniqueNCCLID:1"};

START_TEST(a_second_writer_of_a_live_ranks_address_fails_both_runs)
{
    int writers[2] = {open_rank(100), open_rank(200)};
    int waiter = open_rank(101);
    int idle = open_rank(201);

    SET(writers[0], addresses[_i], "first");
    SAY(waiter, "bns", TORCH_WAIT, 1, SEED);
    EXPECT_NOTHING(waiter);
    SAY(writers[1], "bss", TORCH_SET, addresses[_i], "second");
    EXPECT_CLOSE(writers[1]);
    EXPECT_CLOSE(writers[0]);
    EXPECT_CLOSE(waiter);
    assert_contains(await_message("two runs share the PyTorch port of job job"),
                    "(pid 100) and again by pid 200");
    EXPECT_ABSENT(idle, addresses[_i]);
}
END_TEST

START_TEST(agents_may_be_replaced_until_their_exit_barrier)
{
    static const char state[] = "/torch.rendezvous.train";
    int survivor = open_store(50);
    int lost = open_store(51);
    int neighbour = open_store(70);

    SET(neighbour, "/torch.rendezvous.train.2", "running");
    SET(survivor, state, "running");
    EXPECT_VALUE(lost, state, "running");
    leave(lost);

    int spare = open_store(52);
    EXPECT_VALUE(spare, state, "running");
    SET(spare, "/torch.rendezvous.train.1/torchelastic/agent/terminal_state/last_member", "");
    SET(spare, state, "closed");
    EXPECT_VALUE(survivor, state, "closed");
    EXPECT_ABSENT(open_store(60), state);
    EXPECT_VALUE(neighbour, "/torch.rendezvous.train.2", "running");
}
END_TEST

/* Deleting all the old keys takes several turns of the loop, and requests wait meanwhile. */
START_TEST(many_old_keys_go_before_the_next_run_is_served)
{
    form_group();
    set_many(ranks[0]);
    leave(ranks[0]);
    for (int rank = 0; rank < 2; rank++)
        ranks[rank] = open_rank(200 + rank);

    daemon_hold(&rdzvd);
    SAY(ranks[0], "bss", TORCH_SET, GLOO_0, "new");
    close(ranks[0]);
    SAY(ranks[1], "bss", TORCH_SET, GLOO_1, "new");
    daemon_let_go(&rdzvd);
    SAY(ranks[1], "bns", TORCH_WAIT, 1, GLOO_0);
    EXPECT(ranks[1], "b", 0);
    EXPECT_VALUE(ranks[1], GLOO_0, "new");
    SAY(ranks[1], "b", TORCH_NUM_KEYS);
    EXPECT(ranks[1], "n", MANY_KEYS / 2 + 3); /* The count includes two addresses and "init/". */
}
END_TEST

START_TEST(an_aborted_job_keeps_its_keys)
{
    form_group();
    CLI(0, "job", "abort", "job");
    SET(open_rank(200), GLOO_0, "new");
    ck_assert_str_eq(CLI(0, "get", "default_pg/seed")->out, "old");
}
END_TEST

void add_run_tests(TCase *tcase)
{
    tcase_add_checked_fixture(tcase, start_plain, stop);
    tcase_add_loop_test(tcase, a_second_run_finds_none_of_the_first_ones_keys, 0,
                        ARRAY_SIZE(kinds));
    tcase_add_loop_test(tcase, a_restarted_nccl_rank_does_not_read_what_a_straggler_wrote, 0,
                        ARRAY_SIZE(nccl_keys));
    tcase_add_test(tcase, the_count_of_workers_starts_again_once_all_have_left);
    tcase_add_test(tcase, users_keys_stay);
    tcase_add_test(tcase, a_restart_keeps_the_agents_keys_and_drops_a_straggler);
    tcase_add_test(tcase, ranks_carry_on_after_one_has_left_early);
    tcase_add_test(tcase, onlookers_neither_end_a_run_nor_begin_one);
    tcase_add_test(tcase, runs_under_different_prefixes_do_not_disturb_each_other);
    tcase_add_test(tcase, a_process_may_take_a_new_prefix_for_every_attempt);
    tcase_add_loop_test(tcase, ranks_that_init_again_with_their_store_open_begin_a_new_run, 0, 2);
    tcase_add_test(tcase, containers_whose_ranks_have_the_same_pid_form_one_group);
    tcase_add_test(tcase, nccl_may_rewrite_its_own_keys);
    tcase_add_loop_test(tcase, a_second_writer_of_a_live_ranks_address_fails_both_runs, 0,
                        ARRAY_SIZE(addresses));
    tcase_add_test(tcase, agents_may_be_replaced_until_their_exit_barrier);
    tcase_add_test(tcase, many_old_keys_go_before_the_next_run_is_served);
    tcase_add_test(tcase, an_aborted_job_keeps_its_keys);
}
