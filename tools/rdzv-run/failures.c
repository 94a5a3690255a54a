/* SPDX-License-Identifier: MIT */
/*
 * The order of exits does not show which failure caused the others. The daemon knows, if the ranks
 * use librdzv. Otherwise the ranks' last words and the times of their tracebacks have to do.
 */
#include "tools/rdzv-run/failures.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/clock.h"
#include "common/memory_headroom.h"
#include "tools/rdzv-run/descendants.h"

enum {
    /* An older traceback is of an exception that the rank survived. */
    TRACEBACK_TO_EXIT_MAX_MS = 10 * 1000,
    /* A killed process loses its connections some time before it can be reaped. */
    KILL_TO_EXIT_MS = 1000,
};

/* What Gloo, NCCL and PyTorch's store say when the process at the other end has gone. */
static const char *const signs_of_a_lost_peer[] = {
    "Connection closed by peer",        "Connection reset by peer",     "remote process exited",
    "Connection closed by remote peer", "Connection was likely closed",
};

struct suspect {
    const struct rank_failure *failure;
    enum blame blame;
    uint64_t began_ms;
};

enum rdzv_status failures_init(struct failures *failures, const struct nodes *nodes)
{
    *failures = (struct failures){
        .nodes = nodes,
        .list = calloc((size_t)nodes->options->ranks, sizeof(*failures->list)),
        .oom_kills = rdzv_oom_kills(),
    };
    return failures->list ? RDZV_OK : rdzv_fail_nomem("the list of ranks");
}

void failures_free(struct failures *failures)
{
    free(failures->list);
}

/* A rank that cannot be run is reported twice, so the list may be full. */
void failures_add(struct failures *failures, const struct keeper_event *event,
                  bool was_told_to_stop)
{
    if (failures->count < failures->nodes->options->ranks)
        failures->list[failures->count++] =
            (struct rank_failure){*event, rdzv_now_ms(), was_told_to_stop};
}

void failures_ask_daemon(struct failures *failures, const struct attempt_job *job, pid_t keeper)
{
    failures->cause = cause_find(job);

    pid_t rank = child_leading_to(failures->cause.pid, keeper);
    failures->lost_pid = rank ? rank : failures->cause.pid;
}

static bool is_lost_rank(const struct failures *failures, const struct keeper_event *event)
{
    return failures->lost_pid > 0 && event->pid == failures->lost_pid;
}

/* The kernel only counts its victims. A wrapper script passes the signal on in its status. */
enum rdzv_rank_state failures_describe_end(const struct failures *failures, int wait_status,
                                           char out[END_TEXT_MAX])
{
    if (exit_status_of(wait_status) == EXIT_SIGNAL_BASE + SIGKILL &&
        rdzv_oom_kills() > failures->oom_kills) {
        snprintf(out, END_TEXT_MAX, "was killed for lack of memory");
        return RDZV_RANK_KILLED_FOR_MEMORY;
    }
    describe_end(out, wait_status);
    return RDZV_RANK_ENDED;
}

int failures_describe(const struct failures *failures, const struct keeper_event *event,
                      char out[RDZV_ERRMSG_MAX])
{
    const struct nodes *nodes = failures->nodes;
    int rank = nodes->first_rank + event->rank;
    char text[END_TEXT_MAX];

    if (event->type == RANK_NOT_STARTED) {
        snprintf(out, RDZV_ERRMSG_MAX, "cannot start rank %d: %s; see ulimit -a", rank,
                 strerror(event->code));
        return EXIT_LAUNCHER;
    }
    if (event->type == RANK_NOT_RUN) {
        const char *program = nodes->options->program[0];
        bool is_here = event->code == ENOENT && !strchr(program, '/') && access(program, F_OK) == 0;

        snprintf(out, RDZV_ERRMSG_MAX, "cannot run \"%s\": %s%s", RDZV_ESCAPED(rdzv_str(program)),
                 strerror(event->code),
                 is_here ? " in PATH; for the one here, put ./ or its interpreter before it" : "");
        return event->code == ENOENT ? EXIT_NOT_FOUND : EXIT_CANNOT_RUN;
    }

    failures_describe_end(failures, event->code, text);
    /* With several nodes, the host is named before the message. */
    int length = snprintf(out, RDZV_ERRMSG_MAX, "rank %d (pid %d) %s%s%s", rank, event->pid, text,
                          nodes->group ? "" : " on ", nodes->group ? "" : own_host_name());
    /* A rank that is stopped or stuck never exits, so only the daemon can name it. */
    if (failures->cause.is_known && !is_lost_rank(failures, event))
        snprintf(out + length, RDZV_ERRMSG_MAX - (size_t)length, "; before that, %.700s",
                 failures->cause.message);
    return exit_status_of(event->code);
}

