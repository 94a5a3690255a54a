/* SPDX-License-Identifier: MIT */
/*
 * The order of exits does not show which failure caused the others. The daemon knows, if the ranks
 * use librdzv. A Python rank prints its traceback before it closes its connections.
 */
#include "tools/rdzv-run/failures.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>

#include "common/clock.h"
#include "tools/rdzv-run/descendants.h"
#include "tools/rdzv-run/report.h"

/* An older traceback is of an exception that the rank survived. */
enum {
    TRACEBACK_TO_EXIT_MAX_MS = 10 * 1000
};

enum rdzv_status failures_init(struct failures *failures, const struct nodes *nodes)
{
    *failures = (struct failures){
        .nodes = nodes,
        .list = calloc((size_t)nodes->options->ranks, sizeof(*failures->list)),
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
        snprintf(out, RDZV_ERRMSG_MAX, "cannot run \"%s\": %s",
                 RDZV_ESCAPED(rdzv_str(nodes->options->program[0])), strerror(event->code));
        return event->code == ENOENT ? EXIT_NOT_FOUND : EXIT_CANNOT_RUN;
    }

    /* With several nodes, the host is named before the message. */
    int length = snprintf(out, RDZV_ERRMSG_MAX, "rank %d (pid %d) %s%s%s", rank, event->pid,
                          describe_end(text, event->code), nodes->group ? "" : " on ",
                          nodes->group ? "" : own_host_name());
    /* A rank that is stopped or stuck never exits, so only the daemon can name it. */
    if (failures->cause.is_known && !is_lost_rank(failures, event))
        snprintf(out + length, RDZV_ERRMSG_MAX - (size_t)length, "; before that, %.700s",
                 failures->cause.message);
    return exit_status_of(event->code);
}

static uint64_t began_ms(const struct rank_failure *failure, struct output *output)
{
    uint64_t traceback_ms = output_traceback_ms(output, failure->event.rank);
    bool is_fatal = !failure->was_told_to_stop && traceback_ms > 0 &&
                    traceback_ms + TRACEBACK_TO_EXIT_MAX_MS >= failure->at_ms;

    return is_fatal ? MIN(traceback_ms, failure->at_ms) : failure->at_ms;
}

static const struct rank_failure *find_first(const struct failures *failures, struct output *output)
{
    const struct rank_failure *first = failures->list;

    if (first->event.type != RANK_ENDED || first->was_told_to_stop)
        return first;
    for (int i = 0; i < failures->count; i++) {
        const struct rank_failure *each = &failures->list[i];

        if (each->was_told_to_stop)
            break;
        if (is_lost_rank(failures, &each->event))
            return each;
        if (began_ms(each, output) < began_ms(first, output))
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
    const struct nodes *nodes = failures->nodes;
    const struct rank_failure *first = find_first(failures, output);
    /* Nothing can have buried what a job's only rank printed. */
    bool is_in_view = !nodes->group && nodes->world_size == 1 && !output_stderr_log(output, 0)[0];

    outcome->status = failures_describe(failures, &first->event, outcome->message);
    outcome->failed_at_ms = began_ms(first, output);
    if (!first->was_told_to_stop && is_lost_rank(failures, &first->event))
        outcome->blame = BLAME_LOST_RANK;
    if (first->event.type != RANK_ENDED)
        outcome->next = MAX(outcome->next, NEXT_LEAVE);
    else if (!is_in_view)
        quote_last_lines(nodes, output, first->event.rank, outcome->last_lines);
}
