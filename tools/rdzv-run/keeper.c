/* SPDX-License-Identifier: MIT */
/*
 * The keeper process, and the launcher's handle on it. The keeper is forked from a threaded
 * process, so it allocates nothing and takes no lock.
 */
#include "tools/rdzv-run/keeper.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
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

struct request {
    enum {
        SIGNAL_RANKS,
        STOP,
        FINISH
    } type;
    int signal; /* May be 0. */
};

/* Linux's PID_MAX_LIMIT. Only the pages of the bitmap that are used take memory. */
enum {
    PIDS = 4 * 1024 * 1024
};

/* What the keeper process itself holds. */
struct keeper_state {
    const struct keeper_config *config;
    pid_t self;
    pid_t *pids; /* By rank; 0 once reaped. */
    int running;
    bool is_stopping, launcher_has_died;
    int socket;
    int sigchld_fd;    /* A signalfd for SIGCHLD. */
    int start_pipe[2]; /* Ranks wait to exec until it closes, so all start or none. */
};

static uint8_t has_had_sigterm[PIDS / CHAR_BIT]; /* By pid. */

/* A peer that closes with a message unread causes one ECONNRESET before its own last messages. */
static bool receive(int socket, void *message, size_t size)
{
    ssize_t count;

    while ((count = recv(socket, message, size, 0)) < 0 && (errno == EINTR || errno == ECONNRESET))
        continue;
    return count == (ssize_t)size;
}

static void send_event(const struct keeper_state *state, enum keeper_event_type type, int rank,
                       pid_t pid, int code)
{
    struct keeper_event event = {.type = type, .rank = rank, .pid = pid, .code = code};

    /* If the launcher is gone, the next read of the socket says so. */
    send(state->socket, &event, sizeof(event), MSG_NOSIGNAL);
}

bool keeper_close_input(void)
{
    int nothing = open("/dev/null", O_RDONLY | O_CLOEXEC);

    return nothing >= 0 && dup2(nothing, STDIN_FILENO) >= 0;
}

static _Noreturn void become_rank(const struct keeper_state *state, int rank)
{
    const struct keeper_config *config = state->config;
    char byte;

    close(state->start_pipe[1]);
    if (prctl(PR_SET_PDEATHSIG, SIGKILL) != 0 || !config->prepare(config->context, rank) ||
        read(state->start_pipe[0], &byte, 1) != 0 || getppid() != state->self) {
        send_event(state, RANK_NOT_STARTED, rank, getpid(), errno);
        _exit(EXIT_LAUNCHER);
    }
    inherited_restore();
    config->exec(config->context, rank);
    send_event(state, RANK_NOT_RUN, rank, getpid(), errno);
    _exit(EXIT_CANNOT_RUN);
}

static bool start_ranks(struct keeper_state *state)
{
    for (int rank = 0; rank < state->config->ranks; rank++) {
        pid_t pid = fork();

        if (pid == 0)
            become_rank(state, rank);
        if (pid < 0) {
            send_event(state, RANK_NOT_STARTED, rank, 0, errno);
            return false;
        }
        state->pids[rank] = pid;
        state->running++;
        send_event(state, RANK_FORKED, rank, pid, 0);
    }
    /* Not earlier, because the ranks must inherit the launcher's process group and terminal. */
    setsid();
    if (state->config->forked)
        state->config->forked(state->config->context);
    close(state->start_pipe[1]);
    return true;
}

/* Returns what waitpid() does. */
static pid_t reap(struct keeper_state *state, pid_t which)
{
    int status;
    pid_t pid = waitpid(which, &status, WNOHANG);

    for (int rank = 0; pid > 0 && rank < state->config->ranks; rank++) {
        if (state->pids[rank] == pid) {
            state->pids[rank] = 0;
            state->running--;
            send_event(state, RANK_ENDED, rank, pid, status);
        }
    }
    return pid;
}

/* Returns whether any child is left. */
static bool reap_all(struct keeper_state *state)
{
    struct signalfd_siginfo first;
    pid_t reaped;

    /* Reap the first to die first: waitpid() goes by age, but SIGCHLD keeps its first sender. */
    if (read(state->sigchld_fd, &first, sizeof(first)) == sizeof(first) && first.ssi_pid > 0)
        reap(state, (pid_t)first.ssi_pid);
    while ((reaped = reap(state, -1)) > 0)
        continue;
    return reaped == 0;
}

static void signal_ranks(const struct keeper_state *state, int signal)
{
    for (int rank = 0; rank < state->config->ranks; rank++) {
        if (state->pids[rank] > 0)
            kill(state->pids[rank], signal);
    }
}

static void terminate_once(pid_t pid)
{
    uint8_t *byte = &has_had_sigterm[pid % PIDS / CHAR_BIT], bit = (uint8_t)(1 << pid % CHAR_BIT);

    if (!(*byte & bit))
        kill(pid, SIGTERM);
    *byte |= bit;
}

