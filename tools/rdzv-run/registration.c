/* SPDX-License-Identifier: MIT */
/*
 * A thread keeps one request waiting at the daemon, which holds the record. The client resumes it
 * after a break. If the daemon forgets or refuses the client, the thread tries with a new one.
 */
#include "tools/rdzv-run/registration.h"

#include <poll.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "client/admin.h"
#include "common/error.h"
#include "common/text.h"
#include "common/thread.h"
#include "inspect/observer.h"

enum {
    /* The daemon logs each refusal, and a job that is gone may stay so while ranks run for days. */
    RETRY_MIN_MS = 100,
    RETRY_MAX_MS = 60 * 1000,
    REPORT_TIMEOUT_MS = 1000,
};

struct registration {
    struct rdzv_launch launch; /* Points into the two buffers. */
    struct rdzv_buffer pids, command;
    struct rdzv_observer *observer; /* NULL if there are no ranks. */
    pthread_t thread;
    int stop_fd, ended_fd;
    atomic_bool has_ended; /* Publishes the reason. */
    char reason[RDZV_ERRMSG_MAX];

    pthread_mutex_t lock; /* Guards the client's replacement, which only the thread does. */
    struct rdzv_client *client;
};

static void append_quoted(struct rdzv_buffer *out, const char *word)
{
    static const char plain[] =
        "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789%+,-./:=@_";

    if (word[0] && word[strspn(word, plain)] == '\0') {
        rdzv_buffer_append(out, word, strlen(word));
        return;
    }
    rdzv_buffer_append(out, "'", 1);
    for (; *word; word++) {
        if (*word == '\'')
            rdzv_buffer_append(out, "'\"'\"'", 5);
        else
            rdzv_buffer_append(out, word, 1);
    }
    rdzv_buffer_append(out, "'", 1);
}

/* What is past the daemon's limits is left out, so that the rest is not refused. */
static enum rdzv_status copy_record(struct registration *registration,
                                    const struct launch_record *record)
{
    struct rdzv_buffer *pids = &registration->pids, *command = &registration->command;

    for (int i = 0; i < MIN(record->ranks, RDZV_LAUNCH_RANKS_MAX); i++) {
        uint8_t pid[sizeof(uint32_t)];

        rdzv_store_u32(pid, (uint32_t)record->pids[i]);
        rdzv_buffer_append(pids, pid, sizeof(pid));
    }
    for (char **word = record->command; *word && command->size <= RDZV_COMMAND_MAX; word++) {
        if (word != record->command)
            rdzv_buffer_append(command, " ", 1);
        append_quoted(command, *word);
    }
    if (command->size > RDZV_COMMAND_MAX) {
        command->size = RDZV_COMMAND_MAX - strlen("...");
        rdzv_buffer_append(command, "...", strlen("..."));
    }
    registration->launch = (struct rdzv_launch){
        .attempt = (uint32_t)record->attempt,
        .node = (uint32_t)record->node,
        .first_rank = (uint32_t)record->first_rank,
        .pids = {pids->data, pids->size},
        .command = {command->data, command->size},
    };
    return pids->failed || command->failed ? rdzv_fail_nomem("the launch's record") : RDZV_OK;
}

/* If there is no memory for a new client, the old one fails again, and so we try again. */
static void renew_client(struct registration *registration)
{
    struct rdzv_client *old = registration->client, *fresh;

    if (rdzv_client_new_like(old, &fresh) != RDZV_OK)
        return;
    if (registration->observer)
        rdzv_observer_attach(registration->observer, fresh);
    pthread_mutex_lock(&registration->lock);
    registration->client = fresh;
    pthread_mutex_unlock(&registration->lock);
    rdzv_client_free(old);
}

static void *keep_registered(void *argument)
{
    struct registration *registration = argument;
    struct pollfd stop = {.fd = registration->stop_fd, .events = POLLIN};

    for (int delay_ms = RETRY_MIN_MS;; delay_ms = MIN(2 * delay_ms, RETRY_MAX_MS)) {
        enum rdzv_status status =
            rdzv_client_hold_launch(registration->client, &registration->launch);

        if (status == RDZV_ERR_ABORTED)
            break;
        if (status == RDZV_ERR_CANCELLED)
            return NULL;
        if (status == RDZV_ERR_EXPIRED)
            delay_ms = RETRY_MIN_MS;
        renew_client(registration);
        if (poll(&stop, 1, delay_ms) > 0)
            return NULL;
    }
    snprintf(registration->reason, sizeof(registration->reason), "%s", rdzv_errmsg());
    registration->has_ended = true;
    eventfd_write(registration->ended_fd, 1);
    return NULL;
}

