/* SPDX-License-Identifier: MIT */
/*
 * Differential testing of recovery. Two daemons get the same random requests, of every kind. One is
 * often restarted from its journal and its snapshots, and the other only loses its connections.
 * Their replies must be equal.
 */
#include <stdlib.h>

#include "daemon/journal/restore.h"
#include "tests/lib/random.h"
#include "tests/sim/sim.h"

enum {
    RANKS = 5,
    ADMIN = RANKS,
    HANDLES = 4,
    TICK_MS = 1000
};

struct differential {
    struct sim *steady, *restarted;
    uint64_t handles[RANKS][HANDLES]; /* The groups that each peer was last given. */
    uint64_t random;
    uint64_t waits;
    int memberships, losses;
};

static int pick(struct differential *test, int bound)
{
    return (int)random_below(&test->random, (uint64_t)bound);
}

static void compare(struct differential *test, int peer, const struct answer *steady,
                    const struct answer *restarted)
{
    struct rdzv_membership membership;

    ck_assert_msg(steady->status == restarted->status, "\"%s\" and \"%s\" differ", steady->text,
                  restarted->text);
    ck_assert_uint_eq(steady->header.id, restarted->header.id);
    ck_assert_int_eq(steady->number, restarted->number);
    if (peer == ADMIN) /* Reports differ in the uptime and the times of last contact. */
        return;
    ck_assert_str_eq(steady->text, restarted->text);
    ck_assert_uint_eq(steady->size, restarted->size);
    ck_assert_mem_eq(steady->text, restarted->text, MIN(steady->size, sizeof(steady->text)));

    test->losses += steady->status == RDZV_ERR_PEER_LOST;
    if (steady->status == RDZV_OK && steady->size == RDZV_MEMBERSHIP_SIZE &&
        rdzv_membership_decode(rdzv_mem(steady->text, steady->size), &membership)) {
        memmove(&test->handles[peer][1], test->handles[peer], (HANDLES - 1) * sizeof(uint64_t));
        test->handles[peer][0] = membership.group;
        test->memberships++;
    }
}

static void read_replies(struct differential *test, int peer)
{
    struct answer steady;
    struct answer restarted;

    while (peer_poll(test->steady->peers[peer], &steady)) {
        ck_assert_msg(peer_poll(test->restarted->peers[peer], &restarted), "\"%s\" did not come",
                      steady.text);
        compare(test, peer, &steady, &restarted);
    }
    ck_assert_msg(!peer_poll(test->restarted->peers[peer], &restarted), "\"%s\" came too",
                  restarted.text);
}

static void become_a_new_client(struct peer *peer)
{
    rdzv_store_u32(peer->id + 4, rdzv_load_u32(peer->id + 4) + 1);
    peer->instance = peer->ack = 0;
}

static void connect_both(struct differential *test, int peer)
{
    enum rdzv_status status = peer_connect(test->steady->peers[peer]).status;

    ck_assert_int_eq(peer_connect(test->restarted->peers[peer]).status, status);
    if (status == RDZV_OK)
        return;
    ck_assert_int_eq(status, RDZV_ERR_EXPIRED);
    become_a_new_client(test->steady->peers[peer]);
    become_a_new_client(test->restarted->peers[peer]);
}

static struct rdzv_wire_request pick_request(struct differential *test, int peer)
{
    static const uint16_t ops[] = {
        RDZV_OP_JOIN,    RDZV_OP_JOIN,        RDZV_OP_JOIN,      RDZV_OP_BARRIER,
        RDZV_OP_BARRIER, RDZV_OP_ALL_GATHERV, RDZV_OP_SPLIT,     RDZV_OP_SPLIT,
        RDZV_OP_SHRINK,  RDZV_OP_LEAVE,       RDZV_OP_BROADCAST, RDZV_OP_GET_WAIT,
        RDZV_OP_WAIT,    RDZV_OP_APPEND,      RDZV_OP_DELETE,    RDZV_OP_POP_WAIT,
        RDZV_OP_PUSH,    RDZV_OP_CANCEL,      RDZV_OP_GATHERV,   RDZV_OP_BROADCASTV,
        RDZV_OP_REFUSE,  RDZV_OP_RESIGN,      RDZV_OP_OLD_RANKS,
    };
    static const char *const names[] = {"a", "b", "c"};
    struct rdzv_wire_request request = {
        .op = pick(test, 150) ? ops[pick(test, ARRAY_SIZE(ops))]
              : pick(test, 2) ? RDZV_OP_BYE
                              : RDZV_OP_GROUP_ABORT,
        /* No two timers are due at once, since the order of equal deadlines is unspecified. */
        .timeout_ms = (uint64_t)pick(test, 30) * TICK_MS + 100 + test->waits++ % 800,
        .group = test->handles[peer][pick(test, 4) ? 0 : pick(test, HANDLES)],
        .number = pick(test, 3) - 1,
        .key = rdzv_str(names[pick(test, 3)]),
        .value = rdzv_str(pick(test, 2) ? "x" : ""),
        .second_number = pick(test, 2),
        .items = LIST("a", "b"),
    };

