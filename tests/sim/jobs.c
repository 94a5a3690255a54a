/* SPDX-License-Identifier: MIT */
/* A job's life cycle, and its limits and quotas. */
#include <stdio.h>

#include "daemon/core/job.h"
#include "tests/sim/sim.h"

#define HOUR_MS (UINT64_C(3600) * 1000)

static void set_many(struct peer *peer, int first, int count)
{
    char key[16];

    for (int i = first; i < first + count; i++) {
        snprintf(key, sizeof(key), "%d", i);
        assert_done(peer_call(peer, REQUEST(SET, .key = rdzv_str(key))));
    }
}

START_TEST(an_idle_job_is_reclaimed_after_its_ttl_in_steps)
{
    struct sim *sim = sim_new();
    uint64_t baseline = sim->core->memory->used;
    struct peer *peer = peer_in(sim, "job");
    int steps = 0;

    sim_set(sim, "job-ttl", "24h");
    set_many(peer, 0, 10000);
    peer_send(peer, REQUEST(BYE));
    peer_cut(peer, true);
    sim_advance(sim, 24 * HOUR_MS - 1);
    ck_assert_ptr_nonnull(job_find(sim->core, rdzv_str("job")));

    for (sim->core->now_ms++; core_expire(sim->core) != RDZV_NEVER;)
        steps++;
    ck_assert_int_gt(steps, 0);
    ck_assert_uint_eq(sim->core->memory->used, baseline);
    ck_assert_ptr_nonnull(job_find(sim->core, rdzv_str(DEFAULT_JOB)));
    assert_answer(peer_connect(peer), RDZV_ERR_EXPIRED, "is gone");
    sim_free(sim);
}
END_TEST

START_TEST(an_abort_fails_waits_until_a_reset_and_keeps_the_evidence)
{
    struct sim *sim = sim_new();
    struct peer *admin = peer_in(sim, "");
    struct peer *peer = peer_in(sim, "job");
    const struct rdzv_bytes job = rdzv_str("job");

    peer_join(peer, (struct rdzv_join){.rank = 1, .size = 3});
    assert_done(peer_call(admin, REQUEST(JOB_ABORT, .key = job, .value = rdzv_str("stuck\n"))));
    assert_answer(peer_await(peer), RDZV_ERR_ABORTED,
                  "job job was aborted from host (pid 100): stuck\\x0a");
    assert_done(peer_call(peer, REQUEST(SET, .key = job)));
    assert_answer(peer_call(peer, REQUEST(GET_WAIT, .key = job)), RDZV_ERR_ABORTED, "stuck");
    assert_answer(peer_call(admin, REQUEST(JOB_SHOW, .key = job)), RDZV_OK,
                  "missing ranks 0,2 of 3");

    assert_answer(peer_call(admin, REQUEST(JOB_RESET, .key = job)), RDZV_ERR_CONFLICT, "--force");
    assert_done(peer_call(admin, REQUEST(JOB_RESET, .flags = RDZV_FLAG_FORCE, .key = job)));
    assert_answer(peer_connect(peer), RDZV_ERR_EXPIRED, "reset");
    peer = peer_in(sim, "job");
    peer_send(peer, REQUEST(GET_WAIT, .timeout_ms = RDZV_NEVER, .key = job));
    ck_assert(peer_is_waiting(peer));
    sim_free(sim);
}
END_TEST

START_TEST(an_abort_ends_a_shrink)
{
    struct sim *sim = sim_new();
    struct peer *ranks[2];

    sim_form_group(sim, ranks, 2);
    peer_send(ranks[0],
              REQUEST(SHRINK, .timeout_ms = RDZV_NEVER, .group = ranks[0]->membership.group));

    struct peer *admin = peer_in(sim, "");
    assert_done(peer_call(admin, REQUEST(JOB_ABORT, .key = rdzv_str("job"))));
    assert_answer(peer_await(ranks[0]), RDZV_ERR_ABORTED, "was aborted");
    assert_answer(peer_call(admin, REQUEST(JOB_SHOW, .key = rdzv_str("job"))), RDZV_OK,
                  "(pid 102)\",\"rank 0 (host, pid 100) began to shrink");
    sim_free(sim);
}
END_TEST

