/* SPDX-License-Identifier: MIT */
/* The history: what it says, who sees it, and its bounds. */
#include <jansson.h>
#include <stdio.h>

#include "daemon/commands/hang.h"
#include "daemon/core/job.h"
#include "tests/lib/files.h"
#include "tests/sim/sim.h"

#define LOG(...) REQUEST(JOB_LOG, __VA_ARGS__)
#define ALL LOG(.number = 0)

/* An answer's text is too short for a page. */
static json_t *read_page(struct peer *peer, const struct rdzv_wire_request *request)
{
    struct rdzv_wire_reply reply;

    peer_send(peer, request);
    peer_drain(peer);
    rdzv_wire_reply_decode(peer->received.data, peer->received.size, &reply);

    json_t *page = json_loadb(reply.body.data, reply.body.size, 0, NULL);
    assert_done(peer_await(peer));
    ck_assert_uint_le(json_array_size(json_object_get(page, "events")), 128);
    return page;
}

static json_t *read_log(struct peer *peer, const struct rdzv_wire_request *first)
{
    struct rdzv_wire_request request = *first;
    json_t *events = json_array();

    assert_done(peer_connect(peer));
    for (bool has_more = true; has_more;) {
        json_t *page = read_page(peer, &request);

        ck_assert_int_eq(json_array_extend(events, json_object_get(page, "events")), 0);
        request.number = json_integer_value(json_object_get(page, "cursor"));
        has_more = json_is_true(json_object_get(page, "more"));
        json_decref(page);
    }
    return events;
}

/** The @p fields, which end in NULL, of each event, as "a,b c,d". Nulls are left out. */
static const char *log_fields(struct peer *peer, const struct rdzv_wire_request *request,
                              const char *const *fields)
{
    json_t *events = read_log(peer, request);
    struct rdzv_buffer text = {0};

    for (size_t i = 0; i < json_array_size(events); i++) {
        for (const char *const *field = fields; *field; field++) {
            const json_t *value = json_object_get(json_array_get(events, i), *field);
            const char *before = field > fields ? "," : i > 0 ? " " : "";

            if (json_is_string(value) || json_is_true(value))
                rdzv_buffer_printf(&text, "%s%s", before, json_string_value(value) ?: *field);
            else if (json_is_integer(value))
                rdzv_buffer_printf(&text, "%s%lld", before, json_integer_value(value));
        }
    }
    rdzv_buffer_append(&text, "", 1);

    const char *copy = formatted("%s", (const char *)text.data);
    rdzv_buffer_free(&text);
    json_decref(events);
    return copy;
}

#define FIELDS(peer, request, ...) \
    log_fields(peer, request, (const char *const[]){__VA_ARGS__, NULL})

static size_t count_events(struct peer *peer, const struct rdzv_wire_request *request)
{
    json_t *events = read_log(peer, request);
    size_t count = json_array_size(events);

    json_decref(events);
    return count;
}

static void assert_survives_restarts(struct peer *admin)
{
    json_t *before = read_log(admin, ALL);

    for (int turn = 0; turn < 2; turn++) {
        sim_restart(admin->sim);

        json_t *after = read_log(admin, ALL);
        ck_assert_msg(json_equal(before, after), "it differs after restart %d", turn);
        json_decref(after);
        sim_compact(admin->sim);
    }
    json_decref(before);
}

static struct peer *admin_as(struct sim *sim, enum role role, uint64_t id)
{
    struct peer *peer = peer_new(sim, "");

    peer->identity = (struct identity){role, id};
    peer->peer_timeout_ms = RDZV_NEVER;
    assert_done(peer_connect(peer));
    return peer;
}

static struct job *find(struct sim *sim, const char *name)
{
    return job_find(sim->core, rdzv_str(name));
}

static void run(struct peer *admin, enum rdzv_op op, const char *job)
{
    assert_done(peer_call(admin, &(struct rdzv_wire_request){.op = op, .key = rdzv_str(job)}));
}

static void report(struct peer *admin, const char *job, enum launch_outcome outcome,
                   const char *host)
{
    assert_done(peer_call(admin, REQUEST(JOB_OUTCOME, .key = rdzv_str(job), .number = outcome,
                                         .culprit = {rdzv_str(host), 5})));
}

static struct peer *enter_from(struct sim *sim, const char *host)
{
    struct peer *peer = peer_new(sim, "job");

    peer->host = host;
    assert_done(peer_connect(peer));
    return peer;
}

static struct peer *launch(struct sim *sim, uint32_t node, const char *host)
{
    struct peer *peer = enter_from(sim, host);

