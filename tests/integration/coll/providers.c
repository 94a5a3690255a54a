/* SPDX-License-Identifier: MIT */
/* Which of libfabric's providers is chosen, and what it is allowed to do to a process. */
#include "tests/integration/coll/host.h"

#ifdef HAVE_LIBFABRIC
#include <glob.h>
#include <inttypes.h>
#include <netinet/in.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/clock.h"
#include "tests/gpu/cases/batch.h"

const char *const provider_variables[2] = {"FI_PROVIDER=^none", "FI_PROVIDER=tcp"};

/*
 * The net provider loses some 600 bytes for each endpoint and each accepted connection. Only the
 * library can be named, so jobs on the other provider are what shows that we free its objects.
 */
__attribute__((visibility("default"))) const char *__lsan_default_suppressions(void);
const char *__lsan_default_suppressions(void)
{
    const char *provider = getenv("FI_PROVIDER");

    return provider && strcmp(provider, "tcp") == 0 ? "" : "leak:libfabric.so";
}

static size_t count_descriptors(void)
{
    glob_t found;

    expect(glob("/proc/self/fd/*", 0, NULL, &found) == 0);

    size_t count = found.gl_pathc;
    globfree(&found);
    return count;
}

static void leave_no_descriptor(struct rank *self)
{
    struct rdzv_comm_options options = comm_options(self);
    size_t counts[2];

    for (size_t i = 0; i < ARRAY_SIZE(counts); i++) {
        struct rdzv_comm *comm;

        expect_ok(rdzv_comm_new(self->world, &options, &comm));
        expect_ok(rdzv_barrier(comm, NULL));
        expect_ok(rdzv_comm_free(comm));
        counts[i] = count_descriptors();
    }
    expect(counts[0] == counts[1]);
}

START_TEST(the_faster_tcp_provider_is_the_default_and_each_is_closed_in_full)
{
    static const char *const of_1_17[] = {"with net on lo", "with tcp;ofi_rxm on lo"};
    struct daemon daemon = daemon_start(NULL);
    struct ranks ranks = job_start(&daemon, leave_no_descriptor,
                                   (struct settings){.size = 2, .nodes = 2, .no_comm = true},
                                   ARGS(provider_variables[_i], "RDZV_LOG=info"));
    const char *version = process_wait_line(ranks.process[0], " of libfabric ");

    /* From 1.18 on, tcp is what net was. */
    job_await(&ranks, strcmp(version, "1.17") == 0 ? of_1_17[_i] : " on lo");
    if (version[0] != '1')
        job_await(&ranks, "with tcp on lo");
    job_await(&ranks, "//127.0.0.1:");
    ranks_finish(&ranks);
    daemon_stop(&daemon);
}
END_TEST

static const char *library_path_from(const char *folder)
{
    const char *path = getenv("LD_LIBRARY_PATH");

    return formatted("LD_LIBRARY_PATH=%s%s%s", folder, path ? ":" : "", path ? path : "");
}

static void run_on_the_strict_provider(const char *variable, const char *report)
{
    const char *path = library_path_from(built_path("tests/integration/coll/strict/.libs"));
    struct daemon daemon = daemon_start(NULL);
    struct ranks ranks =
        job_start(&daemon, some_of_everything, (struct settings){.size = 3, .nodes = 2},
                  ARGS(path, "FI_PROVIDER=tcp", variable));

    job_await(&ranks, report);
    ranks_finish(&ranks);
    daemon_stop(&daemon);
}

START_TEST(a_provider_with_long_addresses_short_messages_and_registration_is_obeyed)
{
    run_on_the_strict_provider(NULL, "strict fabric: it registered some regions, and 0 are left");
}
END_TEST

START_TEST(a_provider_that_would_take_registration_if_offered_is_not_offered_it)
{
    run_on_the_strict_provider("STRICT_FABRIC_ECHOES=1", "strict fabric: it registered no regions");
}
END_TEST

static void work_or_say_why(struct rank *self)
{
    enum rdzv_status status = rdzv_comm_new(self->world, NULL, &self->comm);

    if (status == RDZV_OK)
        run_mixed_trials(self, 50);
    else
        expect_error(status, RDZV_ERR_CONFLICT, "give all the same version of libfabric");
}

/* The versions differ when the suite runs with another libfabric on LD_LIBRARY_PATH. */
START_TEST(nodes_with_different_versions_work_together_or_are_told_why_not)
{
    const struct settings settings = {.size = 2, .nodes = 2, .no_comm = true};
    const char *folder = temp_folder();
    struct daemon daemon = daemon_start(NULL);
    struct ranks ranks = {.size = 2};

    ck_assert_int_eq(
        symlink(LIBFABRIC_FOLDER "/libfabric.so.1", formatted("%s/libfabric.so.1", folder)), 0);
    for (int rank = 0; rank < ranks.size; rank++)
        ranks.process[rank] = job_start_process(
            &daemon, work_or_say_why, settings, rank,
            ARGS(provider_variables[_i], rank == 0 ? library_path_from(folder) : NULL));
    ranks_finish(&ranks);
    daemon_stop(&daemon);
}
END_TEST

