/* SPDX-License-Identifier: MIT */
/* The ranks' reports in the daemon, and its own diagnosis of a hang. */
#include <poll.h>
#include <stdio.h>

#include "daemon/core/job.h"
#include "daemon/net/hang_watch.h"
#include "daemon/report/rank_pages.h"
#include "tests/sim/sim.h"

#define STUCK_AFTER_MS UINT64_C(30000)

/* A rank of two in "pg". It is in call 5 if it has waited, and else has finished call 4. */
struct state {
    uint32_t rank;
    uint64_t waited_ms, idle_ms;
    const char *file; /* Of its stack's one frame, or NULL for no stack. */
};

static void report(struct peer *peer, struct state state)
{
    struct rdzv_buffer call = {0}, frame = {0}, rank = {0};

    rdzv_call_report_encode(&call, &(struct rdzv_call_report){.group = rdzv_str("pg"),
                                                              .name = rdzv_str("p\033g"),
                                                              .rank = state.rank,
                                                              .flags = RDZV_CALL_NUMBERED,
                                                              .entered = state.waited_ms ? 5 : 4,
                                                              .finished = 4,
                                                              .waited_ms = state.waited_ms,
                                                              .operation = rdzv_str("all_reduce")});
    if (state.file)
        rdzv_frame_encode(&frame,
                          &(struct rdzv_frame){rdzv_str(state.file), rdzv_str("load"), 40, 0});
    rdzv_rank_report_encode(
        &rank, &(struct rdzv_rank_report){.rank = state.rank,
                                          .pid = peer->pid,
                                          .idle_ms = state.idle_ms,
                                          .calls = {1, {call.data, call.size}},
                                          .stack = {state.file != NULL, {frame.data, frame.size}}});
    peer_send(peer, REQUEST(REPORT, .flags = state.file ? RDZV_FLAG_STACKS : 0,
                            .items = {1, {rank.data, rank.size}}));
    rdzv_buffer_free(&call);
    rdzv_buffer_free(&frame);
    rdzv_buffer_free(&rank);
}

/* What the daemon has asked of the peer since the last call, or -1. It answers with a heartbeat. */
static int64_t take_probe(struct peer *peer)
{
    struct answer event;
    int64_t wanted = -1;

    while (peer_poll(peer, &event)) {
        if (event.header.kind == RDZV_REPLY_PROBE)
            wanted = event.number;
    }
    peer_send(peer, REQUEST(HEARTBEAT));
    return wanted;
}

static struct answer probe(struct peer *admin, uint16_t flags)
{
    return peer_call(admin, REQUEST(JOB_PROBE, .key = rdzv_str("job"), .flags = flags));
}

static struct answer summary(struct peer *admin)
{
    return peer_call(admin, REQUEST(JOB_SHOW, .key = rdzv_str("job")));
}

/* The first rank of the first client in the job's reports. It is valid until the next call. */
static bool read_first(struct peer *admin, uint16_t flags, struct rdzv_client_report *client,
                       struct rdzv_rank_report *rank)
{
    static struct answer page;

    page = peer_call(admin, REQUEST(JOB_REPORTS, .key = rdzv_str("job"), .flags = flags));
    ck_assert_int_eq(page.status, RDZV_OK);
    ck_assert_uint_eq(rdzv_load_u64(page.text), 0);

    struct rdzv_bytes items = rdzv_mem(page.text + sizeof(uint64_t), page.size - sizeof(uint64_t));
    return rdzv_client_report_next(&items, client) &&
           rdzv_rank_report_next(&client->ranks.encoded, rank);
}

START_TEST(a_long_call_is_a_wait_until_it_ends_or_its_rank_hangs_up)
{
    struct sim *sim = sim_new();
    struct peer *rank = peer_in(sim, "job"), *admin = peer_in(sim, "");

    report(rank, (struct state){.waited_ms = RDZV_LONG_CALL_MS - 1});
    assert_answer(summary(admin), RDZV_OK, "\"oldest_wait_ms\":null,\"state\":\"active\"");
    report(rank, (struct state){.waited_ms = 2000});
    sim_advance(sim, 500);
    assert_answer(summary(admin), RDZV_OK, "\"oldest_wait_ms\":2500,\"state\":\"waiting\"");
    report(rank, (struct state){0});
    assert_answer(probe(admin, 0), RDZV_OK, "\"call_ms\":0,");
    report(rank, (struct state){.waited_ms = UINT64_MAX});
    assert_answer(probe(admin, 0), RDZV_OK, "\"call_ms\":281474976710656,");
    peer_cut(rank, true);
    assert_answer(probe(admin, 0), RDZV_OK, "\"call_ms\":0,");
    sim_free(sim);
}
END_TEST

