/* SPDX-License-Identifier: MIT */
/*
 * Connections between nodes are reset at seeded moments, while the ranks check every byte of every
 * call. libfabric reconnects without a word, and drops what was on its way.
 */
#include "tests/integration/coll/host.h"

#ifdef HAVE_LIBFABRIC
#include <fcntl.h>
#include <inttypes.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#include "common/clock.h"
#include "tests/gpu/cases/hosts.h"
#include "tests/gpu/cases/trial.h"
#include "tests/lib/random.h"

enum {
    MESSAGES = OPERATION_COUNT, /* As an operation: tagged messages, around a ring. */
    RESETS_PER_JOB = MESSAGES + 1,
    FULL_RUN_JOBS = 16,

    DELAY_MAX_US = 20000,
    AFTERMATH_MS = 100, /* For how long calls have to go on succeeding after a reset. */
    CALLS_PER_VOTE = 16,
    DIAGNOSIS_MS = 2000,
    HAS_FIREWALL = 1 << 16, /* In a job's argument, beside its number. */
};

struct reset {
    struct connection connection;
    unsigned delay_us;
    bool by_firewall;
    _Atomic uint64_t done_at_ms;
};

static void run_nft(const char *commands)
{
    struct process *nft =
        process_run(ARGS("sh", "-c", "PATH=$PATH:/usr/sbin:/sbin; nft \"$0\"", commands), NULL);

    expect(nft->status == 0);
    process_free(nft);
}

/*
 * Either both ends learn of it at once, or a firewall that has lost its state answers the next
 * packet that carries data, and this end hears nothing.
 */
static void *reset_soon(void *argument)
{
    struct reset *reset = argument;
    char rules[256];

    usleep(reset->delay_us);
    snprintf(rules, sizeof(rules),
             "add table ip reset_test; "
             "add chain ip reset_test in { type filter hook input priority 0; }; "
             "add rule ip reset_test in tcp dport %d tcp sport %d ip length gt 100 "
             "reject with tcp reset",
             reset->connection.port, reset->connection.peer_port);
    if (reset->by_firewall)
        run_nft(rules);
    else
        expect(connect(reset->connection.fd, &(struct sockaddr){.sa_family = AF_UNSPEC},
                       sizeof(struct sockaddr)) == 0);
    atomic_store(&reset->done_at_ms, rdzv_now_ms());
    return NULL;
}

static void fill_message(const struct trial *trial, int sender, char *message)
{
    uint64_t random = trial->seed * JOB_SIZE_MAX + (uint64_t)sender;

    random_fill(&random, message, trial->count);
}

static enum rdzv_status pass_a_message(struct rank *self, const struct trial *trial, char *image)
{
    int next = (self->rank + 1) % self->size, previous = (self->rank + self->size - 1) % self->size;
    char *sent = image, *received = image + trial->count;
    struct rdzv_request *send, *receive;

    fill_message(trial, self->rank, sent);

    enum rdzv_status status = rdzv_irecv(self->comm, received, trial->count, previous, 0, &receive);
    if (status == RDZV_OK)
        status = rdzv_isend(self->comm, sent, trial->count, next, 0, &send);
    if (status == RDZV_OK)
        status = rdzv_request_wait(&send, RDZV_DEFAULT_TIMEOUT, NULL);
    if (status == RDZV_OK)
        status = rdzv_request_wait(&receive, RDZV_DEFAULT_TIMEOUT, NULL);
    if (status == RDZV_OK) {
        fill_message(trial, previous, sent);
        expect(memcmp(sent, received, trial->count) == 0);
    }
    return status;
}

/** Each call has other bytes, so that one message cannot pass for another. */
static enum rdzv_status call_and_check(struct rank *self, struct trial *trial, char *image)
{
    trial->seed++;
    if ((int)trial->operation == MESSAGES)
        return pass_a_message(self, trial, image);
    trial_fill(trial, self->rank, self->size, image);

    enum rdzv_status status = trial_call(trial, self->comm, image, NULL);
    if (status == RDZV_OK)
        trial_check(trial, self->rank, self->size, image);
    return status;
}

static enum rdzv_status call_until_past(struct rank *self, struct trial *trial, char *image,
                                        struct reset *reset)
{
    enum rdzv_status status = RDZV_OK;

    for (int32_t past = false; status == RDZV_OK && !past;) {
        for (int call = 0; status == RDZV_OK && call < CALLS_PER_VOTE; call++)
            status = call_and_check(self, trial, image);

        uint64_t done_at = atomic_load(&reset->done_at_ms);
        past = done_at != 0 && rdzv_now_ms() >= done_at + AFTERMATH_MS;
        if (status == RDZV_OK)
            status = rdzv_all_reduce(self->comm, &past, &past, 1, RDZV_INT32, RDZV_MAX, NULL);
    }
    return status;
}