/** Creation probes one port for each rank, and the other end closes that in its own time. */
static void await_no_connections(void)
{
    struct connection connections[CONNECTIONS_MAX];
    uint64_t deadline = rdzv_now_ms() + PROCESS_WAIT_MS / 4;

    while (list_connections(connections) > 0) {
        expect(rdzv_now_ms() < deadline);
        usleep(5000);
    }
}

/** @param meanwhile NULL, or what the sender does between posting and waiting. */
/* The receiver comes last: one that is kept waiting would make a connection of its own, to ping. */
static void pass_a_byte(struct rank *self, int from, int to, void (*meanwhile)(void))
{
    struct rdzv_request *request = NULL;
    char byte = 0;

    if (self->rank == from)
        expect_ok(rdzv_isend(self->comm, &byte, 1, to, 0, &request));
    if (self->rank == from && meanwhile)
        meanwhile();
    daemon_barrier(self);
    if (self->rank == to)
        expect_ok(rdzv_irecv(self->comm, &byte, 1, from, 0, &request));
    if (request)
        expect_ok(rdzv_request_wait(&request, RDZV_DEFAULT_TIMEOUT, NULL));
}

static void talk_to_one_rank(struct rank *self)
{
    struct connection connections[CONNECTIONS_MAX];

    await_no_connections();
    daemon_barrier(self);
    pass_a_byte(self, 0, 1, NULL);
    daemon_barrier(self);
    if (self->rank < 2)
        expect(list_connections(connections) > 0);
    else
        await_no_connections();
    daemon_barrier(self);

    /* tcp;ofi_rxm leaks a probe's connection that it has accepted, and not yet seen the end of. */
    expect_ok(rdzv_barrier(self->comm, NULL));
}

START_TEST(ranks_connect_only_when_they_first_talk)
{
    job_run(talk_to_one_rank, (struct settings){.size = 3, .nodes = 3},
            ARGS(provider_variables[_i]));
}
END_TEST

static uint64_t bytes_to_create(struct rank *self, struct rdzv_group *group)
{
    struct rdzv_comm_options options = comm_options(self);
    struct rdzv_comm *comm;
    uint64_t before = bytes_from_the_daemon();

    expect_ok(rdzv_comm_new(group, &options, &comm));

    uint64_t bytes = bytes_from_the_daemon() - before;
    expect_ok(rdzv_barrier(comm, NULL));
    expect_ok(rdzv_comm_free(comm));
    return bytes;
}

static void create_a_small_and_a_large_one(struct rank *self)
{
    /* A node's number, an IPv4 address and their length make 24, and heartbeats may add to that. */
    const uint64_t per_rank_max = 48;
    struct rdzv_group *pair;

    expect_ok(rdzv_group_split(self->world, self->rank / 2, 0, RDZV_DEFAULT_TIMEOUT, &pair));

    uint64_t small = bytes_to_create(self, pair), large = bytes_to_create(self, self->world);
    if (self->rank > 0 && large > small + per_rank_max * (uint64_t)(self->size - 2))
        rank_fail(__FILE__, __LINE__, "%" PRIu64 " bytes for 2 ranks, and %" PRIu64 " for %d",
                  small, large, self->size);
    expect_ok(rdzv_group_leave(pair));
}

START_TEST(the_daemon_sends_a_rank_only_an_address_for_each_other_rank)
{
    job_run(create_a_small_and_a_large_one,
            (struct settings){.size = 6, .nodes = 6, .no_comm = true}, NULL);
}
END_TEST

static void check_what_a_child_inherits(void)
{
    struct process *child = process_run(ARGS("ls", "-l", "/proc/self/fd/"), NULL);

    expect(strstr(child->out, " 2 -> "));
    if (strstr(child->out, "socket:") || strstr(child->out, "anon_inode:") ||
        strstr(child->out, "memfd:"))
        rank_fail(__FILE__, __LINE__, "the child has these:\n%s", child->out);
    process_free(child);
}

/** First while a connection is being made, and then with all of them. */
static void execute_a_child(struct rank *self)
{
    struct connection connections[CONNECTIONS_MAX];

    /* This queues behind the probe from rank 2, so rank 0 then has nothing more to accept. */
    pass_a_byte(self, 2, 0, NULL);
    pass_a_byte(self, 0, 1, check_what_a_child_inherits);
    daemon_barrier(self);

    expect_ok(rdzv_barrier(self->comm, NULL));
    expect(list_connections(connections) > 0);
    check_what_a_child_inherits();
    daemon_barrier(self);
}