START_TEST(a_probe_is_owed_until_the_report_that_it_asked_for_comes)
{
    struct sim *sim = sim_new();
    struct peer *rank = peer_in(sim, "job"), *other = peer_in(sim, "job"),
                *admin = peer_in(sim, "");
    struct rdzv_client_report client;
    struct rdzv_rank_report first;

    report(rank, (struct state){0});
    assert_answer(probe(admin, RDZV_FLAG_PROBE | RDZV_FLAG_STACKS), RDZV_OK,
                  "\"unanswered_probes\":1");
    ck_assert_int_eq(take_probe(rank), RDZV_PROBE_STACKS);
    ck_assert_int_eq(take_probe(other), -1);
    report(rank, (struct state){0});
    ck_assert(read_first(admin, RDZV_FLAG_STACKS, &client, &first));
    ck_assert_uint_eq(client.contact, RDZV_CONTACT_SILENT);

    report(rank, (struct state){.file = "data.py"});
    report(rank, (struct state){0});
    assert_answer(probe(admin, 0), RDZV_OK, "\"unanswered_probes\":0");
    ck_assert(read_first(admin, RDZV_FLAG_STACKS, &client, &first));
    ck_assert_uint_eq(first.stack.count, 1);

    sim_advance(sim, 6000);
    ck_assert(read_first(admin, RDZV_FLAG_STACKS, &client, &first));
    ck_assert_msg(first.stack.count == 0 && client.age_ms == 6000, "an old stack was shown");
    sim_free(sim);
}
END_TEST

START_TEST(reports_past_the_rate_or_malformed_are_dropped)
{
    struct sim *sim = sim_new();
    struct peer *rank = peer_in(sim, "job"), *admin = peer_in(sim, "");
    struct rdzv_client_report client;
    struct rdzv_rank_report first;

    for (int i = 1; i <= 3 * RDZV_REPORTS_PER_SECOND; i++)
        report(rank, (struct state){.idle_ms = (uint64_t)i});
    ck_assert(read_first(admin, 0, &client, &first));
    ck_assert_uint_eq(first.idle_ms, RDZV_REPORTS_PER_SECOND);

    assert_done(probe(admin, RDZV_FLAG_PROBE));
    report(rank, (struct state){.idle_ms = 777});
    sim_advance(sim, 1000);
    peer_send(rank, REQUEST(REPORT, .items = LIST("no rank")));
    peer_send(admin, REQUEST(REPORT, .items = LIST("no job")));
    ck_assert(read_first(admin, 0, &client, &first));
    ck_assert_uint_eq(first.idle_ms, 777);
    sim_free(sim);
}
END_TEST

START_TEST(reports_count_against_the_job_and_leave_it_room_to_write)
{
    static const char value[100 * 1024];
    struct sim *sim = sim_new();
    struct peer *rank = peer_in(sim, "job"), *admin = peer_in(sim, "");
    const struct account *account = job_find(sim->core, rdzv_str("job"))->account;
    uint64_t before = account->used;
    struct rdzv_client_report client;
    struct rdzv_rank_report first;

    sim_set(sim, "max-job-memory", "1M");
    report(rank, (struct state){0});
    ck_assert_uint_gt(account->used, before);
    for (char key = 'a'; account->used < 768 << 10; key++)
        assert_done(peer_call(
            rank, REQUEST(SET, .key = rdzv_mem(&key, 1), .value = rdzv_mem(value, sizeof(value)))));
    report(rank, (struct state){.waited_ms = 2000});
    ck_assert(!read_first(admin, 0, &client, &first));
    assert_answer(probe(admin, 0), RDZV_OK, "\"call_ms\":2000,");
    sim_free(sim);
}
END_TEST

START_TEST(only_the_owner_reads_a_jobs_reports)
{
    struct sim *sim = sim_new();
    struct peer *admin = peer_in(sim, "");

    assert_done(
        peer_call(admin, REQUEST(JOB_CREATE, .key = rdzv_str("job"), .items = LIST("owner=7"))));
    for (uint32_t user = 7; user <= 8; user++) {
        struct peer *peer = peer_new(sim, "");
        enum rdzv_status expected = user == 7 ? RDZV_OK : RDZV_ERR_DENIED;

        peer->identity = (struct identity){ROLE_USER, user};
        assert_done(peer_connect(peer));
        ck_assert_int_eq(probe(peer, RDZV_FLAG_STACKS).status, expected);
        ck_assert_int_eq(peer_call(peer, REQUEST(JOB_REPORTS, .key = rdzv_str("job"))).status,
                         expected);
    }
    sim_free(sim);
}
END_TEST

