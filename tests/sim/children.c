/* SPDX-License-Identifier: MIT */
/* Child jobs: their names, whom they open to, their quotas, their lifetimes and their reports. */
#include <stdio.h>

#include "daemon/core/job.h"
#include "daemon/report/job_report.h"
#include "tests/sim/sim.h"

enum {
    ALICE = 1000,
    BOB = 1001
};

#define CREATE(peer, name, ...) \
    peer_call(peer, REQUEST(JOB_CREATE, .key = rdzv_str(name), .items = LIST(__VA_ARGS__)))
#define ON_JOB(peer, op, name) peer_call(peer, REQUEST(op, .key = rdzv_str(name)))
#define assert_denied(answer) assert_answer(answer, RDZV_ERR_DENIED, "denied")

static struct job *find(struct sim *sim, const char *name)
{
    return job_find(sim->core, rdzv_str(name));
}

/* A peer that has the token of @p token_job, and will ask to enter @p job. */
static struct peer *holder_new(struct sim *sim, const char *token_job, const char *job)
{
    struct peer *peer = peer_new(sim, job);

    peer->identity = (struct identity){ROLE_JOB, find(sim, token_job)->instance};
    return peer;
}

static struct peer *holder_in(struct sim *sim, const char *token_job, const char *job)
{
    struct peer *peer = holder_new(sim, token_job, job);

    assert_done(peer_connect(peer));
    return peer;
}

static struct peer *user_in(struct sim *sim, uint32_t user)
{
    struct peer *peer = peer_new(sim, "");

    peer->identity = (struct identity){ROLE_USER, user};
    assert_done(peer_connect(peer));
    return peer;
}

/* An admin creates the job "train" with @p option. Returns an admin client with the job's token. */
static struct peer *start(struct sim *sim, const char *option)
{
    assert_done(CREATE(peer_in(sim, ""), "train", option));
    return holder_in(sim, "train", "");
}

static void assert_next_child(struct peer *peer, const char *name)
{
    char variable[64];

    snprintf(variable, sizeof(variable), "\"RDZV_JOB\":\"%s\"", name);
    assert_answer(CREATE(peer, "train", "child=yes"), RDZV_OK, variable);
}

/* Once from the journal's commands, and once from a snapshot. */
static void restart_twice(struct sim *sim, struct peer *peer)
{
    sim_restart(sim);
    sim_compact(sim);
    sim_restart(sim);
    assert_done(peer_connect(peer));
}

START_TEST(a_childs_number_is_never_used_again_nor_taken_from_another_job)
{
    struct sim *sim = sim_new();
    struct peer *holder = start(sim, "owner=1000");

    assert_done(ON_JOB(user_in(sim, BOB), JOB_CREATE, "train.2"));
    assert_next_child(holder, "train.1");
    assert_next_child(holder, "train.3");
    assert_answer(ON_JOB(holder, JOB_CREATE, "train.7"), RDZV_OK, "\"created\":true");
    assert_answer(ON_JOB(holder, JOB_CREATE, "train.7"), RDZV_OK, "\"created\":false");
    assert_done(ON_JOB(holder, JOB_DESTROY, "train.7"));
    assert_answer(ON_JOB(holder, JOB_DESTROY, "train.7"), RDZV_ERR_NOT_FOUND, "no job");
    restart_twice(sim, holder);
    ck_assert_ptr_eq(find(sim, "train.3")->parent, find(sim, "train"));
    ck_assert_uint_eq(find(sim, "train.3")->options.owner, ALICE);
    assert_done(ON_JOB(holder, JOB_RESET, "train"));
    assert_next_child(holder, "train.8");
    sim_free(sim);
}
END_TEST

