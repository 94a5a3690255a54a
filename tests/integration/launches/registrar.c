/* SPDX-License-Identifier: MIT */
/*
 * A launcher without ranks, for tests to suspend and kill: "registrar JOB [WORD...]". RDZV_JOB is
 * the job that the user named. It prints why its job ended and exits with 3, or at SIGTERM reports
 * a failure and exits with 0.
 */
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/signalfd.h>

#include "tools/rdzv-run/registration.h"

int main(int argc, char **argv)
{
    struct daemon daemon = {.job = getenv("RDZV_JOB")};
    const char *endpoint = getenv("RDZV_ENDPOINT");
    const pid_t pids[] = {7001, 7002};
    struct registration *registration;
    sigset_t signals;

    if (argc < 2 || !endpoint)
        return 2;
    snprintf(daemon.endpoint, sizeof(daemon.endpoint), "%s", endpoint);
    sigemptyset(&signals);
    sigaddset(&signals, SIGTERM);
    sigprocmask(SIG_BLOCK, &signals, NULL);

    const struct launch_record record = {
        .job = argv[1], .first_rank = 4, .ranks = 2, .pids = pids, .command = argv + 2};
    if (registration_start(&daemon, &record, &registration) != RDZV_OK)
        return 1;
    fputs("started\n", stderr);

    struct pollfd events[] = {{.fd = registration_fd(registration), .events = POLLIN},
                              {.fd = signalfd(-1, &signals, SFD_CLOEXEC), .events = POLLIN}};
    while (poll(events, 2, -1) < 0)
        continue;
    if (events[0].revents)
        puts(registration_reason(registration));
    registration_free(registration);
    if (events[0].revents)
        return 3;
    registration_report(&daemon, record.job, LAUNCH_FAILED, 9, "rank 5:\nboom",
                        &(struct culprit){0});
    return 0;
}