/** With a descriptor of its own, since libfabric uses and closes the original meanwhile. */
static struct connection pick_a_connection(uint64_t choice)
{
    struct connection connections[CONNECTIONS_MAX];
    int count = list_connections(connections);

    expect(count > 0);

    struct connection picked = connections[choice % (uint64_t)count];
    picked.fd = fcntl(picked.fd, F_DUPFD_CLOEXEC, 0);
    expect(picked.fd >= 0);
    return picked;
}

/** A failure has to blame the network, and name both ends. */
static void check_diagnosis(enum rdzv_status status)
{
    const char *loss = strstr(rdzv_errmsg(), " lost ");

    expect_error(status, RDZV_ERR_NETWORK, "rank ");
    if (!loss || (!strstr(loss, " from rank ") && !strstr(loss, " to rank ")))
        rank_fail(__FILE__, __LINE__, "it does not name two ranks: %s", rdzv_errmsg());
}

static void suffer_a_reset(struct rank *self, int operation, uint64_t *random)
{
    static const size_t counts[] = {2, 1000, 12000, 70000};
    struct trial trial = {.operation = operation, .type = RDZV_INT32, .reduction = RDZV_SUM};
    struct reset reset = {.delay_us = (unsigned)random_below(random, DELAY_MAX_US)};
    int victim = (int)random_below(random, (uint64_t)self->size);
    uint64_t choice = random_next(random);
    pthread_t thread;

    trial.count = counts[random_below(random, ARRAY_SIZE(counts))];
    trial.root = (int)random_below(random, (uint64_t)self->size);
    trial.seed = random_next(random);
    reset.by_firewall = random_below(random, 2) && self->settings.argument & HAS_FIREWALL;

    char *image =
        malloc(operation == MESSAGES ? 2 * trial.count : trial_image_size(&trial, self->size));
    expect(image);
    renew(self);
    expect_ok(rdzv_barrier(self->comm, NULL));
    for (int call = 0; call < CALLS_PER_VOTE; call++)
        expect_ok(call_and_check(self, &trial, image));
    daemon_barrier(self);

    if (self->rank == victim) {
        reset.connection = pick_a_connection(choice);
        expect(pthread_create(&thread, NULL, reset_soon, &reset) == 0);
    }
    enum rdzv_status status = call_until_past(self, &trial, image, &reset);
    uint64_t ended_at = rdzv_now_ms();
    if (status != RDZV_OK)
        check_diagnosis(status);
    if (self->rank == victim)
        expect(pthread_join(thread, NULL) == 0 && close(reset.connection.fd) == 0);

    uint64_t reset_at = atomic_load(&reset.done_at_ms);
    expect_ok(rdzv_group_broadcast(self->world, &reset_at, sizeof(reset_at), victim, 0));
    if (self->rank == 0)
        printf("operation %d, count %zu, reset by %s: %s after %" PRId64 " ms\n", operation,
               trial.count, reset.by_firewall ? "a firewall" : "one end", rdzv_strerror(status),
               (int64_t)(ended_at - reset_at));
    if (status != RDZV_OK && ended_at > reset_at + DIAGNOSIS_MS)
        rank_fail(__FILE__, __LINE__, "the error took %" PRIu64 " ms", ended_at - reset_at);

    expect_ok(rdzv_comm_free(self->comm));
    self->comm = NULL;
    if (self->rank == victim && reset.by_firewall)
        run_nft("delete table ip reset_test");
    daemon_barrier(self);
    free(image);
}

static void suffer_resets(struct rank *self)
{
    uint64_t random =
        random_seed() * FULL_RUN_JOBS + (uint64_t)(self->settings.argument % HAS_FIREWALL);

    for (int operation = 0; operation < RESETS_PER_JOB; operation++)
        suffer_a_reset(self, operation, &random);
}

START_TEST(a_reset_ends_in_the_right_result_or_in_a_prompt_error)
{
    bool can_filter = hosts_can_filter();
    struct hosts hosts = hosts_make();
    struct settings settings = {.no_comm = true,
                                .argument = _i | (can_filter && hosts.isolated ? HAS_FIREWALL : 0)};

    hosts_start(&hosts, _i / 2 % 2 ? "0120" : "012", suffer_resets, settings,
                ARGS(provider_variables[_i % ARRAY_SIZE(provider_variables)]));
    assert_exits(hosts.ranks.process[0], 0);
    fputs(hosts.ranks.process[0]->out, stdout);
    fflush(stdout);
    hosts_finish(&hosts);
}
END_TEST

void add_reset_cases(Suite *suite)
{
    TCase *tcase = suite_add_case(suite, "resets");

    tcase_add_loop_test(tcase, a_reset_ends_in_the_right_result_or_in_a_prompt_error, 0,
                        is_full_run() ? FULL_RUN_JOBS : 1);
}
#endif