START_TEST(pages_list_each_client_once_though_others_leave_between_them)
{
    enum {
        CLIENTS = 40,
        RANKS_EACH = 1000
    };
    struct sim *sim = sim_new();
    struct rdzv_buffer ranks = {0}, pages = {0};
    struct rdzv_client_report client;
    struct rdzv_rank_report rank;
    uint64_t cursor = 0;
    uint32_t listed = 0;
    int page_count = 0;

    for (uint32_t i = 0; i < CLIENTS; i++) {
        for (int n = 0; n < RANKS_EACH; n++)
            rdzv_rank_report_encode(&ranks, &(struct rdzv_rank_report){.pid = i});
        peer_send(peer_in(sim, "job"),
                  REQUEST(REPORT, .items = {RANKS_EACH, {ranks.data, ranks.size}}));
        rdzv_buffer_free(&ranks);
    }
    do {
        report_rank_page(&pages, job_find(sim->core, rdzv_str("job")), false, &cursor);
        peer_send(sim->peers[page_count++], REQUEST(BYE));
    } while (cursor != 0);
    ck_assert_int_gt(page_count, 1);
    for (struct rdzv_bytes rest = rdzv_mem(pages.data, pages.size);
         rdzv_client_report_next(&rest, &client); listed++)
        ck_assert(rdzv_rank_report_next(&client.ranks.encoded, &rank) && rank.pid == listed);
    ck_assert_uint_eq(listed, CLIENTS);
    rdzv_buffer_free(&pages);
    sim_free(sim);
}
END_TEST

static char log_text[4096];

static void write_log(void *context, enum rdzv_log_level level, const char *line)
{
    size_t length = strlen(log_text);

    (void)context, (void)level;
    snprintf(log_text + length, sizeof(log_text) - length, "%s\n", line);
}

/* Rank 0, on the host "a", waits for rank 1, on "b". */
struct scene {
    struct sim *sim;
    struct peer *ranks[2];
    struct hang_watch watch;
    uint64_t stuck_after_ms;
    uint64_t waited_ms;
    bool makes_progress; /* Rank 1 makes calls elsewhere. */
    bool is_stopped[2];
};

static void begin_wait(struct scene *scene, uint64_t waited_ms)
{
    scene->waited_ms = waited_ms;
    report(scene->ranks[0], (struct state){.waited_ms = waited_ms});
    report(scene->ranks[1], (struct state){.rank = 1});
}

static struct scene new_scene(void)
{
    struct scene scene = {.sim = sim_new(), .stuck_after_ms = STUCK_AFTER_MS};

    for (int rank = 0; rank < 2; rank++) {
        scene.ranks[rank] = peer_new(scene.sim, "job");
        scene.ranks[rank]->host = rank == 0 ? "a" : "b";
        scene.ranks[rank]->peer_timeout_ms = RDZV_NEVER;
        assert_done(peer_connect(scene.ranks[rank]));
    }
    scene.sim->logger = (struct logger){.write = write_log, .level = RDZV_LOG_WARNING};
    return scene;
}

/* Half a second passes. An inquiry that begins is left under way. */
static void step(struct scene *scene)
{
    uint64_t waited_ms = scene->waited_ms += 500;
    const struct state states[] = {{0, waited_ms, waited_ms, "train.py"},
                                   {1, 0, scene->makes_progress ? 0 : waited_ms, "data.py"}};

    sim_advance(scene->sim, 500);
    for (int rank = 0; rank < 2; rank++) {
        if (!scene->is_stopped[rank] && take_probe(scene->ranks[rank]) == RDZV_PROBE_STACKS)
            report(scene->ranks[rank], states[rank]);
    }
    hang_watch_run(&scene->watch, scene->sim->core, scene->stuck_after_ms);
}

static void finish_inquiry(struct scene *scene)
{
    for (; scene->watch.inquiry; poll(NULL, 0, 1))
        hang_watch_run(&scene->watch, scene->sim->core, scene->stuck_after_ms);
}

static void pass(struct scene *scene, uint64_t total_ms)
{
    for (uint64_t passed_ms = 0; passed_ms < total_ms; passed_ms += 500) {
        step(scene);
        finish_inquiry(scene);
    }
}

static struct answer job_log(struct sim *sim, const char *host)
{
    return peer_call(peer_in(sim, ""), REQUEST(JOB_LOG, .value = rdzv_str(host)));
}

