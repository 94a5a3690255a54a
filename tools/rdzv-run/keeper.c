/* SPDX-License-Identifier: MIT */
/* The keeper is forked from a threaded process, so it allocates nothing and takes no lock. */
#include "tools/rdzv-run/keeper.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/error.h"
#include "tools/rdzv-run/descendants.h"
#include "tools/rdzv-run/inherited.h"
#include "tools/rdzv-run/report.h"

struct order {
    enum keeper_target target;
    int signal;
};

/* The keeper's own view. */
struct keep {
    const struct keeper_plan *plan;
    pid_t self;
    pid_t *pids; /* By rank; 0 once reaped. */
    int channel;
    int deaths;  /* A signalfd for SIGCHLD. */
    int gate[2]; /* A pipe. Ranks wait to exec until it closes. */
};

static void tell(const struct keep *keep, enum keeper_news news, int rank, pid_t pid, int code)
{
    struct keeper_event event = {.news = news, .rank = rank, .pid = pid, .code = code};

    /* If the launcher is gone, the next read of the channel says so. */
    send(keep->channel, &event, sizeof(event), MSG_NOSIGNAL);
}

static bool connect_streams(const struct keeper_plan *plan, int rank)
{
    if (plan->first_rank + rank > 0) {
        int nothing = open("/dev/null", O_RDONLY | O_CLOEXEC);

        if (nothing < 0 || dup2(nothing, STDIN_FILENO) < 0)
            return false;
    }
    return !plan->labels || labels_redirect(plan->labels, rank);
}

static _Noreturn void become_rank(const struct keep *keep, int rank)
{
    const struct keeper_plan *plan = keep->plan;
    char byte;

    close(keep->gate[1]);
    if (prctl(PR_SET_PDEATHSIG, SIGKILL) != 0 || !connect_streams(plan, rank) ||
        read(keep->gate[0], &byte, 1) != 0 || getppid() != keep->self) {
        tell(keep, RANK_NOT_STARTED, rank, getpid(), errno);
        _exit(EXIT_LAUNCHER);
    }
    environment_set_rank(plan->environment, plan->first_rank + rank, rank);
    inherited_restore();
    execvpe(plan->program[0], plan->program, plan->environment->variables);
    tell(keep, RANK_NOT_RUN, rank, getpid(), errno);
    _exit(EXIT_CANNOT_RUN);
}

static bool start_ranks(struct keep *keep)
{
    for (int rank = 0; rank < keep->plan->ranks; rank++) {
        pid_t pid = fork();

        if (pid == 0)
            become_rank(keep, rank);
        if (pid < 0) {
            tell(keep, RANK_NOT_STARTED, rank, 0, errno);
            return false;
        }
        keep->pids[rank] = pid;
    }
    /* Only now: the ranks had to inherit the launcher's group and terminal. */
    setsid();
    if (keep->plan->labels)
        labels_close_pipes(keep->plan->labels);
    close(keep->gate[1]);
    return true;
}

/* Returns what waitpid() does. */
static pid_t reap(struct keep *keep, pid_t which)
{
    int status;
    pid_t pid = waitpid(which, &status, WNOHANG);

    for (int rank = 0; pid > 0 && rank < keep->plan->ranks; rank++) {
        if (keep->pids[rank] == pid) {
            keep->pids[rank] = 0;
            tell(keep, RANK_ENDED, rank, pid, status);
        }
    }
    return pid;
}

/* Returns whether any child is left. */
static bool reap_all(struct keep *keep)
{
    struct signalfd_siginfo first;
    pid_t reaped;

    /* waitpid() goes by age, but merged signals keep the sender of the first. */
    if (read(keep->deaths, &first, sizeof(first)) == sizeof(first) && first.ssi_pid > 0)
        reap(keep, (pid_t)first.ssi_pid);
    while ((reaped = reap(keep, -1)) > 0)
        continue;
    return reaped == 0;
}

static void signal_ranks(const struct keep *keep, int signal)
{
    for (int rank = 0; rank < keep->plan->ranks; rank++) {
        if (keep->pids[rank] > 0)
            kill(keep->pids[rank], signal);
    }
}