START_TEST(a_token_creates_nothing_but_children)
{
    static const char *const names[] = {"train",    "other",     "train.",          "train.x",
                                        "train.01", "train.1.1", "train.1234567890"};
    struct sim *sim = sim_new();
    struct peer *holder = start(sim, NULL);
    char longest[RDZV_NAME_MAX] = "";

    assert_next_child(holder, "train.1");
    for (size_t i = 0; i < ARRAY_SIZE(names); i++)
        assert_denied(CREATE(holder, names[i], "torch=yes"));
    assert_denied(CREATE(holder, "train.1", "child=yes"));
    assert_denied(CREATE(holder, DEFAULT_JOB, "child=yes"));
    assert_denied(ON_JOB(holder, JOB_DESTROY, "train"));
    assert_answer(CREATE(holder, "train", "child=yes", "owner=0"), RDZV_ERR_CONFLICT, "owner");

    struct peer *admin = peer_in(sim, "");
    assert_answer(CREATE(admin, "absent", "child=yes"), RDZV_ERR_NOT_FOUND, "absent");
    assert_done(ON_JOB(admin, JOB_CREATE, memset(longest, 'x', sizeof(longest) - 1)));
    assert_answer(CREATE(admin, longest, "child=yes"), RDZV_ERR_INVALID, "a shorter one");
    ck_assert_uint_eq(sim->core->jobs.count, 4);
    sim_free(sim);
}
END_TEST

static void assert_shut_out(struct sim *sim, const char *token_job, const char *name)
{
    static const uint16_t ops[] = {RDZV_OP_JOB_CREATE, RDZV_OP_JOB_ENV,   RDZV_OP_JOB_SHOW,
                                   RDZV_OP_JOB_ABORT,  RDZV_OP_JOB_RESET, RDZV_OP_JOB_DESTROY};
    struct peer *holder = holder_in(sim, token_job, "");

    for (size_t i = 0; i < ARRAY_SIZE(ops); i++)
        assert_denied(
            peer_call(holder, &(struct rdzv_wire_request){.op = ops[i], .key = rdzv_str(name)}));
    assert_denied(peer_connect(holder_new(sim, token_job, name)));
}

START_TEST(a_name_alone_makes_no_child_and_a_childs_token_opens_only_the_child)
{
    struct sim *sim = sim_new();
    struct peer *holder = start(sim, "owner=1000");
    struct peer *alice = user_in(sim, ALICE);

    assert_done(ON_JOB(alice, JOB_CREATE, "train.1"));
    assert_next_child(alice, "train.2");
    assert_next_child(holder, "train.3");
    assert_denied(CREATE(user_in(sim, BOB), "train", "child=yes"));
    restart_twice(sim, alice);

    assert_shut_out(sim, "train", "train.1");
    assert_shut_out(sim, "train.1", "train");
    assert_shut_out(sim, "train.2", "train");
    assert_shut_out(sim, "train.2", "train.3");
    assert_denied(ON_JOB(holder_in(sim, "train.2", ""), JOB_DESTROY, "train.2"));
    holder_in(sim, "train.2", "train.2");
    holder_in(sim, "train", "train.2");
    assert_answer(ON_JOB(alice, JOB_CREATE, "train.2"), RDZV_ERR_CONFLICT, "is a child of train");

    assert_done(ON_JOB(alice, JOB_DESTROY, "train"));
    ck_assert(find(sim, "train.1") && !find(sim, "train.2") && !find(sim, "train.3"));
    sim_free(sim);
}
END_TEST

START_TEST(the_owner_of_a_schedulers_job_manages_its_children_and_no_more)
{
    struct sim *sim = sim_new();
    struct peer *alice = user_in(sim, ALICE);

    assert_done(CREATE(peer_in(sim, ""), "slurm-5", "owner=1000"));
    assert_answer(CREATE(alice, "slurm-5", "child=yes"), RDZV_OK, "slurm-5.1");
    assert_done(ON_JOB(alice, JOB_CREATE, "slurm-5.2"));
    assert_done(ON_JOB(alice, JOB_DESTROY, "slurm-5.1"));
    assert_done(ON_JOB(holder_in(sim, "slurm-5", ""), JOB_DESTROY, "slurm-5.2"));
    assert_denied(ON_JOB(alice, JOB_DESTROY, "slurm-5"));
    assert_denied(ON_JOB(alice, JOB_CREATE, "slurm-6.1"));
    assert_denied(ON_JOB(user_in(sim, BOB), JOB_CREATE, "slurm-5.3"));
    sim_free(sim);
}
END_TEST