    peer_send(peer, REQUEST(LAUNCH, .timeout_ms = RDZV_NEVER,
                            .launch = {.node = node, .pids = rdzv_mem("\7\0\0\0", 4)}));
    return peer;
}

/** Form a group of two on the hosts "a" and "b", and end it by closing the connection of "b". */
static void lose_b(struct sim *sim, const char *group, const char *attempt)
{
    struct peer *ranks[] = {enter_from(sim, "a"), enter_from(sim, "b")};

    for (int rank = 0; rank < 2; rank++)
        peer_send(ranks[rank], REQUEST(JOIN, .timeout_ms = RDZV_NEVER,
                                       .join = {.name = rdzv_str(group),
                                                .attempt = rdzv_str(attempt),
                                                .node = rdzv_str(ranks[rank]->host),
                                                .rank = rank,
                                                .size = 2}));
    peer_cut(ranks[1], true);
    sim_advance(sim, 1000);
    peer_send(ranks[0], REQUEST(BYE));
}

START_TEST(events_outlive_their_job_and_keep_their_time_of_day)
{
    struct sim *sim = sim_new();
    struct peer *admin = admin_as(sim, ROLE_ADMIN, 0);

    sim->core->history.clock_offset_ms = 50000;
    assert_done(
        peer_call(admin, REQUEST(JOB_CREATE, .key = rdzv_str("job"), .items = LIST("ttl=1s"))));
    core_note_hang(find(sim, "job"), "a", "rank 1 has not entered");
    sim_advance(sim, 100);
    sim->core->history.clock_offset_ms = 20000;
    run(admin, RDZV_OP_JOB_RESET, "job");
    run(admin, RDZV_OP_JOB_ABORT, "job");
    run(admin, RDZV_OP_JOB_ABORT, "job");
    sim_advance(sim, 1000);
    assert_survives_restarts(admin);
    ck_assert_str_eq(
        FIELDS(admin, ALL, "event", "time_ms", "host", "outcome", "lasted_ms"),
        "created,50000 stuck,50000,a reset,20100 aborted,20100 ended,21100,aborted,1100");
    ck_assert_str_eq(FIELDS(admin, LOG(.second_number = 21000), "event"), "created stuck ended");
    ck_assert_str_eq(FIELDS(admin, LOG(.flags = RDZV_FLAG_ENDED), "message"),
                     "it had no client for its ttl");
    sim_free(sim);
}
END_TEST

START_TEST(an_attempt_has_one_first_failure_however_many_notice_it)
{
    struct sim *sim = sim_new();
    struct peer *admin = admin_as(sim, ROLE_ADMIN, 0);

    launch(sim, 0, "a");
    struct peer *launcher = launch(sim, 1, "b");
    lose_b(sim, "world", "1");
    lose_b(sim, RDZV_LAUNCHERS_GROUP, "");
    peer_cut(launcher, true);
    sim_advance(sim, 1000);
    report(admin, "job", LAUNCH_RESTARTED, "b");
    report(admin, "job", LAUNCH_FAILED, "c.example.org");
    lose_b(sim, "world", "2"); /* The daemon may hear of it after the launcher. */
    run(admin, RDZV_OP_JOB_DESTROY, "job");
    assert_survives_restarts(admin);
    ck_assert_str_eq(
        FIELDS(admin, ALL, "event", "host", "rank", "first_failure", "outcome"),
        "created launch,a failure,b,1,first_failure lost,b outcome,b,5,restarted "
        "outcome,c.example.org,5,first_failure,failed failure,b,1 ended,c.example.org,5,failed");
    ck_assert_str_eq(FIELDS(admin, LOG(.value = rdzv_str("c")), "event"), "outcome ended");
    ck_assert_str_eq(FIELDS(admin, LOG(.value = rdzv_str("c.ex")), "event"), "");
    sim_free(sim);
}
END_TEST

START_TEST(each_attempt_without_a_launcher_counts_but_a_stopped_launch_does_not)
{
    struct sim *sim = sim_new();
    struct peer *admin = admin_as(sim, ROLE_ADMIN, 0);

    lose_b(sim, "world", "1");
    lose_b(sim, "world", "2");
    assert_answer(peer_call(admin, REQUEST(JOB_LIST)), RDZV_OK,
                  "\"outcome\":\"failed\",\"failed_host\":\"b\"");
    launch(sim, 0, "a");
    lose_b(sim, "world", "3");
    report(admin, "job", LAUNCH_STOPPED, "b");
    assert_survives_restarts(admin);
    ck_assert_str_eq(
        FIELDS(admin, ALL, "event", "host", "first_failure"),
        "created failure,b,first_failure failure,b,first_failure launch,a failure,b outcome");
    sim_free(sim);
}
END_TEST

