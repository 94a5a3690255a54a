/* SPDX-License-Identifier: MIT */
/* Starts a job's processes, which get its settings and body in a variable, as hexadecimal. */
#include "tests/gpu/cases/job.h"

#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "tests/gpu/cases/memory.h"

#define JOB_VARIABLE "RDZV_TEST_JOB"

enum {
    VARIABLES_MAX = 16,
    SMALL_STAGING = 8 << 10,
    WAIT_MS = 50000, /* Only a hang reaches this timeout, which is below the test's own. */
};

struct job {
    intptr_t body; /* An offset from job_start(), which is the same in every process. */
    struct settings settings;
};

struct thread {
    pthread_t id;
    body_fn *body;
    struct rank rank;
};

void rank_fail(const char *file, int line, const char *format, ...)
{
    char text[2048];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(text, sizeof(text), format, arguments);
    va_end(arguments);
    fprintf(stderr, "%s:%d: %s\n", file, line, text);
    _exit(EXIT_FAILURE);
}

void check_outcome(const char *file, int line, enum rdzv_status status, enum rdzv_status expected,
                   const char *text)
{
    if (status != expected || (text && !strstr(rdzv_errmsg(), text)))
        rank_fail(file, line, "expected %s (%s), but got %s (%s)", rdzv_strerror(expected),
                  text ? text : "", rdzv_strerror(status), status == RDZV_OK ? "" : rdzv_errmsg());
}

bool is_full_run(void)
{
    const char *value = getenv("RDZV_TEST_FULL");

    return value && strcmp(value, "1") == 0;
}

struct rdzv_comm_options comm_options(const struct rank *self)
{
    struct rdzv_comm_options options = RDZV_COMM_OPTIONS_INIT;

    options.memory = memory_kind;
    options.transport = self->settings.transport;
    options.staging_size = self->settings.default_staging ? 0 : SMALL_STAGING;
    options.timeout_ms = self->settings.timeout_ms;
    return options;
}

void daemon_barrier(struct rank *self)
{
    expect_ok(rdzv_group_barrier(self->world, RDZV_DEFAULT_TIMEOUT));
}

static bool say_yes(void *context)
{
    (void)context;
    return true;
}

void set_interrupted(bool interrupted)
{
    rdzv_thread_set_interrupt((struct rdzv_interrupt){.check = interrupted ? say_yes : NULL});
}

static void join(struct rank *self)
{
    struct rdzv_client_options client = RDZV_CLIENT_OPTIONS_INIT;
    struct rdzv_group_options group = RDZV_GROUP_OPTIONS_INIT;
    char node[32];

    client.timeout_ms = WAIT_MS;
    expect_ok(rdzv_client_new(&client, &self->client));
    expect_ok(rdzv_client_connect(self->client));

    snprintf(node, sizeof(node), "node%d", self->rank % MAX(self->settings.nodes, 1));
    group.node = self->settings.real_nodes ? NULL : node;
    group.rank = self->rank;
    group.group_size = self->size;
    group.resume_grace_ms = self->settings.resume_grace_ms;
    expect_ok(rdzv_group_join(self->client, &group, &self->world));
}

static void *run_rank(void *argument)
{
    struct thread *thread = argument;
    struct rank *self = &thread->rank;
    struct rdzv_comm_options options = comm_options(self);

    memory_attach(self);
    join(self);
    if (!self->settings.no_comm)
        expect_ok(rdzv_comm_new(self->world, &options, &self->comm));
    thread->body(self);
    expect_ok(rdzv_comm_free(self->comm));
    expect_ok(rdzv_group_leave(self->world));
    rdzv_client_free(self->client);
    memory_detach(self);
    return NULL;
}

static struct job read_job(void)
{
    const char *text = getenv(JOB_VARIABLE);
    uint8_t bytes[sizeof(struct job)];
    struct job job;

    expect(text && strlen(text) == 2 * sizeof(bytes));
    for (size_t i = 0; i < sizeof(bytes); i++)
        bytes[i] = (uint8_t)strtoul((char[]){text[2 * i], text[2 * i + 1], 0}, NULL, 16);
    memcpy(&job, bytes, sizeof(job));
    return job;
}

static void run_process(int process, int process_count)
{
    struct job job = read_job();
    struct thread threads[JOB_SIZE_MAX];
    int first = process * job.settings.threads;
    int count = MIN(job.settings.threads, job.settings.size - first);

    (void)process_count;
    memory_start_process(process, &job.settings);
    for (int i = 0; i < count; i++) {
        threads[i] = (struct thread){
            .body = (body_fn *)((intptr_t)job_start + job.body),
            .rank = {.settings = job.settings, .rank = first + i, .size = job.settings.size},
        };
        expect(pthread_create(&threads[i].id, NULL, run_rank, &threads[i]) == 0);
    }
    for (int i = 0; i < count; i++)
        expect(pthread_join(threads[i].id, NULL) == 0);
}

static int count_processes(struct settings settings)
{
    return howmany(settings.size, MAX(settings.threads, 1));
}

struct process *job_start_process(const struct daemon *daemon, body_fn *body,
                                  struct settings settings, int process, const char *const *env)
{
    settings.threads = MAX(settings.threads, 1);

    struct job job = {(intptr_t)body - (intptr_t)job_start, settings};
    uint8_t bytes[sizeof(job)];
    char hex[2 * sizeof(job) + 1];
    memcpy(bytes, &job, sizeof(job));
    for (size_t i = 0; i < sizeof(job); i++)
        snprintf(hex + 2 * i, 3, "%02x", bytes[i]);

    /* NCCL would otherwise listen on the machine's network. */
    const char *variables[VARIABLES_MAX] = {formatted(JOB_VARIABLE "=%s", hex),
                                            "NCCL_SOCKET_IFNAME=lo", "NCCL_RAS_ENABLE=0",
                                            "GPU_DOUBLE_LEAKS=fail"};
    for (size_t count = 4; env && *env; env++) {
        ck_assert_uint_lt(count, VARIABLES_MAX - 1);
        variables[count++] = *env;
    }
    ck_assert_int_le(settings.size, JOB_SIZE_MAX);
    return rank_start(run_process, process, count_processes(settings), daemon->endpoint, variables);
}

struct ranks job_start(const struct daemon *daemon, body_fn *body, struct settings settings,
                       const char *const *env)
{
    struct ranks ranks = {.size = count_processes(settings)};

    for (int i = 0; i < ranks.size; i++)
        ranks.process[i] = job_start_process(daemon, body, settings, i, env);
    return ranks;
}

void job_run(body_fn *body, struct settings settings, const char *const *env)
{
    struct daemon daemon = daemon_start(NULL);
    struct ranks ranks = job_start(&daemon, body, settings, env);

    ranks_finish(&ranks);
    daemon_stop(&daemon);
}

void job_await(const struct ranks *ranks, const char *text)
{
    for (int i = 0; i < ranks->size; i++) {
        if (ranks->process[i])
            process_wait_line(ranks->process[i], text);
    }
}