/* Returns false once the launcher is done with us, or has died. */
static bool handle_request(struct keeper_state *state)
{
    struct request request;

    state->launcher_has_died = !receive(state->socket, &request, sizeof(request));
    if (state->launcher_has_died || request.type == FINISH)
        return false;
    signal_ranks(state, request.signal);
    /* Without /proc the ranks, at least, are known. */
    if (request.type == STOP && descendants_signal(SIGCONT, 0) == 0)
        signal_ranks(state, SIGCONT);
    state->is_stopping |= request.type == STOP;
    return true;
}

static void run_loop(struct keeper_state *state)
{
    struct pollfd events[] = {{.fd = state->sigchld_fd, .events = POLLIN},
                              {.fd = state->socket, .events = POLLIN}};

    for (;;) {
        if (poll(events, ARRAY_SIZE(events), -1) < 0)
            continue;
        if (events[0].revents && !reap_all(state))
            return;
        if (events[1].revents && !handle_request(state))
            return;
        if (state->is_stopping && state->running == 0)
            children_visit(terminate_once);
    }
}

static bool prepare(struct keeper_state *state)
{
    sigset_t signals;

    sigfillset(&signals);
    pthread_sigmask(SIG_SETMASK, &signals, NULL);
    sigemptyset(&signals);
    sigaddset(&signals, SIGCHLD);
    state->sigchld_fd = signalfd(-1, &signals, SFD_CLOEXEC | SFD_NONBLOCK);
    state->self = getpid();
    /* With a name of its own, the keeper survives `killall rdzv-run` and cleans up. */
    prctl(PR_SET_NAME, "rdzv-keeper");
    return state->sigchld_fd >= 0 && pipe2(state->start_pipe, O_CLOEXEC) == 0 &&
           prctl(PR_SET_CHILD_SUBREAPER, 1) == 0;
}

static _Noreturn void become_keeper(struct keeper_state *state)
{
    if (!prepare(state))
        send_event(state, RANK_NOT_STARTED, 0, 0, errno);
    else if (start_ranks(state))
        run_loop(state);
    signal_ranks(state, SIGKILL);
    descendants_kill(0);
    /* nftw() would allocate. */
    if (state->launcher_has_died && state->config->scratch)
        execl("/bin/rm", "rm", "-rf", "--", state->config->scratch, NULL);
    _exit(EXIT_SUCCESS);
}

enum rdzv_status keeper_start(struct keeper *keeper, const struct keeper_config *config)
{
    pid_t *pids = calloc((size_t)config->ranks, sizeof(*pids));
    enum rdzv_status status = RDZV_OK;
    int ends[2];

    if (!pids)
        return rdzv_fail_nomem("the list of ranks");
    /* If the keeper is killed, its orphans come to us. */
    if (prctl(PR_SET_CHILD_SUBREAPER, 1) != 0 ||
        socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) != 0) {
        status = rdzv_fail_errno("prepare to start the ranks");
        goto free_pids;
    }
    *keeper = (struct keeper){.pid = fork(), .socket = ends[0]};
    if (keeper->pid == 0) {
        close(keeper->socket);
        become_keeper(&(struct keeper_state){.config = config, .pids = pids, .socket = ends[1]});
    }
    if (keeper->pid < 0) {
        status = rdzv_fail_errno("start a process");
        close(keeper->socket);
    }
    close(ends[1]);
free_pids:
    free(pids);
    return status;
}

bool keeper_next(struct keeper *keeper, struct keeper_event *event)
{
    return receive(keeper->socket, event, sizeof(*event));
}

/* Blocking could deadlock, since the keeper may be blocked sending us an event. */
static void send_request(struct keeper *keeper, struct request request)
{
    send(keeper->socket, &request, sizeof(request), MSG_NOSIGNAL | MSG_DONTWAIT);
}

void keeper_signal(struct keeper *keeper, int signal)
{
    send_request(keeper, (struct request){SIGNAL_RANKS, signal});
}

void keeper_stop(struct keeper *keeper, int signal)
{
    send_request(keeper, (struct request){STOP, signal});
}

enum rdzv_status keeper_finish(struct keeper *keeper, pid_t spared)
{
    char text[END_TEXT_MAX];
    int status = 0;

    send_request(keeper, (struct request){FINISH, 0});
    close(keeper->socket);
    while (waitpid(keeper->pid, &status, 0) < 0 && errno == EINTR)
        continue;
    if (status == 0)
        return RDZV_OK;
    descendants_kill(spared);
    return rdzv_fail(RDZV_ERR_SYSTEM, "the ranks' parent process (pid %d) %s, and they with it",
                     keeper->pid, describe_end(text, status));
}