    if (request.op == RDZV_OP_CANCEL)
        request.number += (int64_t)test->steady->peers[peer]->last_id - 1;
    if (request.op == RDZV_OP_JOIN) {
        int size = 1 + pick(test, 3);

        request.join = (struct rdzv_join){
            .name = rdzv_str(names[size - 1]),
            .node = rdzv_str(names[peer % 2]),
            .rank = size == 2 ? RDZV_ANY_RANK : pick(test, size),
            .size = (uint32_t)size,
            .resume_grace_ms = TICK_MS + 50 + (uint64_t)peer,
        };
    }
    return request;
}

static struct rdzv_wire_request pick_admin_request(struct differential *test)
{
    static const uint16_t rare_ops[] = {RDZV_OP_JOB_ABORT, RDZV_OP_JOB_RESET, RDZV_OP_JOB_RESET,
                                        RDZV_OP_JOB_DESTROY};

    return (struct rdzv_wire_request){
        .op = pick(test, 40) ? RDZV_OP_JOB_SHOW : rare_ops[pick(test, ARRAY_SIZE(rare_ops))],
        .key = rdzv_str("job"),
    };
}

static void send_both(struct differential *test, int peer)
{
    struct rdzv_wire_request request =
        peer == ADMIN ? pick_admin_request(test) : pick_request(test, peer);

    request.flags = request.op == RDZV_OP_JOB_RESET ? RDZV_FLAG_FORCE : 0;
    peer_send(test->steady->peers[peer], &request);
    peer_send(test->restarted->peers[peer], &request);
}

static void restart_one(struct differential *test)
{
    sim_restart(test->restarted);
    sim_cut_all(test->steady);
    restore_await_clients(test->steady->core);
}

static void step(struct differential *test)
{
    int peer = pick(test, RANKS + 1);
    int dice = pick(test, 100);
    const struct peer *steady = test->steady->peers[peer];

    if (!steady->connected || steady->channel.state == CHANNEL_CLOSING) {
        if (dice < 50)
            connect_both(test, peer);
    } else if (dice < 50) {
        send_both(test, peer);
    } else if (dice < 89) {
        read_replies(test, peer);
    } else if (dice < 91) {
        peer_cut(test->steady->peers[peer], true);
        peer_cut(test->restarted->peers[peer], true);
    } else if (dice < 96) {
        sim_advance(test->steady, TICK_MS);
        sim_advance(test->restarted, TICK_MS);
    } else if (dice < 98) {
        sim_compact(test->restarted);
    } else {
        restart_one(test);
    }
}

START_TEST(a_restarted_daemon_answers_like_one_that_ran_on)
{
    struct differential test = {
        .steady = sim_new(), .restarted = sim_new(), .random = random_seed()};

    for (int peer = 0; peer <= RANKS; peer++) {
        uint64_t peer_timeout_ms = 4 * TICK_MS + 1 + (uint64_t)peer;

        peer_new(test.steady, peer == ADMIN ? "" : "job")->peer_timeout_ms = peer_timeout_ms;
        peer_new(test.restarted, peer == ADMIN ? "" : "job")->peer_timeout_ms = peer_timeout_ms;
    }
    for (int i = 0; i < 20000; i++)
        step(&test);
    ck_assert_int_gt(test.memberships, 100);
    ck_assert_int_gt(test.losses, 10);
    sim_free(test.steady);
    sim_free(test.restarted);
}
END_TEST

void add_restart_tests(Suite *suite)
{
    ADD_TESTS(suite, a_restarted_daemon_answers_like_one_that_ran_on);
}
