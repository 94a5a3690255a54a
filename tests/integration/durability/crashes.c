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

/* Returns whether the kill cut a compaction short. */
static bool kill_and_restart(struct ranks *ranks, uint64_t *random)
{
    const char *new_journal = formatted("%s.new", host.journal);
    bool aims = random_below(random, 2);

    while (aims && access(new_journal, F_OK) != 0)
        tally_nap(ranks);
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
    struct ranks ranks = ranks_start(tally_until_stopped, RANKS, proxy_endpoint(proxy), NULL);
    struct rdzv_client *client = connected_client();

    for (; restarts < restarts_wanted() || in_compaction == 0; restarts++) {
        /* One kill in four comes while the ranks are still reconnecting. */
        if (restarts % 4 != 3)
            tally_await_step(client, &ranks);
        in_compaction += kill_and_restart(&ranks, &random);
    }

    int64_t total = tally_stop(client, &ranks);
    unsigned cuts = proxy_stop(proxy);
    ck_assert_uint_gt(cuts, 0);
    printf("sync %s: %lld restarts, %d of them in compaction; %u cuts; a total of %lld\n",
           policies[_i], (long long)restarts, in_compaction, cuts, (long long)total);
    rdzv_client_free(client);
}
END_TEST

START_TEST(totals_are_exact_through_upgrades)
{
    if (_i == 0)
        host.folder = NULL;
    boot(ARGS("--compact-after=1K"));

    struct ranks ranks = ranks_start(tally_until_stopped, RANKS, host.listen, NULL);
    struct rdzv_client *client = connected_client();

    for (int i = 0; i < 6; i++) {
        tally_await_step(client, &ranks);
        ck_assert(upgrade());
        /* A journal that one program began and another continued must replay correctly. */
        if (host.folder && i % 3 == 2) {
            tally_await_step(client, &ranks);
            crash_and_restart();
        }
    }
    tally_stop(client, &ranks);
    rdzv_client_free(client);
}
END_TEST

void add_crash_tests(Suite *suite)
{
    add_test(suite, totals_are_exact_through_kills_and_cuts, 3);
    add_test(suite, totals_are_exact_through_upgrades, 2);
}