static void release(struct registration *registration)
{
    rdzv_observer_free(registration->observer);
    rdzv_client_free(registration->client);
    if (registration->stop_fd >= 0)
        close(registration->stop_fd);
    if (registration->ended_fd >= 0)
        close(registration->ended_fd);
    pthread_mutex_destroy(&registration->lock);
    rdzv_buffer_free(&registration->pids);
    rdzv_buffer_free(&registration->command);
    free(registration);
}

static enum rdzv_status start(struct registration *registration, const struct daemon *daemon,
                              const struct launch_record *record)
{
    if (registration->stop_fd < 0 || registration->ended_fd < 0)
        return rdzv_fail_errno("watch the job");

    enum rdzv_status status = copy_record(registration, record);
    if (status == RDZV_OK)
        status =
            daemon_new_client(daemon, record->job, RDZV_DEFAULT_TIMEOUT, &registration->client);
    if (status == RDZV_OK && record->ranks > 0)
        status = rdzv_observer_new((uint32_t)record->first_rank, record->pids,
                                   (size_t)record->ranks, &registration->observer);
    if (status != RDZV_OK)
        return status;
    if (registration->observer)
        rdzv_observer_attach(registration->observer, registration->client);
    /* Another node may already have destroyed a temporary job. */
    if (!daemon->job || strcmp(daemon->job, record->job) != 0)
        rdzv_client_require_job(registration->client);
    return rdzv_thread_start(&registration->thread, "registration", keep_registered, registration);
}

enum rdzv_status registration_start(const struct daemon *daemon, const struct launch_record *record,
                                    struct registration **out)
{
    struct registration *registration = calloc(1, sizeof(*registration));

    *out = NULL;
    if (!registration)
        return rdzv_fail_nomem("the launch's record");
    registration->lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    registration->stop_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    registration->ended_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);

    enum rdzv_status status = start(registration, daemon, record);
    if (status == RDZV_OK)
        *out = registration;
    else
        release(registration);
    return status;
}

void registration_note_end(struct registration *registration, int local_rank,
                           enum rdzv_rank_state state, const char *note)
{
    if (registration)
        rdzv_observer_note_end(registration->observer, (size_t)local_rank, state, note);
}

int registration_fd(const struct registration *registration)
{
    return registration ? registration->ended_fd : -1;
}

const char *registration_reason(const struct registration *registration)
{
    return registration && registration->has_ended ? registration->reason : NULL;
}

void registration_free(struct registration *registration)
{
    if (!registration)
        return;
    /* If the thread replaces the client after this, it looks at stop_fd before it uses that one. */
    eventfd_write(registration->stop_fd, 1);
    pthread_mutex_lock(&registration->lock);
    rdzv_client_interrupt(registration->client);
    pthread_mutex_unlock(&registration->lock);
    pthread_join(registration->thread, NULL);
    release(registration);
}

static enum rdzv_status send_report(struct rdzv_client *client, const char *job,
                                    struct rdzv_wire_request *request)
{
    request->key = rdzv_str(job);
    return rdzv_admin_call(client, request, NULL);
}

void registration_report(const struct daemon *daemon, const char *job, enum launch_outcome outcome,
                         int exit_status, const char *message, const struct culprit *culprit)
{
    const struct rdzv_failure error = *rdzv_thread_failure();
    struct rdzv_wire_request request = {
        .op = RDZV_OP_JOB_OUTCOME,
        .number = outcome,
        .second_number = exit_status,
        .value = {message, message ? strnlen(message, RDZV_OUTCOME_MESSAGE_MAX) : 0},
        .culprit = {rdzv_str(culprit->host), culprit->rank},
    };
    struct rdzv_client *client;

    if (daemon_new_client(daemon, NULL, REPORT_TIMEOUT_MS, &client) == RDZV_OK &&
        rdzv_client_connect_once(client) == RDZV_OK &&
        send_report(client, job, &request) == RDZV_ERR_NOT_FOUND && daemon->job)
        send_report(client, daemon->job, &request);
    rdzv_client_free(client);
    rdzv_set_failure(&error);
}