START_TEST(a_family_shares_one_jobs_memory_and_clients)
{
    static const char value[100 * 1024];
    const struct rdzv_wire_request *set =
        REQUEST(SET, .key = rdzv_str("k"), .value = {value, sizeof(value)});
    struct sim *sim = sim_new();
    struct peer *holder = start(sim, NULL);

    sim_set(sim, "max-job-memory", "200K");
    sim_set(sim, "max-job-clients", "2");
    assert_next_child(holder, "train.1");
    assert_next_child(holder, "train.2");
    assert_done(peer_call(holder_in(sim, "train", "train.1"), set));
    assert_answer(peer_call(holder_in(sim, "train", "train.2"), set), RDZV_ERR_LIMIT,
                  "max-job-memory");
    holder_in(sim, "train.1", "");
    restart_twice(sim, holder);

    assert_answer(peer_connect(holder_new(sim, "train", "train")), RDZV_ERR_LIMIT, "job-clients");
    assert_answer(peer_connect(holder_new(sim, "train", "train.2")), RDZV_ERR_LIMIT, "job-clients");
    assert_answer(peer_connect(holder_new(sim, "train.2", "")), RDZV_ERR_LIMIT, "job-clients");
    assert_done(ON_JOB(holder, JOB_DESTROY, "train.1"));
    sim_advance(sim, 1);
    assert_done(peer_call(holder_in(sim, "train", "train"), set));
    sim_free(sim);
}
END_TEST

START_TEST(children_are_bounded_and_count_against_the_owner)
{
    struct sim *sim = sim_new();
    struct peer *holder = start(sim, "owner=1000");

    sim_set(sim, "max-owner-ports", "1");
    sim_set(sim, "max-owner-jobs", "3");
    assert_done(CREATE(holder, "train", "child=yes", "torch=yes"));
    assert_answer(CREATE(holder, "train", "child=yes", "torch=yes"), RDZV_ERR_LIMIT, "owner-ports");
    assert_next_child(holder, "train.2");
    assert_answer(CREATE(holder, "train.2", "torch=yes"), RDZV_ERR_LIMIT, "max-owner-ports");
    assert_answer(CREATE(holder, "train", "child=yes"), RDZV_ERR_LIMIT, "max-owner-jobs");
    sim_set(sim, "max-job-children", "2");
    assert_answer(CREATE(peer_in(sim, ""), "train", "child=yes"), RDZV_ERR_LIMIT, "job-children");
    sim_set(sim, "max-job-children", "0");
    restart_twice(sim, holder);
    ck_assert_uint_eq(find(sim, "train")->child_count, 2);
    sim_free(sim);
}
END_TEST

START_TEST(a_child_takes_its_parents_durations_and_keeps_it_from_expiring)
{
    struct sim *sim = sim_new();
    struct peer *admin = peer_in(sim, "");

    assert_done(CREATE(admin, "train", "ttl=10s", "peer-timeout=5s", "resume-grace=1s"));
    assert_next_child(admin, "train.1");
    assert_done(CREATE(admin, "train", "child=yes", "ttl=30s", "resume-grace=2s"));
    restart_twice(sim, admin);
    ck_assert_uint_eq(job_resume_grace_ms(find(sim, "train.1")), 1000);
    ck_assert_uint_eq(job_resume_grace_ms(find(sim, "train.2")), 2000);
    ck_assert_uint_eq(job_peer_timeout_ms(find(sim, "train.2")), 5000);

    sim_advance(sim, 29999);
    ck_assert(find(sim, "train") && !find(sim, "train.1") && find(sim, "train.2"));
    sim_advance(sim, 10000);
    ck_assert(find(sim, "train") && !find(sim, "train.2"));
    sim_advance(sim, 1);
    ck_assert_ptr_null(find(sim, "train"));
    sim_free(sim);
}
END_TEST

static struct peer *wait_in(struct sim *sim, const char *job)
{
    struct peer *peer = holder_in(sim, "train", job);

