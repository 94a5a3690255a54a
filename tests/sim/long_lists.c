/* SPDX-License-Identifier: MIT */
/* Requests with so many keys that their work is spread over turns of the loop. */
#include <stdio.h>

#include "daemon/core/job.h"
#include "tests/sim/sim.h"

enum {
    KEYS = 33000,
    READ_SIZE = 64 * 1024
};

/* The keys "0", "1" and so on, each followed by @p value unless that is NULL. */
static struct rdzv_buffer encode_request(struct peer *peer, uint16_t op, const char *value)
{
    struct rdzv_buffer items = {0};
    struct rdzv_buffer frame = {0};
    char key[16];

    for (int i = 0; i < KEYS; i++) {
        snprintf(key, sizeof(key), "%d", i);
        rdzv_item_encode(&items, rdzv_str(key));
        if (value)
            rdzv_item_encode(&items, rdzv_str(value));
    }
    rdzv_wire_request_encode(&frame,
                             &(struct rdzv_wire_request){
                                 .op = op,
                                 .id = ++peer->last_id,
                                 .timeout_ms = 1000,
                                 .items = {value ? 2 * KEYS : KEYS, {items.data, items.size}},
                             });
    rdzv_buffer_free(&items);
    return frame;
}

static void send_all_but_a_byte(struct peer *peer, const struct rdzv_buffer *frame)
{
    peer->sim->piece = READ_SIZE;
    peer_feed(peer, rdzv_mem(frame->data, frame->size - 1));
}

static void send_the_last_byte(struct peer *peer, struct rdzv_buffer *frame)
{
    peer_feed(peer, rdzv_mem(frame->data + frame->size - 1, 1));
    rdzv_buffer_free(frame);
}

static void send_request(struct peer *peer, uint16_t op, const char *value)
{
    struct rdzv_buffer frame = encode_request(peer, op, value);

    send_all_but_a_byte(peer, &frame);
    send_the_last_byte(peer, &frame);
}

static size_t count_entries(struct sim *sim)
{
    return job_find(sim->core, rdzv_str("job"))->keys->entries.count;
}

START_TEST(a_long_multi_set_is_prepared_as_it_arrives_and_shows_only_when_whole)
{
    struct sim *sim = sim_new();
    struct peer *writer = peer_in(sim, "job");
    struct peer *other = peer_in(sim, "job");
    struct peer *waiter = peer_in(sim, "job");
    struct rdzv_buffer frame = encode_request(writer, RDZV_OP_MULTI_SET, "new");
    const struct rdzv_bytes key = rdzv_str("7");

    send_request(waiter, RDZV_OP_WAIT, NULL);
    peer_send(waiter, REQUEST(CANCEL, .number = (int64_t)waiter->last_id));
    assert_answer(peer_await(waiter), RDZV_ERR_CANCELLED, "");
    send_all_but_a_byte(writer, &frame);
    sim_advance(sim, 1);
    ck_assert_uint_eq(count_entries(sim), KEYS - 1);

    assert_answer(peer_call(other, REQUEST(GET, .key = key)), RDZV_ERR_NOT_FOUND, "");
    assert_done(peer_call(other, REQUEST(SET, .key = key)));
    assert_done(peer_call(other, REQUEST(DELETE, .key = key)));
    send_request(waiter, RDZV_OP_WAIT, NULL);
    ck_assert(peer_is_waiting(waiter));
    send_the_last_byte(writer, &frame);
    assert_done(peer_await(writer));
    assert_done(peer_await(waiter));
    assert_answer(peer_call(other, REQUEST(GET, .key = key)), RDZV_OK, "new");
    assert_done(peer_call(other, REQUEST(DELETE, .key = key)));
    ck_assert_uint_eq(count_entries(sim), KEYS - 1);
    sim_free(sim);
}
END_TEST

START_TEST(a_long_read_sees_what_changed_while_it_arrived)
{
    struct sim *sim = sim_new();
    struct peer *reader = peer_in(sim, "job");
    struct peer *writer = peer_in(sim, "job");

    send_request(writer, RDZV_OP_MULTI_SET, "v");
    assert_done(peer_await(writer));
    for (int is_present = 0; is_present <= 1; is_present++) {
        struct rdzv_buffer frame = encode_request(reader, RDZV_OP_CHECK, NULL);

        send_all_but_a_byte(reader, &frame);
        assert_done(peer_call(writer, is_present ? REQUEST(SET, .key = rdzv_str("7"))
                                                 : REQUEST(DELETE, .key = rdzv_str("7"))));
        send_the_last_byte(reader, &frame);
        ck_assert_int_eq(peer_await(reader).number, is_present);
        sim_advance(sim, 1);
    }
    sim_free(sim);
}
END_TEST

START_TEST(a_long_request_that_is_cut_off_leaves_nothing)
{
    struct sim *sim = sim_new();
    struct peer *admin = peer_in(sim, "");
    struct peer *peer = peer_in(sim, "job");
    struct rdzv_buffer frame = encode_request(peer, RDZV_OP_MULTI_SET, "v");

    send_all_but_a_byte(peer, &frame);
    peer_cut(peer, true);
    sim_advance(sim, 1);
    ck_assert_uint_eq(count_entries(sim), 0);

    send_all_but_a_byte(peer_in(sim, "job"), &frame);
    assert_done(peer_call(admin, REQUEST(JOB_DESTROY, .key = rdzv_str("job"))));
    sim_advance(sim, 1);
    ck_assert(SLIST_EMPTY(&sim->core->discarded));
    rdzv_buffer_free(&frame);
    sim_free(sim);
}
END_TEST

START_TEST(a_long_wait_is_answered_at_once_and_taken_down_in_steps)
{
    struct sim *sim = sim_new();
    struct peer *peer = peer_in(sim, "job");

    send_request(peer, RDZV_OP_WAIT, NULL);
    sim->core->now_ms += 1000;
    core_expire(sim->core);
    assert_answer(peer_await(peer), RDZV_ERR_TIMEOUT, "missing keys \"0\", \"1\"");
    ck_assert_uint_gt(count_entries(sim), KEYS / 2);

    assert_done(peer_call(peer, REQUEST(SET, .key = rdzv_str("7"))));
    sim_advance(sim, 1);
    ck_assert_uint_eq(count_entries(sim), 1);
    ck_assert(peer_is_waiting(peer));
    sim_free(sim);
}
END_TEST

void add_long_list_tests(Suite *suite)
{
    ADD_TESTS(suite, a_long_multi_set_is_prepared_as_it_arrives_and_shows_only_when_whole,
              a_long_read_sees_what_changed_while_it_arrived,
              a_long_request_that_is_cut_off_leaves_nothing,
              a_long_wait_is_answered_at_once_and_taken_down_in_steps);
}
