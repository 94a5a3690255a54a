/* SPDX-License-Identifier: MIT */
/*
 * Deterministic simulation: the real protocol layer, core and journal format, with no sockets and a
 * fake clock. Simulated clients, called peers, stand in for librdzv.
 */
#pragma once

#include "common/clock.h"
#include "daemon/commands/attach.h"
#include "daemon/commands/core.h"
#include "daemon/commands/expire.h"
#include "daemon/journal/archive.h"
#include "daemon/proto/channel.h"
#include "daemon/settings.h"
#include "tests/lib/suite.h"

enum {
    SIM_PEERS_MAX = 64,
    SIM_HELD_MAX = 256,
    SIM_RANDOM_PIECES = 0
};

struct sim {
    struct settings settings;
    struct logger logger;
    struct core_host host;
    struct recorder recorder;
    struct archive journal; /* In a file without a name. */
    bool journal_is_full;
    struct core *core;

    size_t piece;     /* Requests reach the daemon in pieces of this size, or SIM_RANDOM_PIECES. */
    bool short_turns; /* A connection's turn ends after each request. */
    uint64_t random;
    struct peer *peers[SIM_PEERS_MAX];
    int peer_count;
};

struct answer {
    struct rdzv_wire_reply header; /* Its body is no longer valid; text has the start of it. */
    enum rdzv_status status;
    int64_t number;
    size_t size;
    char text[4096];
};

struct peer {
    struct sim *sim;
    struct channel channel;
    bool connected;
    bool expects_probe;
    struct identity identity; /* An admin's, unless the test changes it. */
    const char *job;
    const char *host; /* NULL means "host". */
    uint64_t peer_timeout_ms;
    uint8_t id[RDZV_CLIENT_ID_SIZE];
    uint32_t pid; /* 100 for the first peer, and so on. */
    uint64_t connection, instance, ack, last_id;
    uint64_t held[SIM_HELD_MAX]; /* Request IDs that the last welcome listed as held. */
    size_t held_count;
    struct rdzv_buffer received;
    struct rdzv_membership membership; /* Of the last group that peer_await_membership() saw. */
};

#define REQUEST(operation, ...) \
    (&(struct rdzv_wire_request){.op = RDZV_OP_##operation, __VA_ARGS__})

/** Requests are delivered whole until the test sets piece. */
struct sim *sim_new(void);

/** Also asserts that the daemon has freed all its memory. */
void sim_free(struct sim *sim);

void sim_set(struct sim *sim, const char *name, const char *value);

/** Let time pass, stopping at every deadline on the way. */
void sim_advance(struct sim *sim, uint64_t ms);

/** Close every connection, as the daemon's death would. */
void sim_cut_all(struct sim *sim);

/** Throw the core away, and make another from the journal. The clock stays. */
void sim_restart(struct sim *sim);

/** Replace the journal with a snapshot. */
void sim_compact(struct sim *sim);

/** The journal as it stands. Release it with rdzv_buffer_free(). */
struct rdzv_buffer sim_read_journal(struct sim *sim);

/** A fresh core with the sim's settings, and a secret that is not the sim's. */
struct core *sim_new_core(struct sim *sim);

/** A peer that has not connected. The job "" makes an admin client. */
struct peer *peer_new(struct sim *sim, const char *job);

/** A peer that has connected. */
struct peer *peer_in(struct sim *sim, const char *job);

/** Send a hello on a new connection, and return the daemon's answer. Unread replies are lost. */
struct answer peer_connect(struct peer *peer);

void peer_cut(struct peer *peer, bool by_peer);

void peer_feed(struct peer *peer, struct rdzv_bytes bytes);

/** Send a request, and return its ID. A request with no ID gets the next one. */
uint64_t peer_send(struct peer *peer, const struct rdzv_wire_request *request);

/** Move what the daemon has sent to peer->received. */
void peer_drain(struct peer *peer);

/** Take the next answer or event, if there is one, and acknowledge it from now on. */
bool peer_poll(struct peer *peer, struct answer *out);

/** The next answer, which must be there. Events are skipped. */
struct answer peer_await(struct peer *peer);

struct answer peer_call(struct peer *peer, const struct rdzv_wire_request *request);

/** Whether no answer has come. Events are skipped. */
bool peer_is_waiting(struct peer *peer);

/** Send a JOIN of the group "world" that never times out, with anything else in @p join. */
void peer_join(struct peer *peer, struct rdzv_join join);

struct rdzv_membership peer_await_membership(struct peer *peer);

/** Send a BARRIER in the group of peer->membership. */
void peer_enter_barrier(struct peer *peer, uint64_t timeout_ms);

/** Make @p size peers in the job "job", as the ranks of "world". */
void sim_form_group(struct sim *sim, struct peer **ranks, int size);

/** A list for a request, valid until the next call. @p items ends in NULL. */
struct rdzv_list list_of(const char *const *items);

#define LIST(...) list_of((const char *const[]){__VA_ARGS__, NULL})

#define assert_answer(expression, expected_status, part)                            \
    do {                                                                            \
        struct answer answer_ = (expression);                                       \
        ck_assert_msg(answer_.status == (expected_status), "status %d, not %d: %s", \
                      answer_.status, (int)(expected_status), answer_.text);        \
        assert_contains(answer_.text, part);                                        \
    } while (0)

#define assert_done(expression) assert_answer(expression, RDZV_OK, "")

/* The parts of the suite. */
void add_structure_tests(Suite *suite);
void add_model_tests(Suite *suite);
void add_restart_tests(Suite *suite);
void add_group_tests(Suite *suite);
void add_loss_tests(Suite *suite);
void add_bad_rank_tests(Suite *suite);
void add_dark_node_tests(Suite *suite);
void add_failure_tests(Suite *suite);
void add_many_group_tests(Suite *suite);
void add_elastic_tests(Suite *suite);
void add_elastic_churn_tests(Suite *suite);
void add_launch_tests(Suite *suite);
void add_history_tests(Suite *suite);
void add_report_tests(Suite *suite);
void add_job_tests(Suite *suite);
void add_child_tests(Suite *suite);
void add_lifetime_tests(Suite *suite);
void add_long_list_tests(Suite *suite);
void add_journal_tests(Suite *suite);

#define ADD_TESTS(suite, ...)                                                  \
    do {                                                                       \
        const TTest *const tests_[] = {__VA_ARGS__};                           \
        for (size_t i = 0; i < sizeof(tests_) / sizeof(void *); i++)           \
            tcase_add_test(suite_add_case(suite, tests_[i]->name), tests_[i]); \
    } while (0)
