/* SPDX-License-Identifier: MIT */
/* Other threads block all signals, so one that is blocked here can be read from a signalfd. */
#include "tools/rdzv-run/signals.h"

#include <sys/signalfd.h>
#include <unistd.h>

#include "common/error.h"
#include "tools/rdzv-run/report.h"

static struct {
    sigset_t mask, changed;
    struct sigaction actions[NSIG];
} inherited;

static sigset_t forwarded, stops;

/* The kernel drops a signal that has its default action if we are a container's first process. */
static void die_of(int signal)
{
    raise(signal);
    _exit(EXIT_SIGNAL_BASE + signal);
}

static void set_action(int signal, void (*handler)(int), unsigned flags)
{
    struct sigaction action = {.sa_handler = handler, .sa_flags = (int)flags};

    if (sigaction(signal, &action, &inherited.actions[signal]) == 0)
        sigaddset(&inherited.changed, signal);
}

static bool is_ignored(int signal)
{
    struct sigaction action;

    return sigaction(signal, NULL, &action) != 0 || action.sa_handler == SIG_IGN;
}

void signals_override(const sigset_t *more_stops)
{
    pthread_sigmask(SIG_SETMASK, NULL, &inherited.mask);
    sigemptyset(&inherited.changed);
    sigemptyset(&forwarded);
    sigemptyset(&stops);
    /* With SIGCHLD ignored, the kernel would discard the ranks' statuses. */
    set_action(SIGCHLD, SIG_DFL, 0);
    set_action(SIGPIPE, SIG_IGN, 0);
    for (int signal = 1; signal < NSIG; signal++) {
        bool is_stop = signal == SIGHUP || signal == SIGINT || signal == SIGQUIT ||
                       signal == SIGTERM || sigismember(more_stops, signal) == 1;

        if ((!is_stop && signal != SIGUSR1 && signal != SIGUSR2) || is_ignored(signal) ||
            sigismember(&inherited.changed, signal) == 1)
            continue;
        sigaddset(&forwarded, signal);
        if (is_stop)
            sigaddset(&stops, signal);
        /* An ignored signal still queues while it is blocked. */
        set_action(signal, is_stop ? die_of : SIG_IGN, is_stop ? SA_RESETHAND | SA_NODEFER : 0);
    }
}

void signals_restore(void)
{
    for (int signal = 1; signal < NSIG; signal++) {
        if (sigismember(&inherited.changed, signal) == 1)
            sigaction(signal, &inherited.actions[signal], NULL);
    }
    pthread_sigmask(SIG_SETMASK, &inherited.mask, NULL);
}

enum rdzv_status signals_catch(struct signals *signals)
{
    pthread_sigmask(SIG_BLOCK, &forwarded, &signals->mask_before);
    signals->fd = signalfd(-1, &forwarded, SFD_CLOEXEC | SFD_NONBLOCK);
    return signals->fd >= 0 ? RDZV_OK : rdzv_fail_errno("watch for signals");
}

bool signals_read(const struct signals *signals, struct received_signal *out)
{
    struct signalfd_siginfo info;

    if (read(signals->fd, &info, sizeof(info)) != sizeof(info))
        return false;
    out->number = (int)info.ssi_signo;
    out->stops = sigismember(&stops, out->number) == 1;
    out->was_typed =
        info.ssi_code == SI_KERNEL && (out->number == SIGINT || out->number == SIGQUIT);
    return true;
}

void signals_watch_only_stops(const struct signals *signals)
{
    signalfd(signals->fd, &stops, 0);
}

int signals_release(struct signals *signals)
{
    struct received_signal late;
    int stop_signal = 0;

    if (signals->fd >= 0) {
        while (signals_read(signals, &late)) {
            if (late.stops && !stop_signal)
                stop_signal = late.number;
        }
        close(signals->fd);
    }
    pthread_sigmask(SIG_SETMASK, &signals->mask_before, NULL);
    return stop_signal;
}
