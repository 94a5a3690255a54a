/* SPDX-License-Identifier: MIT */
/* Leak test: after many short jobs, the daemon's memory and descriptors return to their level. */
#include <glob.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "client/admin.h"
#include "tests/integration/durability/host.h"

enum {
    WARM_UP_JOBS = 500,
    JOBS = 10000,
    RESIDENT_SLACK = 512 * 1024, /* About 50 bytes a job. */
};

struct level {
    uint64_t charged, resident, descriptors;
};

static uint64_t number_after(const char *text, const char *prefix)
{
    assert_contains(text, prefix);
    return strtoull(strstr(text, prefix) + strlen(prefix), NULL, 10);
}

/* Returns the number that follows @p prefix in the answer. */
static uint64_t ask(struct rdzv_client *admin, const struct rdzv_wire_request *request,
                    const char *prefix)
{
    struct rdzv_value json;

    assert_ok(rdzv_admin_call(admin, request, &json));

    uint64_t number = number_after(json.data, prefix);
    rdzv_value_free(&json);
    return number;
}

static struct level measure(struct rdzv_client *admin)
{
    pid_t pid = the_daemon.process->pid;
    struct level level = {.charged = ask(admin, REQUEST(STATUS), "\"memory\":")};
    char *status = read_file(formatted("/proc/%d/status", pid), NULL);
    glob_t found;

    level.resident = number_after(status, "RssAnon:") * 1024;
    free(status);
    ck_assert_int_eq(glob(formatted("/proc/%d/fd/*", pid), 0, NULL, &found), 0);
    level.descriptors = found.gl_pathc;
    globfree(&found);
    return level;
}

/* The job's one rank joins, stores and waits, and never cleans up. */
static int start_rank(const char *job, int number)
{
    const int id[RDZV_CLIENT_ID_SIZE / sizeof(int)] = {number};
    int fd = raw_client_with(
        host.listen,
        &(struct rdzv_hello){.client_id = {id, sizeof(id)}, .connection = 1, .job = rdzv_str(job)});

    raw_send_request(fd, REQUEST(WAIT, .id = 1, .timeout_ms = RDZV_NEVER,
                                 .items = {1, rdzv_mem("\1\0\0\0w", 5)}));
    raw_send_request(fd, REQUEST(PUSH, .id = 2, .key = rdzv_str("q"), .value = rdzv_str(job)));
    raw_send_request(fd, REQUEST(JOIN, .id = 3, .timeout_ms = RDZV_NEVER,
                                 .join = {.name = rdzv_str("world"), .size = 1}));
    for (int i = 0; i < 2; i++)
        ck_assert_int_eq(raw_read_answer(fd).status, RDZV_OK);
    return fd;
}

static void run_job(struct rdzv_client *admin, int number)
{
    const char *name = formatted("job-%d", number);
    const struct rdzv_list option = {1, rdzv_mem("\x09\0\0\0torch=yes", 13)};
    int rank = start_rank(name, number);

    if (number % 20 == 0) {
        int torch =
            greet((int)ask(admin, REQUEST(JOB_CREATE, .key = rdzv_str(name), .items = option),
                           "\"MASTER_PORT\":\""));

        SAY(torch, "bns", TORCH_WAIT, 1, "/w");
        close(torch);
    }
    ask(admin, REQUEST(JOB_DESTROY, .key = rdzv_str(name)), "{");
    raw_await_close(rank);
}

/* Sanitizers quarantine freed memory. AddressSanitizer looks for leaks when the daemon stops. */
static bool resident_size_means_something(void)
{
    char *status = read_file(formatted("/proc/%d/status", the_daemon.process->pid), NULL);
    bool has_shadow_memory = number_after(status, "VmSize:") > UINT32_MAX;

    free(status);
    return !has_shadow_memory;
}

START_TEST(memory_and_descriptors_return_to_their_level)
{
    struct rdzv_client *admin;

    /* With sync=never, the journal's thread holds no extra descriptor for long. */
    boot(ARGS("--sync=never", "--compact-after=256K", "--torch-port-rest=0", "--max-history=32K"));
    assert_ok(rdzv_admin_new(NULL, &admin));

    struct level start = measure(admin);
    for (int i = 0; i < WARM_UP_JOBS; i++)
        run_job(admin, i);
    start.resident = measure(admin).resident;
    for (int i = 0; i < JOBS; i++)
        run_job(admin, WARM_UP_JOBS + i);

    /* The last job's keys, and a compaction, may take a moment more. */
    uint64_t deadline = rdzv_now_ms() + PROCESS_WAIT_MS / 4;
    struct level end;
    do
        end = measure(admin);
    while ((end.charged != start.charged || end.descriptors != start.descriptors) &&
           rdzv_now_ms() < deadline);

    ck_assert_uint_eq(end.charged, start.charged);
    ck_assert_uint_eq(end.descriptors, start.descriptors);
    if (resident_size_means_something())
        ck_assert_uint_le(end.resident, start.resident + RESIDENT_SLACK);
    ck_assert_uint_lt(file_size(host.journal), 1 << 20);
    printf("%d jobs: resident bytes went from %llu to %llu\n", JOBS,
           (unsigned long long)start.resident, (unsigned long long)end.resident);
    rdzv_client_free(admin);
}
END_TEST

void add_churn_tests(Suite *suite)
{
    add_test(suite, memory_and_descriptors_return_to_their_level, 1);
}
