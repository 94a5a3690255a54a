/* SPDX-License-Identifier: MIT */
/* librdzv-server (rdzv/server.h): runs the service on a thread of the host program. */
#include "daemon/embedded.h"

#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "common/descriptor.h"
#include "common/error.h"
#include "common/options.h"
#include "common/thread.h"
#include "daemon/core/job.h"
#include "daemon/net/listener.h"
#include "daemon/service.h"

struct rdzv_server {
    struct service service;
    pid_t pid; /* Of the process that has the thread; 0 before the start. */
    pthread_t thread;
    int stop_fd;
    struct event *stop_event;
    char (*endpoints)[RDZV_ADDRESS_TEXT_MAX]; /* A copy: the listeners belong to the thread. */
    size_t endpoint_count;
};

const char *rdzv_server_errmsg(void)
{
    return rdzv_errmsg();
}

enum rdzv_status rdzv_server_new(const struct rdzv_server_options *given, struct rdzv_server **out)
{
    struct rdzv_server_options options;

    if (!out)
        return rdzv_fail_null("out");
    *out = NULL;

    enum rdzv_status status =
        rdzv_copy_options(&options, sizeof(options), given, "rdzv_server_options");
    if (status != RDZV_OK)
        return status;
    *out = calloc(1, sizeof(**out));
    if (!*out)
        return rdzv_fail_nomem("a server");
    service_init(&(*out)->service, options.log, options.log_context);
    (*out)->stop_fd = -1;
    return RDZV_OK;
}

static enum rdzv_status check_not_started(const struct rdzv_server *server, const char *call)
{
    if (!server)
        return rdzv_fail(RDZV_ERR_INVALID, "%s: the server is NULL", call);
    if (server->pid)
        return rdzv_fail(RDZV_ERR_INVALID, "%s: the server has already started", call);
    return RDZV_OK;
}

enum rdzv_status rdzv_server_set(struct rdzv_server *server, const char *name, const char *value)
{
    enum rdzv_status status = check_not_started(server, __func__);

    if (status != RDZV_OK)
        return status;
    if (!name || !value)
        return rdzv_fail_null("the name or the value");
    if (strcmp(name, "metrics-listen") == 0)
        return rdzv_fail(RDZV_ERR_UNSUPPORTED, "%s: only rdzvd serves metrics", name);
    return settings_set(&server->service.settings, name, value);
}

void rdzv_server_omit_job_failures(struct rdzv_server *server)
{
    server->service.settings.core.omits_job_failures = true;
}

static void *serve(void *context)
{
    struct service *service = context;

    if (loop_run(service->loop) != RDZV_OK)
        log_line(&service->logger, RDZV_LOG_ERROR, "the server has stopped: %s", rdzv_errmsg());
    return NULL;
}

static enum rdzv_status copy_endpoints(struct rdzv_server *server)
{
    const struct listener *listener;

    TAILQ_FOREACH (listener, &server->service.loop->listeners, in_loop) {
        void *grown =
            realloc(server->endpoints, (server->endpoint_count + 1) * sizeof(listener->name));

        if (!grown)
            return rdzv_fail_nomem("the server's endpoints");
        server->endpoints = grown;
        memcpy(server->endpoints[server->endpoint_count++], listener->name, sizeof(listener->name));
    }
    return RDZV_OK;
}

static enum rdzv_status start_thread(struct rdzv_server *server)
{
    struct loop *loop = server->service.loop;

    server->stop_fd = eventfd(0, EFD_CLOEXEC);
    if (server->stop_fd < 0)
        return rdzv_fail_errno("create an eventfd for the server");
    server->stop_event = event_new(loop->base, server->stop_fd, EV_READ, loop_on_stop, loop);
    if (!server->stop_event || event_add(server->stop_event, NULL) != 0)
        return rdzv_fail_errno("watch the server's eventfd");
    return rdzv_thread_start(&server->thread, "rdzv-server", serve, &server->service);
}

static void undo_start(struct rdzv_server *server)
{
    if (server->stop_event)
        event_free(server->stop_event);
    if (server->stop_fd >= 0)
        close(server->stop_fd);
    free(server->endpoints);
    server->stop_event = NULL;
    server->stop_fd = -1;
    server->endpoints = NULL;
    server->endpoint_count = 0;
    service_stop(&server->service);
}

static enum rdzv_status make_job(struct core *core, const char *name)
{
    struct job *job = job_find(core, rdzv_str(name));

    return job ? RDZV_OK
               : job_create(core, NULL, rdzv_str(name), &(struct job_options){0}, 0, &job);
}

enum rdzv_status rdzv_server_start(struct rdzv_server *server)
{
    return rdzv_server_start_with_job(server, NULL);
}

enum rdzv_status rdzv_server_start_with_job(struct rdzv_server *server, const char *job)
{
    enum rdzv_status status = check_not_started(server, "rdzv_server_start");

    if (status != RDZV_OK)
        return status;
    if (server->service.settings.state_dir)
        return rdzv_fail(RDZV_ERR_UNSUPPORTED,
                         "state-dir needs rdzvd: compacting the journal forks the process");
    if (server->service.settings.standby)
        return rdzv_fail(RDZV_ERR_UNSUPPORTED, "standby needs rdzvd, and a state-dir");
    if (!rdzv_reserve_standard_descriptors())
        return rdzv_fail_errno("open /dev/null in place of a closed standard stream");
    status = service_start(&server->service);
    if (status == RDZV_OK && job)
        status = make_job(server->service.loop->core, job);
    if (status == RDZV_OK)
        status = copy_endpoints(server);
    if (status == RDZV_OK)
        status = start_thread(server);
    if (status == RDZV_OK)
        server->pid = getpid();
    else
        undo_start(server);
    return status;
}

const char *rdzv_server_endpoint(const struct rdzv_server *server, size_t index)
{
    return server && index < server->endpoint_count ? server->endpoints[index] : NULL;
}

void rdzv_server_free(struct rdzv_server *server)
{
    /* A forked child shares the poller and the socket files, which are still the parent's. */
    if (!server || (server->pid && server->pid != getpid()))
        return;

    if (server->pid) {
        eventfd_write(server->stop_fd, 1); /* Only a counter near 2^64 could refuse it. */
        pthread_join(server->thread, NULL);
    }
    undo_start(server);
    service_finish(&server->service);
    free(server);
}