START_TEST(a_hang_is_logged_once_and_shows_until_it_ends)
{
    struct scene scene = new_scene();
    struct sim *sim = scene.sim;

    begin_wait(&scene, 1000);
    pass(&scene, 5 * STUCK_AFTER_MS);

    struct peer *admin = peer_in(sim, "");
    assert_contains(log_text, "job job: stuck: rank 0 in all_reduce #5 of \"p\\x1bg\" for 30");
    assert_contains(log_text, "pid 101) has not entered it, at data.py:40 in load\n");
    ck_assert_uint_eq(sim->core->counters.hangs, 1);
    assert_answer(summary(admin), RDZV_OK, "\"state\":\"stuck\"");
    assert_answer(job_log(sim, "b"), RDZV_OK, "data.py:40");

    begin_wait(&scene, 1000);
    pass(&scene, 1000);
    assert_answer(summary(admin), RDZV_OK, "\"state\":\"waiting\"");
    pass(&scene, 2 * STUCK_AFTER_MS);
    ck_assert_uint_eq(sim->core->counters.hangs, 2);
    ck_assert_uint_eq(sim->core->history.count, 3);
    sim_free(sim);
}
END_TEST

START_TEST(a_wait_for_a_rank_that_makes_progress_is_no_hang)
{
    struct scene scene = new_scene();

    scene.makes_progress = true;
    begin_wait(&scene, 1000);
    pass(&scene, 5 * STUCK_AFTER_MS);
    ck_assert_str_eq(log_text, "");
    assert_answer(summary(peer_in(scene.sim, "")), RDZV_OK, "\"state\":\"waiting\"");
    sim_free(scene.sim);
}
END_TEST

START_TEST(a_suspended_job_is_not_stuck_until_it_has_run_for_as_long_again)
{
    /* It resumes at each point between two probes. */
    for (uint64_t extra_ms = 0; extra_ms <= STUCK_AFTER_MS; extra_ms += 5000) {
        struct scene scene = new_scene();

        begin_wait(&scene, 1000);
        scene.is_stopped[0] = scene.is_stopped[1] = true;
        pass(&scene, 3 * STUCK_AFTER_MS + extra_ms);
        scene.is_stopped[0] = scene.is_stopped[1] = false;
        pass(&scene, STUCK_AFTER_MS - 1000);
        ck_assert_uint_eq(scene.sim->core->counters.hangs, 0);
        pass(&scene, 2 * STUCK_AFTER_MS);
        ck_assert_uint_eq(scene.sim->core->counters.hangs, 1);
        sim_free(scene.sim);
    }
}
END_TEST

START_TEST(a_call_that_aged_unseen_is_watched_before_it_is_a_hang)
{
    struct scene scene = new_scene();

    begin_wait(&scene, 100 * STUCK_AFTER_MS);
    pass(&scene, STUCK_AFTER_MS - 2000);
    ck_assert_str_eq(log_text, "");
    pass(&scene, 5000);
    assert_contains(log_text, "stuck");
    sim_free(scene.sim);
}
END_TEST

START_TEST(a_wait_for_a_rank_that_alone_is_stopped_is_a_hang)
{
    struct scene scene = new_scene();

    begin_wait(&scene, 1000);
    scene.is_stopped[1] = true;
    pass(&scene, STUCK_AFTER_MS + 5000);
    assert_answer(job_log(scene.sim, "b"), RDZV_OK, "\"stuck\"");
    sim_free(scene.sim);
}
END_TEST

START_TEST(a_wait_that_ends_during_its_inquiry_is_not_announced)
{
    static const enum rdzv_op ends[] = {RDZV_OP_JOB_RESET, RDZV_OP_JOB_DESTROY};

    for (size_t i = 0; i < ARRAY_SIZE(ends); i++) {
        struct scene scene = new_scene();

        begin_wait(&scene, 1000);
        while (!scene.watch.inquiry)
            step(&scene);
        hang_watch_run(&scene.watch, scene.sim->core, STUCK_AFTER_MS); /* It starts the thread. */
        assert_done(peer_call(
            peer_in(scene.sim, ""),
            &(struct rdzv_wire_request){.op = ends[i],
                                        .flags = ends[i] == RDZV_OP_JOB_RESET ? RDZV_FLAG_FORCE : 0,
                                        .key = rdzv_str("job")}));
        finish_inquiry(&scene);
        ck_assert_uint_eq(scene.sim->core->counters.hangs, 0);
        sim_free(scene.sim);
    }
}
END_TEST