START_TEST(an_executed_child_inherits_nothing_of_a_communicator)
{
    job_run(execute_a_child, (struct settings){.size = 3, .nodes = 3},
            ARGS(provider_variables[_i]));
}
END_TEST

static void free_while_the_listener_is_shared(struct rank *self)
{
    struct sockaddr_in before = {0};
    int fd = 0, listens = 0;

    expect_ok(rdzv_barrier(self->comm, NULL));
    while (getsockopt(++fd, SOL_SOCKET, SO_ACCEPTCONN, &listens, &(socklen_t){sizeof(listens)}) !=
               0 ||
           !listens)
        expect(fd < 1000);
    expect(getsockname(fd, &before, &(socklen_t){sizeof(before)}) == 0);

    /* A copy, as a forked child would have. */
    int copy = dup(fd), next = socket(AF_INET, SOCK_STREAM, 0);
    expect(copy >= 0 && next >= 0);
    expect_ok(rdzv_comm_free(self->comm));
    self->comm = NULL;
    expect(setsockopt(next, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)) == 0);
    expect(bind(next, &before, sizeof(before)) == 0 && listen(next, 1) == 0);
    expect(close(next) == 0 && close(copy) == 0);
}

START_TEST(freeing_gives_the_port_back_whoever_else_has_the_socket)
{
    job_run(free_while_the_listener_is_shared, (struct settings){.size = 2, .nodes = 2},
            ARGS(provider_variables[_i]));
}
END_TEST

/** More receives than tcp;ofi_rxm takes at once, and the first are for a rank that is silent. */
static void overfill_the_receive_queue(struct rank *self)
{
    const size_t count = 2500, size = 17000, total = (self->rank == 0 ? 2 : 1) * count;
    struct rdzv_request **requests = calloc(total, sizeof(void *));
    char *bytes = calloc(total, size);

    expect(requests && bytes);
    for (size_t i = 0; self->rank > 0 && i < total; i++)
        expect_ok(rdzv_isend(self->comm, bytes + i * size, size, 0, 0, &requests[i]));
    expect_ok(rdzv_barrier(self->comm, NULL));
    if (self->rank == 1) {
        printf("sent\n");
        expect(raise(SIGSTOP) == 0);
    }
    for (size_t i = 0; self->rank == 0 && i < total; i++)
        expect_ok(
            rdzv_irecv(self->comm, bytes + i * size, size, 1 + (i >= count), 0, &requests[i]));
    for (size_t i = 0; i < total; i++)
        expect_ok(rdzv_request_wait(&requests[i], RDZV_DEFAULT_TIMEOUT, NULL));
    free(bytes);
    free(requests);
}

START_TEST(data_that_waits_for_room_in_the_receive_queue_is_not_lost)
{
    struct daemon daemon = daemon_start(NULL);
    struct ranks ranks =
        job_start(&daemon, overfill_the_receive_queue, (struct settings){.size = 3, .nodes = 3},
                  ARGS("FI_PROVIDER=tcp"));

    process_wait_line(ranks.process[1], "sent");
    while (process_state(ranks.process[1]->pid) != 'T')
        usleep(5000);
    sleep(2);
    process_signal(ranks.process[1], SIGCONT);
    ranks_finish(&ranks);
    daemon_stop(&daemon);
}
END_TEST

void add_provider_cases(Suite *suite)
{
    TCase *tcase = suite_add_case(suite, "providers");
    const int each = ARRAY_SIZE(provider_variables);

    tcase_add_loop_test(tcase, the_faster_tcp_provider_is_the_default_and_each_is_closed_in_full, 0,
                        each);
    tcase_add_test(tcase, a_provider_with_long_addresses_short_messages_and_registration_is_obeyed);
    tcase_add_test(tcase, a_provider_that_would_take_registration_if_offered_is_not_offered_it);
    tcase_add_loop_test(tcase, nodes_with_different_versions_work_together_or_are_told_why_not, 0,
                        each);
    tcase_add_loop_test(tcase, ranks_connect_only_when_they_first_talk, 0, each);
    tcase_add_test(tcase, the_daemon_sends_a_rank_only_an_address_for_each_other_rank);
    tcase_add_loop_test(tcase, an_executed_child_inherits_nothing_of_a_communicator, 0, each);
    tcase_add_loop_test(tcase, freeing_gives_the_port_back_whoever_else_has_the_socket, 0, each);
    tcase_add_test(tcase, data_that_waits_for_room_in_the_receive_queue_is_not_lost);
}
#endif
