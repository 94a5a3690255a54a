/* SPDX-License-Identifier: MIT */
/* Journals that are cut short, damaged, too new or full. */
#include <stdio.h>

#include "daemon/core/job.h"
#include "daemon/journal/blocks.h"
#include "daemon/journal/restore.h"
#include "tests/sim/sim.h"

enum {
    ADDS = 6
};

/* A snapshot with a group and a counter at 100, and then ADDS commands that add 1 each. */
struct sample {
    struct sim *sim;
    struct rdzv_buffer file;
    size_t ends[ADDS + 1]; /* The offsets at which the snapshot and each command end. */
};

struct outcome {
    enum rdzv_status status;
    size_t good_size;
    int adds; /* -1 if the counter is absent. */
    size_t clients;
};

static struct sample make_sample(void)
{
    struct sample sample = {.sim = sim_new()};
    struct peer *ranks[2];

    sim_form_group(sample.sim, ranks, 2);
    assert_done(peer_call(ranks[0], REQUEST(ADD, .key = rdzv_str("n"), .number = 100)));
    sim_compact(sample.sim);
    sample.ends[0] = sample.sim->journal.written;
    for (int i = 1; i <= ADDS; i++) {
        assert_done(peer_call(ranks[i % 2], REQUEST(ADD, .key = rdzv_str("n"), .number = 1)));
        sample.ends[i] = sample.sim->journal.written;
    }
    sample.file = sim_read_journal(sample.sim);
    return sample;
}

static void free_sample(struct sample *sample)
{
    rdzv_buffer_free(&sample->file);
    sim_free(sample->sim);
}

static struct outcome load(struct sample *sample, size_t size)
{
    struct restore restore = {
        .core = sim_new_core(sample->sim),
        .settings = &sample->sim->settings.core,
        .file = {sample->file.data, size},
    };
    struct outcome outcome = {.status = restore_journal(&restore), .adds = -1};
    struct job *job = job_find(restore.core, rdzv_str("job"));

    if (job)
        outcome.adds =
            keyspace_find(job->keys, (struct key){rdzv_str("n"), false})->value->data[2] - '0';
    outcome.good_size = restore.good_size;
    outcome.clients = restore.core->clients.count;
    core_free(restore.core);
    return outcome;
}

static int whole_commands_in(const struct sample *sample, size_t size)
{
    int count = ADDS;

    while (count >= 0 && sample->ends[count] > size)
        count--;
    return count;
}

START_TEST(a_cut_at_any_byte_drops_only_the_torn_command)
{
    struct sample sample = make_sample();

    for (size_t size = 0; size <= sample.file.size; size++) {
        struct outcome outcome = load(&sample, size);
        int whole = whole_commands_in(&sample, size);

        ck_assert_int_eq(outcome.status, whole >= 0 ? RDZV_OK : RDZV_ERR_INVALID);
        ck_assert_int_eq(outcome.adds, whole);
        if (whole >= 0)
            ck_assert_uint_eq(outcome.good_size, sample.ends[whole]);
    }
    free_sample(&sample);
}
END_TEST

START_TEST(a_flipped_bit_is_damage_unless_it_is_in_the_last_block)
{
    struct sample sample = make_sample();
    char offset[32];

    for (size_t bit = 0; bit < 8 * sample.file.size; bit++) {
        int whole = whole_commands_in(&sample, bit / 8);
        size_t start = whole >= 0                   ? sample.ends[whole]
                       : bit / 8 < FILE_HEADER_SIZE ? 0
                                                    : FILE_HEADER_SIZE;

        sample.file.data[bit / 8] ^= 1 << bit % 8;
        struct outcome outcome = load(&sample, sample.file.size);
        sample.file.data[bit / 8] ^= 1 << bit % 8;

        ck_assert_int_eq(outcome.adds, whole);
        ck_assert_uint_eq(outcome.good_size, start);
        ck_assert_int_eq(outcome.status, whole == ADDS - 1 ? RDZV_OK : RDZV_ERR_INVALID);
        ck_assert_uint_eq(outcome.clients, whole == ADDS - 1 ? 2 : 0);
        snprintf(offset, sizeof(offset), "at offset %zu:", start);
        if (outcome.status != RDZV_OK)
            assert_contains(rdzv_errmsg(), offset);
    }
    free_sample(&sample);
}
END_TEST