    peer_join(peer, (struct rdzv_join){.rank = 1, .size = 2});
    return peer;
}

START_TEST(an_abort_reaches_the_children_in_turns_and_a_reset_ends_them)
{
    struct sim *sim = sim_new();
    struct peer *holder = start(sim, NULL);

    assert_next_child(holder, "train.1");
    assert_next_child(holder, "train.2");

    struct peer *ranks[] = {wait_in(sim, "train.1"), wait_in(sim, "train.2")};
    assert_done(ON_JOB(holder, JOB_ABORT, "train"));
    sim_advance(sim, 1);
    ck_assert_uint_eq(sim->core->waiter_count, 1);
    restart_twice(sim, holder);
    sim_advance(sim, 5);
    for (size_t i = 0; i < ARRAY_SIZE(ranks); i++) {
        assert_done(peer_connect(ranks[i]));
        assert_answer(peer_await(ranks[i]), RDZV_ERR_ABORTED, "job train was aborted");
    }
    assert_answer(ON_JOB(holder, JOB_SHOW, "train.1"), RDZV_OK, "missing rank 0");
    assert_answer(CREATE(holder, "train", "child=yes"), RDZV_ERR_ABORTED, "was aborted");

    assert_answer(ON_JOB(holder, JOB_RESET, "train"), RDZV_ERR_CONFLICT, "has clients (2)");
    assert_done(
        peer_call(holder, REQUEST(JOB_RESET, .flags = RDZV_FLAG_FORCE, .key = rdzv_str("train"))));
    assert_answer(peer_connect(ranks[0]), RDZV_ERR_EXPIRED, "is gone");
    assert_next_child(holder, "train.3");
    assert_done(ON_JOB(holder, JOB_ABORT, "train.3"));
    assert_next_child(holder, "train.4");
    sim_free(sim);
}
END_TEST

static const char *text_of(json_t *object, const char *field)
{
    return json_string_value(json_object_get(object, field));
}

START_TEST(a_parents_report_leads_with_the_child_that_is_stuck)
{
    struct sim *sim = sim_new();
    struct peer *holder = start(sim, NULL);

    for (int i = 0; i < 12; i++)
        assert_done(CREATE(holder, "train", "child=yes"));
    wait_in(sim, "train.3");
    assert_done(
        peer_call(holder, REQUEST(JOB_SHOW, .flags = RDZV_FLAG_PROBE, .key = rdzv_str("train"))));

    json_t *report = report_job(find(sim, "train"));
    json_t *children = json_object_get(report, "children");
    json_t *first = json_array_get(children, 0);
    assert_contains(json_string_value(json_array_get(json_object_get(report, "verdict"), 0)),
                    "job train.3: group \"world\": forming");
    ck_assert_str_eq(text_of(report, "state"), "waiting");
    ck_assert_int_eq(json_integer_value(json_object_get(report, "unanswered_probes")), 1);
    ck_assert_uint_eq(json_array_size(children), 12);
    ck_assert_str_eq(text_of(first, "name"), "train.3");
    ck_assert_str_eq(text_of(first, "parent"), "train");
    ck_assert_uint_eq(json_array_size(json_object_get(first, "groups")), 1);
    ck_assert_str_eq(text_of(json_array_get(children, 1), "name"), "train.12");
    ck_assert_ptr_null(json_object_get(json_array_get(children, 8), "groups"));
    json_decref(report);
    sim_free(sim);
}
END_TEST

void add_child_tests(Suite *suite)
{
    ADD_TESTS(suite, a_childs_number_is_never_used_again_nor_taken_from_another_job,
              a_token_creates_nothing_but_children,
              a_name_alone_makes_no_child_and_a_childs_token_opens_only_the_child,
              the_owner_of_a_schedulers_job_manages_its_children_and_no_more,
              a_family_shares_one_jobs_memory_and_clients,
              children_are_bounded_and_count_against_the_owner,
              a_child_takes_its_parents_durations_and_keeps_it_from_expiring,
              an_abort_reaches_the_children_in_turns_and_a_reset_ends_them,
              a_parents_report_leads_with_the_child_that_is_stuck);
}
