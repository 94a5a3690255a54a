/* SPDX-License-Identifier: MIT */
/*
 * Launchers join, shrink, cancel and die at random, while the daemon restarts from its journal. No
 * two generations may have members present, the order must hold, and nothing may hang.
 */
#include "daemon/core/group.h"
#include "daemon/core/job.h"
#include "tests/lib/random.h"
#include "tests/sim/sim.h"

enum {
    NODES = 6,
    TICK_MS = 250,
    PEER_TIMEOUT_MS = 1000,
    LAST_CALL_MS = 1500,
    TIMEOUT_MS = 4000,
    RUNS = 100,
    STEPS_PER_RUN = 150,
    FIRST_NEWCOMER = NODES /* Seniorities below this are ranks in the last generation. */
};

enum activity {
    ABSENT,
    JOINING,
    RUNNING,
    SHRINKING
};

struct launcher {
    struct peer *peer;
    enum activity activity;
    bool must_return; /* Its group has failed, or has been shrunk. */
    bool is_new;      /* It got its place in the present round of replies. */
    uint64_t seniority;
};

struct churn {
    struct sim *sim;
    struct launcher launchers[NODES];
    uint32_t min, max;
    uint64_t random, arrivals;
    int generations;
};

static void take_reply(struct launcher *launcher, const struct answer *answer)
{
    struct peer *peer = launcher->peer;
    uint64_t old_group = peer->membership.group;

    if (answer->header.kind == RDZV_REPLY_GROUP_FAILED)
        launcher->must_return |= (uint64_t)answer->number == old_group;
    if (answer->header.kind != RDZV_REPLY_ANSWER || answer->header.id != peer->last_id ||
        launcher->activity == RUNNING)
        return;
    if (answer->status != RDZV_OK) {
        ck_assert_msg(launcher->activity == JOINING && (answer->status == RDZV_ERR_TIMEOUT ||
                                                        answer->status == RDZV_ERR_CANCELLED),
                      "%s", answer->text);
        launcher->activity = ABSENT;
        return;
    }
    ck_assert(rdzv_membership_decode(rdzv_mem(answer->text, answer->size), &peer->membership));
    launcher->is_new = launcher->activity == JOINING;
    launcher->must_return = launcher->activity == SHRINKING;
    launcher->activity = RUNNING;
    if (launcher->must_return)
        peer_send(peer, REQUEST(LEAVE, .group = old_group));
}

static void check_generation(struct churn *churn, const struct launcher *one)
{
    const struct rdzv_membership *place = &one->peer->membership;
    const struct group *group;

    ck_assert(place->size >= churn->min && place->size <= churn->max);
    TAILQ_FOREACH (group, &job_find(churn->sim->core, rdzv_str("job"))->groups, in_job)
        ck_assert(group->forming || group->present == 0 || group->generation == place->generation);
    for (struct launcher *other = churn->launchers; other < churn->launchers + NODES; other++) {
        if (other->is_new)
            ck_assert_int_eq(other->seniority < one->seniority,
                             other->peer->membership.rank < place->rank);
        else if (other->activity == JOINING)
            ck_assert(place->size == churn->max && other->seniority > one->seniority);
        else
            ck_assert_int_eq(other->activity, ABSENT);
    }
}

/* Lets what is due happen, and checks any generation that this seals. */
static void observe(struct churn *churn)
{
    struct answer answer;

    sim_advance(churn->sim, 0);
    for (struct launcher *each = churn->launchers; each < churn->launchers + NODES; each++) {
        while (peer_poll(each->peer, &answer))
            take_reply(each, &answer);
    }
    for (struct launcher *each = churn->launchers; each < churn->launchers + NODES; each++) {
        if (each->is_new)
            check_generation(churn, each);
    }
    for (struct launcher *each = churn->launchers; each < churn->launchers + NODES; each++) {
        if (each->is_new)
            each->seniority = each->peer->membership.rank;
        churn->generations += each->is_new && each->seniority == 0;
        each->is_new = false;
    }
}

static void join(struct churn *churn, struct launcher *launcher)
{
    struct peer *peer = launcher->peer;

    if (launcher->activity == ABSENT)
        launcher->seniority = FIRST_NEWCOMER + churn->arrivals++;
    peer_send(peer, REQUEST(JOIN_ELASTIC, .flags = RDZV_FLAG_SPARE, .timeout_ms = RDZV_NEVER,
                            .group = launcher->activity == RUNNING ? peer->membership.group : 0,
                            .elastic = {.name = rdzv_str("nodes"),
                                        .node = rdzv_mem(peer->id, 1),
                                        .min = churn->min,
                                        .max = churn->max,
                                        .last_call_ms = LAST_CALL_MS,
                                        .timeout_ms = TIMEOUT_MS}));
    launcher->activity = JOINING;
}