static bool has_lost_a_peer(struct output *output, int local_rank)
{
    char lines[OUTPUT_LAST_LINES_SIZE];

    output_last_lines(output, local_rank, lines, sizeof(lines));
    for (size_t i = 0; i < ARRAY_SIZE(signs_of_a_lost_peer); i++) {
        if (strcasestr(lines, signs_of_a_lost_peer[i]))
            return true;
    }
    return false;
}

static struct suspect examine(const struct failures *failures, const struct rank_failure *failure,
                              struct output *output)
{
    const struct keeper_event *event = &failure->event;
    struct suspect suspect = {failure, BLAME_FOLLOWER, failure->at_ms};
    uint64_t traceback_ms = output_traceback_ms(output, event->rank);

    if (event->type != RANK_ENDED)
        return suspect;
    if (failure->was_told_to_stop)
        suspect.blame = BLAME_STOPPED;
    else if (is_lost_rank(failures, event))
        suspect.blame = BLAME_LOST_RANK;
    else if (WIFSIGNALED(event->code) && WTERMSIG(event->code) == SIGKILL)
        suspect.began_ms -= KILL_TO_EXIT_MS;
    else if (has_lost_a_peer(output, event->rank))
        suspect.blame = BLAME_PEER_GONE;
    /* Python prints the traceback before it closes its connections, and may exit much later. */
    if (traceback_ms > 0 && traceback_ms + TRACEBACK_TO_EXIT_MAX_MS >= failure->at_ms)
        suspect.began_ms = MIN(suspect.began_ms, traceback_ms);
    return suspect;
}

static struct suspect find_first(const struct failures *failures, struct output *output)
{
    struct suspect first = examine(failures, failures->list, output);

    for (int i = 1; first.failure->event.type == RANK_ENDED && i < failures->count; i++) {
        struct suspect each = examine(failures, &failures->list[i], output);

        if (each.blame > first.blame ||
            (each.blame == first.blame && each.began_ms < first.began_ms))
            first = each;
    }
    return first;
}

static void quote_last_lines(const struct nodes *nodes, struct output *output, int local_rank,
                             char out[OUTPUT_LAST_LINES_SIZE])
{
    const char *log = output_stderr_log(output, local_rank);
    int length = snprintf(out, OUTPUT_LAST_LINES_SIZE,
                          "the end of the standard error of rank %d on %s%s%s%s:\n",
                          nodes->first_rank + local_rank, own_host_name(), log[0] ? " (see " : "",
                          rdzv_escape((char[1024]){0}, 1024, rdzv_str(log)), log[0] ? ")" : "");

    output_last_lines(output, local_rank, out + length, OUTPUT_LAST_LINES_SIZE - (size_t)length);
    if (!out[length])
        out[0] = '\0';
}

void failures_conclude(const struct failures *failures, struct output *output,
                       struct outcome *outcome)
{
    struct suspect first = find_first(failures, output);
    const struct keeper_event *event = &first.failure->event;

    outcome->status = failures_describe(failures, event, outcome->message);
    outcome->failed_at_ms = first.began_ms;
    outcome->blame = first.blame;
    outcome->culprit = failures->cause.culprit.host[0]
                           ? failures->cause.culprit
                           : culprit_at(own_host_name(), failures->nodes->first_rank + event->rank);
    if (event->type == RANK_ENDED)
        quote_last_lines(failures->nodes, output, event->rank, outcome->last_lines);
    else
        outcome->next = MAX(outcome->next, NEXT_LEAVE);
}