START_TEST(a_dead_clients_wait_does_not_make_its_job_look_stuck)
{
    struct sim *sim = sim_new();
    struct peer *admin = peer_in(sim, "");
    struct peer *peer = peer_in(sim, "job");

    peer_send(peer, REQUEST(GET_WAIT, .timeout_ms = RDZV_NEVER, .key = rdzv_str("k")));
    assert_answer(peer_call(admin, REQUEST(JOB_LIST)), RDZV_OK, "\"state\":\"waiting\"");
    peer_cut(peer, true);
    assert_answer(peer_call(admin, REQUEST(JOB_SHOW, .key = rdzv_str("job"))), RDZV_OK,
                  "\"oldest_wait_ms\":null,\"state\":\"idle\"");
    sim_free(sim);
}
END_TEST

START_TEST(a_listing_has_each_key_once_while_the_table_grows)
{
    enum {
        OLD_KEYS = 9000
    };
    static uint8_t times_listed[OLD_KEYS];
    struct sim *sim = sim_new();
    struct peer *reader = peer_in(sim, "job");
    struct peer *writer = peer_in(sim, "job");
    int64_t cursor = 0;
    int pages = 0;

    set_many(writer, 0, OLD_KEYS);
    do {
        /* The prefix keeps a page within the text of an answer. */
        struct answer page =
            peer_call(reader, REQUEST(LIST_KEYS, .key = rdzv_str("88"), .number = cursor));
        struct rdzv_bytes rest = {page.text, page.size};
        struct rdzv_bytes key;

        while (rdzv_item_next(&rest, &key)) {
            int number = 0;

            for (size_t i = 0; i < key.size; i++)
                number = number * 10 + ((const char *)key.data)[i] - '0';
            if (number < OLD_KEYS)
                times_listed[number]++;
        }
        cursor = page.number;
        set_many(writer, OLD_KEYS + 3000 * pages++, 3000);
    } while (cursor != 0);

    ck_assert_int_gt(pages, 1);
    for (int i = 0; i < OLD_KEYS; i++)
        ck_assert_int_eq(times_listed[i], i == 88 || i / 10 == 88 || i / 100 == 88);
    sim_free(sim);
}
END_TEST

START_TEST(a_long_reply_is_a_snapshot_and_holds_back_later_requests)
{
    static char large[2 * 1024 * 1024] = "old";
    struct sim *sim = sim_new();
    struct peer *reader = peer_in(sim, "job");
    struct peer *writer = peer_in(sim, "job");
    const struct rdzv_bytes key = rdzv_str("k");

    assert_done(peer_call(writer, REQUEST(SET, .key = key, .value = {large, sizeof(large)})));
    peer_send(reader, REQUEST(GET, .key = key));
    peer_send(reader, REQUEST(GET, .key = key));
    ck_assert(channel_is_backed_up(&reader->channel));
    assert_done(peer_call(writer, REQUEST(SET, .key = key, .value = rdzv_str("new"))));
    assert_answer(peer_await(reader), RDZV_OK, "old");
    assert_answer(peer_await(reader), RDZV_OK, "new");
    ck_assert(!reader->channel.input && !reader->channel.output.segments);
    sim_free(sim);
}
END_TEST

START_TEST(a_pipeline_whose_turn_is_over_lets_others_in_and_then_goes_on)
{
    struct sim *sim = sim_new();
    struct peer *busy = peer_in(sim, "job");
    struct peer *other = peer_in(sim, "job");
    const struct rdzv_bytes key = rdzv_str("k");
    struct rdzv_buffer frames = {0};

    for (uint64_t id = 1; id <= 3; id++)
        rdzv_wire_request_encode(&frames, REQUEST(ADD, .id = id, .key = key, .number = 1));
    sim->short_turns = true;
    peer_feed(busy, rdzv_mem(frames.data, frames.size));
    ck_assert(busy->channel.yielded);
    ck_assert_int_eq(peer_call(other, REQUEST(ADD, .key = key, .number = 10)).number, 11);
    ck_assert_int_eq(peer_await(busy).number, 1);
    ck_assert_int_eq(peer_await(busy).number, 12);
    ck_assert_int_eq(peer_await(busy).number, 13);
    ck_assert(!busy->channel.yielded && !busy->channel.input);
    rdzv_buffer_free(&frames);
    sim_free(sim);
}
END_TEST

