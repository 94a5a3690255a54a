/* SPDX-License-Identifier: MIT */
/* What `job show` says of hangs in tagged messages. */
#include <unistd.h>

#include "common/clock.h"
#include "tests/integration/coll/host.h"
#include "tests/lib/daemon.h"
#include "tests/lib/ranks.h"
#include "tests/lib/status.h"

static struct rdzv_comm *join_world(void)
{
    struct rdzv_client *client;
    struct rdzv_group *world;
    struct rdzv_comm *comm;

    assert_ok(rdzv_client_new(NULL, &client));
    assert_ok(rdzv_group_join(client, NULL, &world));
    assert_ok(rdzv_comm_new(world, NULL, &comm));
    return comm;
}

static void receive(struct rdzv_comm *comm, int from, int tag)
{
    struct rdzv_request *request;
    char byte;

    assert_ok(rdzv_irecv(comm, &byte, 1, from, tag, &request));
    rdzv_request_wait(&request, RDZV_FOREVER, NULL);
}

static void all_reduce(struct rdzv_comm *comm)
{
    float number = 1;

    rdzv_all_reduce(comm, &number, &number, 1, RDZV_FLOAT32, RDZV_SUM, NULL);
}

static void a_pipeline_waits_for_its_first_stage(int rank, int size)
{
    struct rdzv_comm *comm = join_world();

    (void)size;
    if (rank == 0)
        pause();
    receive(comm, rank - 1, 7);
}

static void each_receives_first(int rank, int size)
{
    receive(join_world(), (rank + 1) % size, 7);
}

static void one_receives_while_the_others_reduce(int rank, int size)
{
    struct rdzv_comm *comm = join_world();

    (void)size;
    if (rank == 2)
        receive(comm, 0, 7);
    else
        all_reduce(comm);
}

static const struct {
    rank_fn *function;
    const char *parts[3];
} hangs[] = {
    {a_pipeline_waits_for_its_first_stage,
     {"rank 1 in receive with tag 7 of \"world/comm\" for ", "; rank 0 (", "rank 2 waits too"}},
    {each_receives_first,
     {"a cycle of waits: rank 0 (", "waiting for rank 1; rank 1 (", "waiting for rank 0\n"}},
    {one_receives_while_the_others_reduce,
     {"a cycle of waits: rank 2 (", "; ranks 0-1 in all-reduce #1 of", "waiting for rank 2\n"}},
};

static bool has_parts(const char *text, const char *const parts[3])
{
    return strstr(text, parts[0]) && strstr(text, parts[1]) && strstr(text, parts[2]);
}

START_TEST(job_show_follows_tagged_messages)
{
    struct daemon rdzvd = daemon_start(NULL);
    struct ranks ranks = ranks_start(hangs[_i].function, 3, rdzvd.endpoint, NULL);
    uint64_t deadline_ms = rdzv_now_ms() + PROCESS_WAIT_MS;

    for (bool is_named = false; !is_named; usleep(50 * 1000)) {
        struct process *show =
            process_run(ARGS(STORE_CLI, "-e", rdzvd.endpoint, "job", "show", "default"), NULL);

        is_named = has_parts(show->out, hangs[_i].parts);
        ck_assert_msg(is_named || rdzv_now_ms() < deadline_ms, "%.1500s", show->out);
        process_free(show);
    }
    for (int rank = 0; rank < ranks.size; rank++)
        ranks_kill(&ranks, rank);
    daemon_stop(&rdzvd);
}
END_TEST

void add_hang_cases(Suite *suite)
{
    tcase_add_loop_test(suite_add_case(suite, "hangs"), job_show_follows_tagged_messages, 0,
                        ARRAY_SIZE(hangs));
}
