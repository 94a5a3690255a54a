/* SPDX-License-Identifier: MIT */
/*
 * The thread polls the daemon for long waits, which disturbs no rank, and confirms one with a
 * diagnosis. The ranks' clocks run on while they are suspended or the daemon is away. So the watch
 * also keeps its own bound on when a hang can have begun, and acts only if both say so.
 */
#include "tools/rdzv-run/hang.h"

#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "client/private.h"
#include "common/clock.h"
#include "common/thread.h"
#include "common/units.h"
#include "tools/diagnose/diagnose.h"
#include "tools/diagnose/json_fields.h"
#include "tools/rdzv-run/report.h"

enum {
    POLL_MS = 250,
    RETRY_MAX_MS = 30 * 1000,
    REQUEST_TIMEOUT_MS = 5000,
    /* A launcher or a daemon that stalls for less is only busy. */
    STALL_MS = 1000,
    /*
     * Routine diagnoses find the ranks that cannot report, or are all stopped. They begin this far
     * apart, and the interval doubles up to half the timeout.
     */
    ROUTINE_FIRST_MS = 2000,
    FIRST_REPORT_MS = 2000, /* From when the ranks have met. */
    /* By then even a program that is slow to start has had something to report. */
    START_UP_MS = 2 * 60 * 1000,
};

enum state {
    WATCHING,
    CANCELLED,
    HUNG,
};

struct hang_monitor {
    struct nodes *nodes;
    const struct attempt_job *job;
    uint64_t timeout_ms;
    pthread_t thread;
    int cancel_fd, hung_fd;
    _Atomic enum state state;

    /* The rest is the thread's, until it is joined. */
    struct rdzv_client *admin;
    uint64_t suspended_ms; /* How far that client's run clock was behind at the last look. */
    uint64_t sound_at_ms;  /* No hang that counts began earlier. */
    bool has_seen_wait;    /* In the last diagnosis. The daemon alone knows only of some waits. */
    uint64_t routine_due_ms, routine_interval_ms;
    bool all_were_stopped;   /* In the last diagnosis. */
    uint64_t blind_since_ms; /* Since when no rank has reported though it should; or 0. */
    char message[RDZV_ERRMSG_MAX];
    struct culprit culprit;
};

static bool leave_watching(struct hang_monitor *watch, enum state state)
{
    return atomic_compare_exchange_strong(&watch->state, &(enum state){WATCHING}, state);
}

static bool is_cancelled(void *context)
{
    return ((struct hang_monitor *)context)->state == CANCELLED;
}

static bool was_suspended(struct hang_monitor *watch)
{
    uint64_t run_ms = rdzv_client_now(watch->admin), before_ms = watch->suspended_ms;

    watch->suspended_ms = rdzv_now_ms() - run_ms;
    return watch->suspended_ms >= before_ms + STALL_MS;
}

/* Once in a launch, however many attempts it has. */
static void warn(const char *problem, const char *detail)
{
    static bool has_warned;

    if (!has_warned)
        report("--hang-timeout %s: %s", problem, detail);
    has_warned = true;
}

/* Ranks that have written keys, and wait for none, have met. */
static void warn_if_blind(struct hang_monitor *watch, const struct diagnosis *diagnosis,
                          const struct known_waits *waits)
{
    const struct verdict *verdict = &diagnosis->verdict;
    uint64_t now_ms = rdzv_now_ms();
    bool have_met = number_of(diagnosis->report, "keys") > 0;
    bool seems_blind = verdict->idle_ms == RDZV_NEVER && waits->store_ms == 0 &&
                       (have_met || now_ms - watch->job->since_ms >= START_UP_MS);

    watch->blind_since_ms = seems_blind ? watch->blind_since_ms ?: now_ms : 0;
    if (verdict->blind_note)
        warn("cannot see every rank's collectives", verdict->blind_note);
    else if (seems_blind && now_ms - watch->blind_since_ms >= FIRST_REPORT_MS)
        warn("cannot see the ranks' collectives",
             "no rank reports any; PyTorch needs the package rdzv in its Python, and "
             "RDZV_WATCH must not be 0");
}