START_TEST(an_oversized_request_is_refused_from_its_header_and_skipped)
{
    static char large[200 * 1024];
    struct sim *sim = sim_new();
    struct peer *peer = peer_in(sim, "job");
    struct rdzv_buffer frame = {0};

    sim_set(sim, "max-message", "64K");
    rdzv_wire_request_encode(
        &frame, REQUEST(SET, .id = 9, .key = rdzv_str("k"), .value = {large, sizeof(large)}));
    peer_feed(peer, rdzv_mem(frame.data, RDZV_REQUEST_HEADER_SIZE));
    assert_answer(peer_await(peer), RDZV_ERR_LIMIT, "max-message of 64K");
    sim->piece = 5000;
    peer_feed(peer, rdzv_mem(frame.data + RDZV_REQUEST_HEADER_SIZE,
                             frame.size - RDZV_REQUEST_HEADER_SIZE));
    assert_answer(peer_call(peer, REQUEST(GET, .key = rdzv_str("k"))), RDZV_ERR_NOT_FOUND, "");
    rdzv_buffer_free(&frame);
    sim_free(sim);
}
END_TEST

START_TEST(a_timeout_tells_how_long_the_wait_was)
{
    struct sim *sim = sim_new();
    struct peer *peer = peer_in(sim, "job");

    peer_send(peer, REQUEST(WAIT, .timeout_ms = 100, .items = LIST("k")));
    sim_advance(sim, 100);
    assert_answer(peer_await(peer), RDZV_ERR_TIMEOUT, "timed out after 100ms; missing key \"k\"");
    sim_free(sim);
}
END_TEST

START_TEST(a_timeout_names_a_repeated_key_once)
{
    struct sim *sim = sim_new();
    struct peer *peer = peer_in(sim, "job");

    peer_send(peer, REQUEST(WAIT, .timeout_ms = 100, .items = LIST("a", "a", "b", "a")));
    sim_advance(sim, 100);

    const struct answer answer = peer_await(peer);
    ck_assert_str_eq(strchr(answer.text, ';'), "; missing keys \"a\", \"b\"");
    sim_free(sim);
}
END_TEST

START_TEST(a_cancel_finds_its_wait_among_many_and_an_id_in_use_is_refused)
{
    struct sim *sim = sim_new();
    struct peer *peer = peer_in(sim, "job");
    struct rdzv_wire_request wait = {
        .op = RDZV_OP_GET_WAIT, .timeout_ms = RDZV_NEVER, .key = rdzv_str("k")};

    for (wait.id = 1; wait.id <= 100; wait.id++)
        peer_send(peer, &wait);
    wait.id = 50;
    assert_answer(peer_call(peer, &wait), RDZV_ERR_INVALID, "request 50 is still waiting");
    for (int64_t id = 100; id > 0; id--) {
        peer_send(peer, REQUEST(CANCEL, .number = id));
        ck_assert_uint_eq(peer_await(peer).header.id, id);
    }
    ck_assert_uint_eq(sim->core->waiter_count, 0);
    sim_free(sim);
}
END_TEST

START_TEST(the_daemons_own_commands_cannot_be_sent)
{
    struct sim *sim = sim_new();
    struct peer *peer = peer_in(sim, "job");

    for (unsigned op = RDZV_OP_END; op < 300; op++)
        assert_answer(peer_call(peer, &(struct rdzv_wire_request){.op = (uint16_t)op}),
                      RDZV_ERR_UNSUPPORTED, "unknown request");
    sim_free(sim);
}
END_TEST

void add_job_tests(Suite *suite)
{
    ADD_TESTS(suite, an_idle_job_is_reclaimed_after_its_ttl_in_steps,
              an_abort_fails_waits_until_a_reset_and_keeps_the_evidence, an_abort_ends_a_shrink,
              a_dead_clients_wait_does_not_make_its_job_look_stuck,
              a_listing_has_each_key_once_while_the_table_grows,
              a_long_reply_is_a_snapshot_and_holds_back_later_requests,
              a_pipeline_whose_turn_is_over_lets_others_in_and_then_goes_on,
              an_oversized_request_is_refused_from_its_header_and_skipped,
              a_timeout_tells_how_long_the_wait_was, a_timeout_names_a_repeated_key_once,
              a_cancel_finds_its_wait_among_many_and_an_id_in_use_is_refused,
              the_daemons_own_commands_cannot_be_sent);
}