START_TEST(a_newer_format_is_refused_as_such)
{
    struct sample sample = make_sample();

    file_header_encode(sample.file.data, JOURNAL_MAGIC, FORMAT_VERSION + 1);
    ck_assert_int_eq(load(&sample, sample.file.size).status, RDZV_ERR_UNSUPPORTED);
    assert_contains(rdzv_errmsg(), "run a newer rdzvd");
    free_sample(&sample);
}
END_TEST

START_TEST(lowered_limits_do_not_lose_what_was_stored)
{
    struct sim *sim = sim_new();
    struct peer *peer = peer_in(sim, "job");

    assert_done(peer_call(peer, REQUEST(SET, .key = rdzv_str("k"), .value = rdzv_str("long"))));
    sim_set(sim, "max-value", "1");
    sim_restart(sim);
    assert_done(peer_connect(peer));
    assert_answer(peer_call(peer, REQUEST(GET, .key = rdzv_str("k"))), RDZV_OK, "long");
    assert_answer(peer_call(peer, REQUEST(SET, .value = rdzv_str("long"))), RDZV_ERR_LIMIT,
                  "max-value");
    sim_free(sim);
}
END_TEST

START_TEST(a_client_that_came_while_the_journal_was_full_reads_and_is_recorded_later)
{
    struct sim *sim = sim_new();
    const struct rdzv_bytes key = rdzv_str("k");

    assert_done(peer_call(peer_in(sim, "job"), REQUEST(ADD, .key = key, .number = 1)));
    sim->journal_is_full = true;

    uint64_t size = sim->journal.written;
    struct peer *late = peer_in(sim, "job");
    peer_send(peer_in(sim, "job"), REQUEST(BYE));
    assert_answer(peer_call(late, REQUEST(GET_WAIT, .key = key)), RDZV_OK, "1");
    assert_answer(peer_call(late, REQUEST(ADD, .key = key, .number = 1)), RDZV_ERR_LIMIT,
                  "no room");
    assert_answer(peer_connect(peer_new(sim, "new")), RDZV_ERR_LIMIT, "no room");
    ck_assert_uint_eq(sim->journal.written, size);

    sim->journal_is_full = false;
    peer_send(late, REQUEST(ADD, .key = key, .number = 1));
    sim_restart(sim);
    assert_done(peer_connect(late));
    ck_assert_int_eq(peer_await(late).number, 2);
    sim_free(sim);
}
END_TEST

START_TEST(a_client_learns_that_confirmed_writes_were_lost)
{
    struct sim *sim = sim_new();
    struct peer *peer = peer_in(sim, "job");

    sim->core->recorder = NULL;
    assert_done(peer_call(peer, REQUEST(SET, .key = rdzv_str("k"))));
    sim_restart(sim);
    assert_answer(peer_connect(peer), RDZV_ERR_EXPIRED, "has lost writes");
    sim_free(sim);
}
END_TEST

static uint64_t create_job(struct sim *sim)
{
    assert_done(peer_call(peer_in(sim, ""), REQUEST(JOB_CREATE, .key = rdzv_str("job"))));
    return job_find(sim->core, rdzv_str("job"))->instance;
}

START_TEST(a_job_whose_creation_was_lost_does_not_pass_its_instance_on)
{
    struct sim *sim = sim_new();

    sim->core->recorder = NULL;
    uint64_t lost = create_job(sim);
    sim_restart(sim);

    uint64_t kept = create_job(sim);
    ck_assert_uint_ne(kept, lost);
    sim_restart(sim);
    ck_assert_uint_eq(create_job(sim), kept);
    sim_free(sim);
}
END_TEST

void add_journal_tests(Suite *suite)
{
    ADD_TESTS(suite, a_job_whose_creation_was_lost_does_not_pass_its_instance_on,
              a_cut_at_any_byte_drops_only_the_torn_command,
              a_flipped_bit_is_damage_unless_it_is_in_the_last_block,
              a_newer_format_is_refused_as_such, lowered_limits_do_not_lose_what_was_stored,
              a_client_that_came_while_the_journal_was_full_reads_and_is_recorded_later,
              a_client_learns_that_confirmed_writes_were_lost);
}