START_TEST(the_host_that_a_launcher_blames_replaces_that_of_a_rank_it_stopped)
{
    struct sim *sim = sim_new();
    struct peer *admin = admin_as(sim, ROLE_ADMIN, 0);

    launch(sim, 0, "a");
    lose_b(sim, "world", "1");
    report(admin, "job", LAUNCH_FAILED, "a");
    assert_survives_restarts(admin);
    ck_assert_str_eq(FIELDS(admin, ALL, "event", "host", "first_failure"),
                     "created launch,a failure,b outcome,a,first_failure");
    sim_free(sim);
}
END_TEST

START_TEST(users_and_tokens_see_only_their_own_jobs_of_a_name)
{
    struct sim *sim = sim_new();
    struct peer *ada = admin_as(sim, ROLE_USER, 1000), *bob = admin_as(sim, ROLE_USER, 0);
    struct peer *admin = admin_as(sim, ROLE_ADMIN, 0);

    run(admin, RDZV_OP_JOB_CREATE, "unowned");
    run(ada, RDZV_OP_JOB_CREATE, "job");
    run(ada, RDZV_OP_JOB_DESTROY, "job");
    run(bob, RDZV_OP_JOB_CREATE, "job");
    run(bob, RDZV_OP_JOB_DESTROY, "job");
    run(bob, RDZV_OP_JOB_CREATE, "job");
    run(bob, RDZV_OP_JOB_CREATE, "job.9"); /* No child. */
    assert_done(
        peer_call(bob, REQUEST(JOB_CREATE, .key = rdzv_str("job"), .items = LIST("child=yes"))));
    report(bob, "job.1", LAUNCH_FAILED, "a");
    assert_survives_restarts(admin);

    const struct rdzv_wire_request *named = LOG(.key = rdzv_str("job"));
    ck_assert_uint_eq(count_events(admin, ALL), 8);
    ck_assert_str_eq(FIELDS(ada, ALL, "event", "owner"), "created,1000 ended,1000");
    ck_assert_str_eq(FIELDS(ada, named, "event", "owner"), "created,1000 ended,1000");
    ck_assert_str_eq(FIELDS(bob, ALL, "job"), "job job job job.9 job.1");
    ck_assert_str_eq(FIELDS(bob, named, "job", "parent"), "job job job job.1,job");
    ck_assert_str_eq(FIELDS(admin_as(sim, ROLE_JOB, find(sim, "job")->instance), named, "event"),
                     "created outcome");
    ck_assert_str_eq(FIELDS(admin_as(sim, ROLE_JOB, find(sim, "job.1")->instance), ALL, "event"),
                     "outcome");
    assert_answer(peer_call(admin_as(sim, ROLE_NODE, UINT32_MAX + UINT64_C(1)), ALL),
                  RDZV_ERR_DENIED, "job log");
    sim_free(sim);
}
END_TEST

START_TEST(the_rate_limit_counts_what_it_drops_and_lets_the_end_through)
{
    struct sim *sim = sim_new();
    struct peer *admin = admin_as(sim, ROLE_ADMIN, 0);

    run(admin, RDZV_OP_JOB_CREATE, "job");
    for (int i = 0; i < 300; i++) {
        core_note_hang(find(sim, "job"), NULL, "");
        if (i == 150 || i == 250)
            sim_compact(sim);
    }
    sim_restart(sim);
    sim_advance(sim, 1000);
    core_note_hang(find(sim, "job"), NULL, "");
    core_note_hang(find(sim, "job"), NULL, "");
    assert_done(peer_connect(admin));
    run(admin, RDZV_OP_JOB_DESTROY, "job");
    ck_assert_uint_eq(count_events(admin, ALL), 202);
    ck_assert_str_eq(FIELDS(admin, LOG(.second_number = 1), "event", "events_omitted"),
                     "stuck,101 ended,1");
    assert_survives_restarts(admin);
    sim_free(sim);
}
END_TEST

START_TEST(a_noisy_job_loses_only_its_own_events)
{
    struct sim *sim = sim_new();
    struct peer *admin = admin_as(sim, ROLE_ADMIN, 0);

    sim_set(sim, "max-history", "512K");
    run(admin, RDZV_OP_JOB_CREATE, "quiet");
    run(admin, RDZV_OP_JOB_CREATE, "noisy");
    for (int i = 0; i < 600; i++) {
        sim_advance(sim, 1000);
        core_note_hang(find(sim, "noisy"), NULL, formatted("%05d %2000s", i, ""));
        if (i == 300)
            assert_survives_restarts(admin);
    }
    ck_assert_uint_le(sim->core->history.size, FAMILY_HISTORY_MAX + 1024);
    ck_assert_str_eq(FIELDS(admin, LOG(.key = rdzv_str("quiet")), "event"), "created");
    ck_assert_str_eq(FIELDS(admin, LOG(.second_number = 600000), "message"),
                     formatted("00599%*s", EVENT_TEXT_MAX - 5, ""));
    assert_survives_restarts(admin);
    sim_free(sim);
}
END_TEST

