/* SPDX-License-Identifier: MIT */
/* Probes a job, copies its reports a page in each turn, and announces the verdict. */
#include "daemon/net/hang_watch.h"

#include <stdatomic.h>
#include <stdlib.h>

#include "common/clock.h"
#include "common/thread.h"
#include "daemon/commands/hang.h"
#include "daemon/core/events.h"
#include "daemon/core/job.h"
#include "daemon/core/rank_reports.h"
#include "daemon/report/rank_pages.h"
#include "diagnosis/verdict.h"

enum {
    SCAN_PERIOD_MS = 200,
    THREAD_POLL_MS = 20,
    RECHECK_MS = 1000,
    PROBE_EXPIRY_MS = 2 * RDZV_PROBE_PATIENCE_MS, /* As when other jobs' verdicts came first. */
};

struct inquiry {
    char job[RDZV_NAME_MAX + 1]; /* It may end meanwhile, so no pointer to it is kept. */
    uint64_t instance;
    struct rdzv_buffer reports;
    uint64_t cursor;
    uint64_t copied_ms;

    bool has_thread;
    pthread_t thread;
    atomic_bool is_done;
    enum rdzv_status status;
    struct verdict verdict;
};

static void *reach_verdict(void *argument)
{
    struct inquiry *inquiry = argument;
    const struct verdict_options options = {.job = inquiry->job};

    inquiry->status = verdict_reach(rdzv_mem(inquiry->reports.data, inquiry->reports.size),
                                    &options, &inquiry->verdict);
    rdzv_buffer_free(&inquiry->reports);
    atomic_store(&inquiry->is_done, true);
    return NULL;
}

void hang_watch_stop(struct hang_watch *watch)
{
    struct inquiry *inquiry = watch->inquiry;

    if (!inquiry)
        return;
    if (inquiry->has_thread)
        pthread_join(inquiry->thread, NULL);
    verdict_free(&inquiry->verdict);
    rdzv_buffer_free(&inquiry->reports);
    free(inquiry);
    watch->inquiry = NULL;
}

static void announce(struct job *job, const struct verdict *verdict)
{
    const char *line = json_string_value(verdict->headline);

    job->core->counters.hangs++;
    log_line(job->core->logger, RDZV_LOG_WARNING, "job %s: stuck: %s", job->name, line);
    /* After a restart the hang is found again, and must not count twice against its host. */
    if (!events_have_hang_within(job, verdict->hung_ms))
        core_note_hang(job, verdict->host, line);
}

static void conclude(const struct inquiry *inquiry, struct job *job, uint64_t stuck_after_ms)
{
    uint64_t now_ms = job->core->now_ms;
    /* The calls may have ended, or the job have been reset, while the thread ran. */
    uint64_t hung_ms = MIN(inquiry->verdict.hung_ms, reports_longest_family_call_ms(job));

    if (inquiry->status != RDZV_OK)
        return;
    if (hung_ms < stuck_after_ms) {
        /* The missing ranks make progress. A look costs them, so the next is not soon. */
        job->hang.next_look_ms =
            rdzv_after(now_ms, MAX(stuck_after_ms - hung_ms, stuck_after_ms / 4));
        return;
    }
    job->hang.found_ms = job->hang.seen_ms = inquiry->copied_ms;
    job->hang.hung_ms = hung_ms;
    job->hang.next_look_ms = now_ms;
    announce(job, &inquiry->verdict);
}

/* Returns false if the inquiry is over. After a failure, the job's next look tries again. */
static bool go_on(struct inquiry *inquiry, struct core *core, uint64_t stuck_after_ms)
{
    struct job *job = job_find(core, rdzv_str(inquiry->job));

    if (inquiry->has_thread && !atomic_load(&inquiry->is_done))
        return true;
    if (!job || job->instance != inquiry->instance)
        return false;
    if (inquiry->has_thread) {
        conclude(inquiry, job, stuck_after_ms);
        return false;
    }
    report_rank_page(&inquiry->reports, job, true, &inquiry->cursor);
    if (inquiry->reports.failed || inquiry->cursor != 0)
        return !inquiry->reports.failed;
    inquiry->copied_ms = core->now_ms;
    inquiry->has_thread =
        rdzv_thread_start(&inquiry->thread, "rdzvd-verdict", reach_verdict, inquiry) == RDZV_OK;
    return inquiry->has_thread;
}

static void begin_inquiry(struct hang_watch *watch, struct job *job)
{
    job->hang.next_look_ms = rdzv_after(job->core->now_ms, watch->stuck_after_ms);
    watch->inquiry = calloc(1, sizeof(*watch->inquiry));
    if (watch->inquiry) {
        memcpy(watch->inquiry->job, job->name, sizeof(job->name));
        watch->inquiry->instance = job->instance;
    }
}

/*
 * If none of the ranks that wait has answered, the job is suspended or cut off, and it is not known
 * to wait any longer. Its time starts again at the first probe that they do answer.
 */
static void end_probe(struct hang_watch *watch, struct job *job)
{
    struct hang *hang = &job->hang;
    bool is_suspended = !reports_waiter_has_answered(job);

    if (is_suspended || hang->was_suspended)
        hang->watched_ms = job->core->now_ms;
    else
        begin_inquiry(watch, job);
    hang->was_suspended = is_suspended;
    hang->probed_ms = 0;
}

static void look_at(struct hang_watch *watch, struct job *job)
{
    struct hang *hang = &job->hang;
    uint64_t now_ms = job->core->now_ms;
    uint64_t waited_ms =
        MIN(reports_longest_family_call_ms(job), RDZV_LONG_CALL_MS + now_ms - hang->watched_ms);
    bool is_stuck = reports_hung_ms(job) > 0;

    if (is_stuck)
        hang->seen_ms = now_ms;
    if (is_stuck || waited_ms < watch->stuck_after_ms) {
        hang->probed_ms = 0;
        hang->next_look_ms =
            now_ms + (is_stuck ? RECHECK_MS : MIN(RECHECK_MS, watch->stuck_after_ms - waited_ms));
    } else if (!hang->probed_ms || now_ms - hang->probed_ms > PROBE_EXPIRY_MS) {
        hang->probed_ms = now_ms;
        reports_probe(job, RDZV_PROBE_STACKS);
    } else if (!watch->inquiry && (now_ms - hang->probed_ms >= RDZV_PROBE_PATIENCE_MS ||
                                   reports_count_unanswered(job) == 0)) {
        end_probe(watch, job);
    }
}

uint64_t hang_watch_run(struct hang_watch *watch, struct core *core, uint64_t stuck_after_ms)
{
    struct job *job;

    if (watch->stuck_after_ms != stuck_after_ms) {
        watch->stuck_after_ms = stuck_after_ms;
        LIST_FOREACH (job, &core->waiting_families, in_waiting_families)
            job->hang.next_look_ms = core->now_ms;
    }
    if (watch->inquiry && !go_on(watch->inquiry, core, stuck_after_ms)) {
        hang_watch_stop(watch);
        watch->next_scan_ms = 0;
    }
    if (core->now_ms >= watch->next_scan_ms) {
        watch->next_scan_ms = core->now_ms + SCAN_PERIOD_MS;
        LIST_FOREACH (job, &core->waiting_families, in_waiting_families) {
            if (core->now_ms >= job->hang.next_look_ms)
                look_at(watch, job);
        }
    }
    if (watch->inquiry)
        return core->now_ms + (watch->inquiry->has_thread ? THREAD_POLL_MS : 0);
    return LIST_EMPTY(&core->waiting_families) ? RDZV_NEVER : watch->next_scan_ms;
}