START_TEST(a_new_stuck_after_holds_at_once)
{
    struct scene scene = new_scene();

    scene.stuck_after_ms = RDZV_NEVER;
    begin_wait(&scene, 1000);
    pass(&scene, 20 * STUCK_AFTER_MS);
    scene.stuck_after_ms = 20 * STUCK_AFTER_MS;
    scene.makes_progress = true;
    pass(&scene, 5000);
    ck_assert_str_eq(log_text, "");

    scene.stuck_after_ms = STUCK_AFTER_MS;
    scene.makes_progress = false;
    pass(&scene, 5000);
    assert_contains(log_text, "stuck");
    sim_free(scene.sim);
}
END_TEST

START_TEST(a_hang_that_outlasts_a_restart_is_one_event)
{
    struct scene scene = new_scene();

    begin_wait(&scene, 1000);
    pass(&scene, 2 * STUCK_AFTER_MS);
    sim_restart(scene.sim);
    scene.watch = (struct hang_watch){0};
    assert_done(peer_connect(scene.ranks[0]));
    assert_done(peer_connect(scene.ranks[1]));
    begin_wait(&scene, scene.waited_ms);
    pass(&scene, 2 * STUCK_AFTER_MS);
    assert_answer(summary(peer_in(scene.sim, "")), RDZV_OK, "\"state\":\"stuck\"");
    ck_assert_uint_eq(scene.sim->core->history.count, 2);
    sim_free(scene.sim);
}
END_TEST

START_TEST(a_hang_that_ends_in_a_timeout_counts_against_the_missing_ranks_host)
{
    static const struct {
        uint64_t exit_ms;  /* From the hang's end to that of a rank. */
        uint64_t later_ms; /* From then to the outcome. */
        int32_t rank;
        const char *expected;
    } cases[] = {
        {2000, 30000, 0,
         "\"host\":\"b\",\"rank\":null,\"first_failure\":true,\"message\":"
         "\"after a hang on this host: it exited"},
        {20000, 0, 0, "\"host\":\"a\",\"rank\":0,\"first_failure\":true,\"message\":\"it exited"},
        {2000, 90000, 0,
         "\"host\":\"a\",\"rank\":0,\"first_failure\":true,\"message\":\"it exited"},
        {2000, 0, -1,
         "\"host\":\"a\",\"rank\":null,\"first_failure\":true,\"message\":\"it exited"},
    };

    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        struct scene scene = new_scene();

        begin_wait(&scene, 1000);
        pass(&scene, 20 * STUCK_AFTER_MS);
        report(scene.ranks[0], (struct state){0});
        pass(&scene, cases[i].exit_ms);
        peer_send(scene.ranks[0], REQUEST(BYE));
        peer_send(scene.ranks[1], REQUEST(BYE));
        sim_advance(scene.sim, cases[i].later_ms);
        assert_done(peer_call(peer_in(scene.sim, ""),
                              REQUEST(JOB_OUTCOME, .key = rdzv_str("job"), .number = LAUNCH_FAILED,
                                      .value = rdzv_str("it exited"),
                                      .culprit = {rdzv_str("a"), cases[i].rank})));
        assert_answer(job_log(scene.sim, ""), RDZV_OK, cases[i].expected);
        sim_restart(scene.sim);
        assert_answer(job_log(scene.sim, ""), RDZV_OK, cases[i].expected);
        sim_free(scene.sim);
    }
}
END_TEST

void add_report_tests(Suite *suite)
{
    ADD_TESTS(suite, a_long_call_is_a_wait_until_it_ends_or_its_rank_hangs_up,
              a_probe_is_owed_until_the_report_that_it_asked_for_comes,
              reports_past_the_rate_or_malformed_are_dropped,
              reports_count_against_the_job_and_leave_it_room_to_write,
              only_the_owner_reads_a_jobs_reports,
              pages_list_each_client_once_though_others_leave_between_them,
              a_hang_is_logged_once_and_shows_until_it_ends,
              a_wait_for_a_rank_that_makes_progress_is_no_hang,
              a_suspended_job_is_not_stuck_until_it_has_run_for_as_long_again,
              a_call_that_aged_unseen_is_watched_before_it_is_a_hang,
              a_wait_for_a_rank_that_alone_is_stopped_is_a_hang,
              a_wait_that_ends_during_its_inquiry_is_not_announced, a_new_stuck_after_holds_at_once,
              a_hang_that_outlasts_a_restart_is_one_event,
              a_hang_that_ends_in_a_timeout_counts_against_the_missing_ranks_host);
}