START_TEST(a_noisy_user_loses_only_their_own_events)
{
    struct sim *sim = sim_new();
    struct peer *quiet = admin_as(sim, ROLE_USER, 1000), *noisy = admin_as(sim, ROLE_USER, 1001);

    sim_set(sim, "max-history", "64K");
    run(quiet, RDZV_OP_JOB_CREATE, "quiet");
    run(quiet, RDZV_OP_JOB_DESTROY, "quiet");
    for (int i = 0; i < 1000; i++) {
        run(noisy, RDZV_OP_JOB_CREATE, formatted("job%d", i));
        run(noisy, RDZV_OP_JOB_DESTROY, formatted("job%d", i));
        ck_assert_uint_le(sim->core->history.size, 64 << 10);
    }
    ck_assert_uint_le(sim->core->history.index.size, 64 << 8);
    ck_assert_str_eq(FIELDS(quiet, ALL, "event"), "created ended");
    ck_assert_uint_gt(count_events(noisy, ALL), 200);
    ck_assert_uint_eq(count_events(noisy, LOG(.key = rdzv_str("job0"))), 0);
    ck_assert_uint_eq(count_events(noisy, LOG(.key = rdzv_str("job999"))), 2);
    assert_survives_restarts(noisy);

    sim_set(sim, "max-history", "0");
    sim_restart(sim);
    ck_assert_uint_eq(count_events(quiet, ALL), 0);
    sim_free(sim);
}
END_TEST

START_TEST(a_page_ends_even_if_nothing_matches)
{
    struct sim *sim = sim_new();
    struct peer *admin = admin_as(sim, ROLE_ADMIN, 0);

    sim->core->recorder = NULL;
    for (int i = 0; i < 5000; i++) {
        sim_advance(sim, 1000);
        if (i % 1000 == 0)
            run(admin, RDZV_OP_JOB_CREATE, formatted("job%d", i / 1000));
        core_note_hang(find(sim, formatted("job%d", i / 1000)), i == 4999 ? "last" : NULL, "");
    }
    assert_answer(peer_call(admin, LOG(.value = rdzv_str("last"))), RDZV_OK, "\"events\":[],");
    ck_assert_uint_eq(count_events(admin, LOG(.value = rdzv_str("last"))), 1);
    ck_assert_uint_eq(count_events(admin, LOG(.number = INT64_MIN, .second_number = INT64_MIN)),
                      5005);
    ck_assert_uint_eq(count_events(admin, LOG(.number = INT64_MAX, .second_number = INT64_MAX)), 0);
    sim_free(sim);
}
END_TEST

START_TEST(users_bytes_stay_text)
{
    struct sim *sim = sim_new();
    struct peer *admin = admin_as(sim, ROLE_ADMIN, 0);

    assert_done(
        peer_call(admin, REQUEST(JOB_OUTCOME, .key = rdzv_str(DEFAULT_JOB), .number = LAUNCH_FAILED,
                                 .value = rdzv_mem("\033[2J\0\xff", 6),
                                 .culprit = {rdzv_str("a\nb"), INT32_MIN})));
    core_note_hang(find(sim, DEFAULT_JOB), "\xc3", "not\033escaped");
    assert_survives_restarts(admin);
    ck_assert_str_eq(FIELDS(admin, ALL, "host", "rank", "message"),
                     "a\\x0ab,\\x1b[2J\\x00\\xff ?,not?escaped");
    sim_free(sim);
}
END_TEST

void add_history_tests(Suite *suite)
{
    ADD_TESTS(suite, events_outlive_their_job_and_keep_their_time_of_day,
              an_attempt_has_one_first_failure_however_many_notice_it,
              each_attempt_without_a_launcher_counts_but_a_stopped_launch_does_not,
              the_host_that_a_launcher_blames_replaces_that_of_a_rank_it_stopped,
              users_and_tokens_see_only_their_own_jobs_of_a_name,
              the_rate_limit_counts_what_it_drops_and_lets_the_end_through,
              a_noisy_job_loses_only_its_own_events, a_noisy_user_loses_only_their_own_events,
              a_page_ends_even_if_nothing_matches, users_bytes_stay_text);
}