static uint64_t hung_for_ms(struct hang_monitor *watch, const struct verdict *verdict,
                            const struct known_waits *waits)
{
    /* Ranks that are all stopped are suspended, and may have been so until just now. */
    bool is_excused = was_suspended(watch) || verdict->all_are_stopped || watch->all_were_stopped;

    watch->all_were_stopped = verdict->all_are_stopped;
    /* Without stacks, a wait for keys may be a side thread's. It counts while no rank works. */
    uint64_t store_ms = verdict->knows_a_stack ? 0 : MIN(waits->store_ms, verdict->idle_ms);

    return is_excused ? 0 : MAX(verdict->hung_ms, store_ms);
}

/* Without stacks, only the daemon describes a wait for keys. */
static const char *headline_of(const struct hang_monitor *watch, const struct diagnosis *diagnosis)
{
    const json_t *line = diagnosis->verdict.hung_ms >= watch->timeout_ms
                             ? diagnosis->verdict.headline
                             : json_array_get(json_object_get(diagnosis->report, "verdict"), 0);

    return json_string_value(line) ?: "ranks wait";
}

static void print_diagnosis(const struct hang_monitor *watch, json_t *diagnosis)
{
    struct rdzv_buffer text = {0};

    rdzv_buffer_printf(&text,
                       "the job has hung for %s (--hang-timeout), so its ranks are stopped:\n",
                       RDZV_DURATION(watch->timeout_ms));
    diagnosis_render(&text, diagnosis);
    rdzv_buffer_append(&text, "", 1);
    if (!text.failed)
        report_lines((const char *)text.data);
    rdzv_buffer_free(&text);
}

static void declare_hang(struct hang_monitor *watch, const struct diagnosis *diagnosis)
{
    const struct verdict *verdict = &diagnosis->verdict;
    int rank = -1;

    if (!leave_watching(watch, HUNG))
        return;
    json_unpack(verdict->stuck, "{s[{si}]}", "missing", "rank", &rank);
    watch->culprit = culprit_at(verdict->host, rank);
    snprintf(watch->message, sizeof(watch->message), "hung for %s (--hang-timeout): %.900s",
             RDZV_DURATION(watch->timeout_ms), headline_of(watch, diagnosis));
    print_diagnosis(watch, diagnosis->report);
    /* First, so that the other nodes and the daemon's log have the cause before its effects. */
    nodes_abort(watch->nodes, watch->message, false);
    eventfd_write(watch->hung_fd, 1);
}

static bool is_overdue(const struct hang_monitor *watch)
{
    return rdzv_now_ms() - watch->sound_at_ms >= watch->timeout_ms;
}

static void schedule_routine(struct hang_monitor *watch, uint64_t interval_ms)
{
    watch->routine_interval_ms = MIN(interval_ms, watch->timeout_ms / 2);
    watch->routine_due_ms = rdzv_after(rdzv_now_ms(), watch->routine_interval_ms);
}

static enum rdzv_status diagnose(struct hang_monitor *watch, const struct known_waits *waits,
                                 bool suspects_hang)
{
    struct diagnosis diagnosis;
    enum rdzv_status status =
        diagnose_job(watch->admin, watch->job->name, suspects_hang, &diagnosis);

    if (status == RDZV_OK) {
        uint64_t now_ms = rdzv_now_ms();
        uint64_t hung_ms = hung_for_ms(watch, &diagnosis.verdict, waits);

        watch->has_seen_wait = hung_ms > 0;
        watch->sound_at_ms = MAX(watch->sound_at_ms, now_ms - MIN(hung_ms, now_ms));
        if (suspects_hang && hung_ms >= watch->timeout_ms)
            declare_hang(watch, &diagnosis);
        else
            warn_if_blind(watch, &diagnosis, waits);
    }
    diagnosis_free(&diagnosis);
    schedule_routine(watch, 2 * watch->routine_interval_ms);
    return status;
}

static enum rdzv_status look(struct hang_monitor *watch)
{
    uint64_t asked_ms = rdzv_now_ms();
    struct known_waits waits;
    enum rdzv_status status = diagnose_waits(watch->admin, watch->job->name, &waits);

    if (status != RDZV_OK)
        return status;
    if (was_suspended(watch) || rdzv_now_ms() - asked_ms >= STALL_MS)
        watch->sound_at_ms = rdzv_now_ms();

    bool is_long = MAX(waits.call_ms, waits.store_ms) >= watch->timeout_ms;
    bool suspects_hang = (is_long || watch->has_seen_wait) && is_overdue(watch);
    if (suspects_hang || rdzv_now_ms() >= watch->routine_due_ms)
        return diagnose(watch, &waits, suspects_hang);
    return RDZV_OK;
}

