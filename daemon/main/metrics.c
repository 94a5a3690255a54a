/* SPDX-License-Identifier: MIT */
/*
 * Publishes only totals. Anybody may read the metrics, so they name no job or user, and their
 * cardinality does not depend on what users do.
 */
#include "daemon/main/metrics.h"

#include <inttypes.h>
#include <sys/resource.h>
#include <time.h>

#include "common/stderr_writer.h"
#include "daemon/core/job.h"
#include "daemon/core/launch.h"
#include "daemon/core/waiter.h"

static void describe(struct rdzv_buffer *out, const char *name, const char *type, const char *help)
{
    rdzv_buffer_printf(out, "# HELP %s %s\n# TYPE %s %s\n", name, help, name, type);
}

static void gauge(struct rdzv_buffer *out, const char *name, double value, const char *help)
{
    describe(out, name, "gauge", help);
    rdzv_buffer_printf(out, "%s %.16g\n", name, value);
}

static void counter(struct rdzv_buffer *out, const char *name, double value, const char *help)
{
    describe(out, name, "counter", help);
    rdzv_buffer_printf(out, "%s %.16g\n", name, value);
}

static void write_state(struct core *core, struct rdzv_buffer *out)
{
    size_t waiting_jobs = 0;
    uint64_t longest_wait_ms = 0;
    uint64_t largest_memory = 0;
    struct table_link *link;

    TABLE_FOREACH (link, &core->jobs) {
        const struct job *job = container_of(link, struct job, by_name);
        const struct waiter *oldest = waiter_oldest_live(job);
        uint64_t call_ms = reports_longest_call_ms(job);

        largest_memory = MAX(largest_memory, job->account->used);
        waiting_jobs += oldest || call_ms > 0;
        longest_wait_ms = MAX(longest_wait_ms, call_ms);
        longest_wait_ms = MAX(longest_wait_ms, oldest ? core->now_ms - oldest->since_ms : 0);
    }

    gauge(out, "rdzv_uptime_seconds", (double)(core->now_ms - core->started_ms) / 1e3,
          "Time for which the daemon has served.");
    gauge(out, "rdzv_jobs", (double)core->jobs.count, "Jobs, the default one included.");
    gauge(out, "rdzv_waiting_jobs", (double)waiting_jobs,
          "Jobs in which a client waits, in the daemon or for over a second in a collective.");
    gauge(out, "rdzv_longest_wait_seconds", (double)longest_wait_ms / 1e3,
          "Age of the oldest wait in any job.");
    gauge(out, "rdzv_clients", (double)core->connected_clients, "Connected clients.");
    gauge(out, "rdzv_connections",
          (double)(core->counters.connections_accepted - core->counters.connections_closed),
          "Open connections, greeted or not.");
    gauge(out, "rdzv_waits", (double)(core->waiter_count - core->launch_count),
          "Requests that wait for keys or ranks.");
    gauge(out, "rdzv_launchers", (double)core->launch_count, "Launchers that run ranks.");
    gauge(out, "rdzv_memory_bytes", (double)core->memory->used, "Memory held for all jobs.");
    gauge(out, "rdzv_memory_limit_bytes", (double)core->settings->max_memory,
          "The setting max-memory.");
    gauge(out, "rdzv_largest_job_memory_bytes", (double)largest_memory,
          "Memory of the job that has the most.");
    gauge(out, "rdzv_job_memory_limit_bytes", (double)core->settings->max_job_memory,
          "The setting max-job-memory.");
}

static void write_hangs(const struct core *core, struct rdzv_buffer *out)
{
    size_t stuck_jobs = 0;
    uint64_t longest_ms = 0;
    const struct job *job;

    LIST_FOREACH (job, &core->waiting_families, in_waiting_families) {
        uint64_t hung_ms = reports_hung_ms(job);

        stuck_jobs += hung_ms > 0;
        longest_ms = MAX(longest_ms, hung_ms);
    }
    gauge(out, "rdzv_stuck_jobs", (double)stuck_jobs,
          "Jobs whose ranks have waited for stuck-after, for others that make no progress.");
    gauge(out, "rdzv_longest_hang_seconds", (double)longest_ms / 1e3,
          "Time for which any of those has been stuck.");
    counter(out, "rdzv_hangs_total", (double)core->counters.hangs, "Times that a job got stuck.");
}