static void connect_and_confirm(struct peer *peer)
{
    assert_done(peer_connect(peer));
    peer_send(peer, REQUEST(HEARTBEAT));
}

/* A new process takes the dead one's place in the test, but does not join yet. */
static void die(struct launcher *launcher, bool silently)
{
    struct peer *peer = launcher->peer;

    peer_cut(peer, !silently);
    rdzv_store_u32(peer->id + 4, rdzv_load_u32(peer->id + 4) + 1);
    peer->instance = peer->ack = 0;
    connect_and_confirm(peer);
    launcher->activity = ABSENT;
}

static void tick(struct churn *churn)
{
    for (struct launcher *each = churn->launchers; each < churn->launchers + NODES; each++)
        peer_send(each->peer, REQUEST(HEARTBEAT));
    sim_advance(churn->sim, TICK_MS);
}

static void restart(struct churn *churn)
{
    sim_restart(churn->sim);
    for (struct launcher *each = churn->launchers; each < churn->launchers + NODES; each++)
        connect_and_confirm(each->peer);
}

static void act(struct churn *churn, struct launcher *launcher)
{
    struct peer *peer = launcher->peer;
    uint64_t dice = random_below(&churn->random, 10);

    if (launcher->activity == JOINING && dice == 0) {
        peer_send(peer, REQUEST(CANCEL, .number = (int64_t)peer->last_id));
    } else if (launcher->activity == RUNNING && launcher->must_return && dice < 3) {
        peer_send(peer, REQUEST(SHRINK, .timeout_ms = RDZV_NEVER, .group = peer->membership.group));
        launcher->activity = SHRINKING;
    } else if (launcher->activity == ABSENT ||
               (launcher->activity == RUNNING && (launcher->must_return || dice == 0))) {
        join(churn, launcher);
    }
}

static void step(struct churn *churn)
{
    struct launcher *launcher = &churn->launchers[random_below(&churn->random, NODES)];
    uint64_t dice = random_below(&churn->random, 100);

    if (dice < 55) {
        act(churn, launcher);
    } else if (dice < 63) {
        die(launcher, dice < 57);
    } else if (dice < 92) {
        tick(churn);
    } else if (dice < 96) {
        sim_compact(churn->sim);
    } else {
        restart(churn);
    }
    observe(churn);
}

/* Once nobody comes or dies any more, as many as possible must run, in one healthy group. */
static void check_no_hang(struct churn *churn)
{
    uint32_t alive = 0, running = 0;

    for (int ms = 0; ms < 3 * PEER_TIMEOUT_MS + LAST_CALL_MS + TIMEOUT_MS; ms += TICK_MS) {
        for (struct launcher *each = churn->launchers; each < churn->launchers + NODES; each++) {
            if (each->activity == RUNNING && each->must_return)
                join(churn, each);
            observe(churn);
        }
        tick(churn);
        observe(churn);
    }
    for (struct launcher *each = churn->launchers; each < churn->launchers + NODES; each++) {
        alive += each->activity != ABSENT;
        running += each->activity == RUNNING && !each->must_return;
    }
    ck_assert(alive == 0 || alive >= churn->min);
    ck_assert_uint_eq(running, MIN(alive, churn->max));
}

START_TEST(random_joins_and_deaths_never_give_two_generations_or_a_hang)
{
    struct churn churn = {.random = random_seed()};

    for (int run = 0; run < RUNS; run++) {
        churn.sim = sim_new();
        churn.min = 1 + (uint32_t)random_below(&churn.random, 3);
        churn.max = churn.min + (uint32_t)random_below(&churn.random, 3);
        for (struct launcher *each = churn.launchers; each < churn.launchers + NODES; each++) {
            *each = (struct launcher){.peer = peer_new(churn.sim, "job")};
            each->peer->peer_timeout_ms = PEER_TIMEOUT_MS;
            connect_and_confirm(each->peer);
        }
        for (int i = 0; i < STEPS_PER_RUN; i++)
            step(&churn);
        /* No later join must be needed to restart a timer. */
        sim_compact(churn.sim);
        restart(&churn);
        check_no_hang(&churn);
        sim_free(churn.sim);
    }
    ck_assert_int_gt(churn.generations, RUNS);
}
END_TEST

void add_elastic_churn_tests(Suite *suite)
{
    ADD_TESTS(suite, random_joins_and_deaths_never_give_two_generations_or_a_hang);
}