/* The daemon forgets a client when it restarts, or when this launcher is suspended for long. */
static void recover(struct hang_monitor *watch, enum rdzv_status status)
{
    struct rdzv_client *fresh;

    watch->sound_at_ms = rdzv_now_ms();
    if (status == RDZV_ERR_DENIED || status == RDZV_ERR_UNSUPPORTED || status == RDZV_ERR_PROTOCOL)
        warn("cannot look at the job", rdzv_errmsg());
    if (rdzv_client_new_like(watch->admin, &fresh) != RDZV_OK)
        return;
    rdzv_client_free(watch->admin);
    watch->admin = fresh;
    watch->suspended_ms = 0;
}

static void *keep_watch(void *argument)
{
    struct hang_monitor *watch = argument;
    struct pollfd cancel = {.fd = watch->cancel_fd, .events = POLLIN};
    uint64_t pause_ms = POLL_MS;

    rdzv_thread_set_interrupt((struct rdzv_interrupt){is_cancelled, watch});
    while (watch->state == WATCHING && poll(&cancel, 1, (int)pause_ms) <= 0) {
        enum rdzv_status status = look(watch);

        if (status != RDZV_OK && watch->state == WATCHING)
            recover(watch, status);
        /* The daemon logs each refusal. */
        pause_ms = status == RDZV_OK ? POLL_MS
                                     : MIN(2 * pause_ms, MIN(watch->timeout_ms / 2, RETRY_MAX_MS));
    }
    return NULL;
}

static void release(struct hang_monitor *watch)
{
    rdzv_client_free(watch->admin);
    if (watch->cancel_fd >= 0)
        close(watch->cancel_fd);
    if (watch->hung_fd >= 0)
        close(watch->hung_fd);
    free(watch);
}

static enum rdzv_status start(struct hang_monitor *watch)
{
    if (watch->cancel_fd < 0 || watch->hung_fd < 0)
        return rdzv_fail_errno("watch for a hang");

    enum rdzv_status status =
        daemon_new_client(watch->job->daemon, NULL, REQUEST_TIMEOUT_MS, &watch->admin);
    if (status != RDZV_OK)
        return status;
    return rdzv_thread_start(&watch->thread, "hang-monitor", keep_watch, watch);
}

enum rdzv_status hang_monitor_start(struct nodes *nodes, const struct attempt_job *job,
                                    struct hang_monitor **out)
{
    *out = NULL;
    if (nodes->options->hang_timeout_ms == RDZV_NEVER || (nodes->group && nodes->node != 0))
        return RDZV_OK;

    struct hang_monitor *watch = malloc(sizeof(*watch));
    if (!watch)
        return rdzv_fail_nomem("--hang-timeout");
    *watch = (struct hang_monitor){
        .nodes = nodes,
        .job = job,
        .timeout_ms = nodes->options->hang_timeout_ms,
        .cancel_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK),
        .hung_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK),
        .sound_at_ms = rdzv_now_ms(),
    };
    schedule_routine(watch, ROUTINE_FIRST_MS);

    enum rdzv_status status = start(watch);
    if (status == RDZV_OK)
        *out = watch;
    else
        release(watch);
    return status;
}

int hang_monitor_fd(const struct hang_monitor *watch)
{
    return watch ? watch->hung_fd : -1;
}

void hang_monitor_cancel(struct hang_monitor *watch)
{
    if (watch && leave_watching(watch, CANCELLED))
        eventfd_write(watch->cancel_fd, 1);
}

/* Whatever the ranks did once they were stopped, as exit with 0, is an effect of the hang. */
void hang_monitor_finish(struct hang_monitor *watch, struct outcome *outcome)
{
    if (!watch)
        return;
    hang_monitor_cancel(watch);
    pthread_join(watch->thread, NULL);
    if (watch->state == HUNG && outcome) {
        outcome->status = EXIT_HUNG;
        outcome->blame = BLAME_HANG;
        outcome->was_interrupted = true;
        outcome->culprit = watch->culprit;
        outcome->names_node = true;
        outcome->last_lines[0] = '\0';
        snprintf(outcome->message, sizeof(outcome->message), "%s", watch->message);
    }
    release(watch);
}