static void write_counters(const struct counters *counters, struct rdzv_buffer *out)
{
    counter(out, "rdzv_requests_total", (double)counters->requests, "Requests received.");
    counter(out, "rdzv_request_errors_total", (double)counters->requests_refused,
            "Requests refused for a reason other than an absent key.");
    counter(out, "rdzv_denials_total", (double)counters->denials, "Denials of access.");
    counter(out, "rdzv_jobs_created_total", (double)counters->jobs_created, "Jobs created.");
    counter(out, "rdzv_ranks_lost_total", (double)counters->ranks_lost, "Ranks lost.");
    counter(out, "rdzv_failures_total", (double)counters->failures,
            "Joins, rounds and groups that failed.");
    describe(out, "rdzv_launch_outcomes_total", "counter",
             "Outcomes that launchers have reported.");
    for (enum launch_outcome outcome = 0; outcome < LAUNCH_OUTCOME_COUNT; outcome++)
        rdzv_buffer_printf(out, "rdzv_launch_outcomes_total{outcome=\"%s\"} %" PRIu64 "\n",
                           launch_outcome_name(outcome), counters->launches[outcome]);
    counter(out, "rdzv_launchers_lost_total", (double)counters->launchers_lost,
            "Launchers that died or fell silent.");
    counter(out, "rdzv_connections_accepted_total", (double)counters->connections_accepted,
            "Connections accepted.");
    describe(out, "rdzv_connections_dropped_total", "counter",
             "Connections closed for what they sent or failed to send.");
    rdzv_buffer_printf(out,
                       "rdzv_connections_dropped_total{protocol=\"native\"} %" PRIu64 "\n"
                       "rdzv_connections_dropped_total{protocol=\"torch\"} %" PRIu64 "\n",
                       counters->connections_dropped, counters->torch_connections_dropped);
}

static void write_process(struct rdzv_buffer *out)
{
    struct timespec cpu;
    struct rlimit descriptors;

    counter(out, "rdzv_log_lines_dropped_total", (double)stderr_writer_dropped(),
            "Log lines that standard error did not take.");
    if (clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &cpu) == 0)
        counter(out, "process_cpu_seconds_total", (double)cpu.tv_sec + (double)cpu.tv_nsec / 1e9,
                "User and system CPU time. The daemon serves on one thread.");
    if (getrlimit(RLIMIT_NOFILE, &descriptors) == 0)
        gauge(out, "process_max_fds", (double)descriptors.rlim_cur,
              "The limit on open files. Each connection takes one.");
}

static void write_role(const struct loop *loop, const struct standby *standby,
                       struct rdzv_buffer *out)
{
    gauge(out, "rdzv_standby", loop->core->is_standby,
          "1 for the standby, 0 for the active daemon.");
    gauge(out, "rdzv_storage_stalled", storage_is_stalled(loop, standby),
          "1 while shared storage keeps this daemon from answering, or from taking over.");
    counter(out, "rdzv_takeovers_total", (double)standby->takeovers,
            "Times that this daemon has become the active one of a pair.");
}

void metrics_write(const struct loop *loop, const struct standby *standby, struct rdzv_buffer *out)
{
    describe(out, "rdzv_build_info", "gauge", "Always 1. The label is the daemon's version.");
    rdzv_buffer_printf(out, "rdzv_build_info{version=\"%s\"} 1\n", PACKAGE_VERSION);
    write_role(loop, standby, out);
    if (!loop->core->is_standby) {
        write_state(loop->core, out);
        write_hangs(loop->core, out);
        write_counters(&loop->core->counters, out);
    }
    write_process(out);
}