/* Returns false once the launcher has closed the channel, or died. */
static bool obey(const struct keep *keep)
{
    struct order order;

    if (recv(keep->channel, &order, sizeof(order), 0) != sizeof(order))
        return false;
    /* Without /proc the ranks, at least, are known. */
    if (order.target == TO_RANKS || descendants_signal(order.signal) == 0)
        signal_ranks(keep, order.signal);
    return true;
}

static void watch(struct keep *keep)
{
    struct pollfd events[] = {{.fd = keep->deaths, .events = POLLIN},
                              {.fd = keep->channel, .events = POLLIN}};

    for (;;) {
        if (poll(events, ARRAY_SIZE(events), -1) < 0)
            continue;
        if (events[0].revents && !reap_all(keep))
            return;
        if (events[1].revents && !obey(keep))
            return;
    }
}

static bool prepare(struct keep *keep)
{
    sigset_t signals;

    sigfillset(&signals);
    pthread_sigmask(SIG_SETMASK, &signals, NULL);
    sigemptyset(&signals);
    sigaddset(&signals, SIGCHLD);
    keep->deaths = signalfd(-1, &signals, SFD_CLOEXEC | SFD_NONBLOCK);
    keep->self = getpid();
    /* So that whoever kills rdzv-run by name leaves us to clear up. */
    prctl(PR_SET_NAME, "rdzv-keeper");
    return keep->deaths >= 0 && pipe2(keep->gate, O_CLOEXEC) == 0 &&
           prctl(PR_SET_CHILD_SUBREAPER, 1) == 0;
}

static _Noreturn void become_keeper(struct keep *keep)
{
    if (!prepare(keep))
        tell(keep, RANK_NOT_STARTED, 0, 0, errno);
    else if (start_ranks(keep))
        watch(keep);
    signal_ranks(keep, SIGKILL);
    descendants_kill();
    _exit(EXIT_SUCCESS);
}

static enum rdzv_status fork_keeper(struct keeper *keeper, struct keep *keep)
{
    enum rdzv_status status = RDZV_OK;
    int ends[2];

    /* If the keeper is killed, its orphans come to us. */
    if (prctl(PR_SET_CHILD_SUBREAPER, 1) != 0 ||
        socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) != 0)
        return rdzv_fail_errno("prepare to start the ranks");
    keeper->channel = ends[0];
    keep->channel = ends[1];
    keeper->pid = fork();
    if (keeper->pid == 0) {
        close(keeper->channel);
        become_keeper(keep);
    }
    if (keeper->pid < 0) {
        status = rdzv_fail_errno("start a process");
        close(keeper->channel);
    }
    close(keep->channel);
    return status;
}

enum rdzv_status keeper_start(struct keeper *keeper, const struct keeper_plan *plan)
{
    struct keep keep = {.plan = plan, .pids = calloc((size_t)plan->ranks, sizeof(pid_t))};

    if (!keep.pids)
        return rdzv_fail_nomem("the list of ranks");

    enum rdzv_status status = fork_keeper(keeper, &keep);
    free(keep.pids);
    return status;
}

bool keeper_next(struct keeper *keeper, struct keeper_event *event)
{
    ssize_t size;

    /* A keeper that leaves an order unread causes one ECONNRESET, ahead of its last events. */
    while ((size = recv(keeper->channel, event, sizeof(*event), 0)) < 0 &&
           (errno == EINTR || errno == ECONNRESET))
        continue;
    return size == sizeof(*event);
}

void keeper_signal(struct keeper *keeper, enum keeper_target target, int signal)
{
    struct order order = {.target = target, .signal = signal};

    /* Never blocking, since the keeper may be blocked on telling us something. */
    send(keeper->channel, &order, sizeof(order), MSG_NOSIGNAL | MSG_DONTWAIT);
}

enum rdzv_status keeper_finish(struct keeper *keeper)
{
    char text[END_TEXT_MAX];
    int status = 0;

    close(keeper->channel);
    while (waitpid(keeper->pid, &status, 0) < 0 && errno == EINTR)
        continue;
    if (status == 0)
        return RDZV_OK;
    descendants_kill();
    return rdzv_fail(RDZV_ERR_SYSTEM, "the ranks' parent process (pid %d) %s, and they with it",
                     keeper->pid, describe_end(text, status));
}
