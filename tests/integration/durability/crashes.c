/* SPDX-License-Identifier: MIT */
/* Eight ranks work through a proxy that cuts their connections, while the daemon is killed. */
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "tests/integration/client/proxy.h"
#include "tests/integration/client/tally.h"
#include "tests/integration/durability/host.h"
#include "tests/lib/random.h"

enum {
    RANKS = 8,
    CUT_WITHIN_BYTES = 2000,
    LONGEST_LIFE_US = 20000,
    LONGEST_COMPACTION_US = 10000,
};

static bool rank_0_saw_stop(struct rdzv_client *client, struct rdzv_group *world)
{
    bool stop = false;

    if (rdzv_group_rank(world) == 0)
        assert_ok(rdzv_check(client, &(struct rdzv_bytes){"stop", 4}, 1, &stop));
    assert_ok(rdzv_group_broadcast(world, &stop, sizeof(stop), 0, 0));
    return stop;
}

static void work_until_stopped(int rank, int size)
{
    struct rdzv_client *client = connected_client();
    struct rdzv_group *world = join(client, NULL, rank, size);
    int step = 0;

    for (; !rank_0_saw_stop(client, world); step++)
        tally_step(client, world, step);
    assert_ok(rdzv_add(client, rdzv_str("steps"), step, NULL));
    tally_finish(client, world);
}

static int64_t counter(struct rdzv_client *client, const char *key)
{
    int64_t sum;

    assert_ok(rdzv_add(client, rdzv_str(key), 0, &sum));
    return sum;
}

static void nap_while_ranks_work(struct ranks *ranks)
{
    for (int rank = 0; rank < RANKS; rank++) {
        struct process *process = ranks->process[rank];

        ck_assert_msg(process_running(process), "rank %d ended:\n%.1500s", rank, process->err);
    }
    usleep(500);
}

/* Ensures that the next kill finds the ranks working, and not merely waiting to reconnect. */
static void await_a_whole_step(struct rdzv_client *client, struct ranks *ranks)
{
    for (int64_t before = counter(client, "sum"); counter(client, "sum") <= before + RANKS;)
        nap_while_ranks_work(ranks);
}

/* Returns whether the kill cut a compaction short. */
static bool kill_and_restart(struct ranks *ranks, uint64_t *random)
{
    const char *new_journal = formatted("%s.new", host.journal);
    bool aims = random_below(random, 2);

    while (aims && access(new_journal, F_OK) != 0)
        nap_while_ranks_work(ranks);
    usleep((useconds_t)random_below(random, aims ? LONGEST_COMPACTION_US : LONGEST_LIFE_US));
    ck_assert_msg(process_running(the_daemon.process), "it had died:\n%.1500s", daemon_log());
    daemon_kill(&the_daemon);

    bool was_compacting = access(new_journal, F_OK) == 0;
    adopt(launch(NULL));
    return was_compacting;
}

START_TEST(totals_are_exact_through_kills_and_cuts)
{
    static const char *const policies[] = {"always", "interval", "never"};
    uint64_t random = random_seed() + (uint64_t)_i;
    int64_t restarts = 0;
    int in_compaction = 0;

    boot(ARGS("--sync", policies[_i], "--compact-after=1K", "--resume-grace=1m"));

    struct proxy *proxy = proxy_start(host.listen, CUT_WITHIN_BYTES);
    struct ranks ranks = ranks_start(work_until_stopped, RANKS, proxy_endpoint(proxy), NULL);
    struct rdzv_client *client = connected_client();

    for (; restarts < restarts_wanted() || in_compaction == 0; restarts++) {
        /* One kill in four comes while the ranks are still reconnecting. */
        if (restarts % 4 != 3)
            await_a_whole_step(client, &ranks);
        in_compaction += kill_and_restart(&ranks, &random);
    }
    assert_ok(rdzv_set(client, rdzv_str("stop"), rdzv_str("")));
    ranks_finish(&ranks);

    unsigned cuts = proxy_stop(proxy);
    ck_assert_uint_gt(cuts, 0);
    assert_tally(client, RANKS, counter(client, "steps"));
    printf("sync %s: %lld restarts, %d of them in compaction; %u cuts; a total of %lld\n",
           policies[_i], (long long)restarts, in_compaction, cuts,
           (long long)counter(client, "sum"));
    rdzv_client_free(client);
}
END_TEST

START_TEST(totals_are_exact_through_upgrades)
{
    if (_i == 0)
        host.folder = NULL;
    boot(ARGS("--compact-after=1K"));

    struct ranks ranks = ranks_start(work_until_stopped, RANKS, host.listen, NULL);
    struct rdzv_client *client = connected_client();

    for (int i = 0; i < 6; i++) {
        await_a_whole_step(client, &ranks);
        ck_assert(upgrade());
        /* A journal that one program began and another continued must replay correctly. */
        if (host.folder && i % 3 == 2) {
            await_a_whole_step(client, &ranks);
            crash_and_restart();
        }
    }
    assert_ok(rdzv_set(client, rdzv_str("stop"), rdzv_str("")));
    ranks_finish(&ranks);
    assert_tally(client, RANKS, counter(client, "steps"));
    rdzv_client_free(client);
}
END_TEST

void add_crash_tests(Suite *suite)
{
    add_test(suite, totals_are_exact_through_kills_and_cuts, 3);
    add_test(suite, totals_are_exact_through_upgrades, 2);
}
