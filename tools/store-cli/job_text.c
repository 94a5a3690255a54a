/* SPDX-License-Identifier: MIT */
/* What `job show` prints: the verdict, and then the job's launchers, groups, waits and children. */
#include "tools/store-cli/job_text.h"

#include "diagnosis/stacks.h"
#include "tools/diagnose/diagnose.h"
#include "tools/store-cli/layout.h"

static const struct column child_columns[] = {
    {"NAME", "name", AS_IS},       {"AGE", "age_ms", AS_DURATION},
    {"CLIENTS", "clients", AS_IS}, {"OLDEST WAIT", "oldest_wait_ms", AS_DURATION},
    {"STATE", "state", AS_IS},     {0},
};
static const struct column launcher_columns[] = {
    {"NODE", "node", AS_IS},
    {"HOST", "host", AS_IS},
    {"PID", "pid", AS_IS},
    {"ATTEMPT", "attempt_number", AS_IS},
    {"AGE", "age_ms", AS_DURATION},
    {"RANKS", "ranks", AS_RANKS},
    {"THEIR PIDS", "ranks", AS_PIDS},
    {"COMMAND", "command", AS_IS},
    {0},
};
static const struct column member_columns[] = {
    {"RANK", "rank", AS_IS},
    {"HOST", "host", AS_IS},
    {"PID", "pid", AS_IS},
    {"STATE", "state", AS_IS},
    {"LAST CONTACT", "last_contact_ms", AS_DURATION},
    {"DOING", "doing", AS_IS},
    {0},
};
static const struct column wait_columns[] = {
    {"WAITED", "waited_ms", AS_DURATION},
    {"HOST", "host", AS_IS},
    {"PID", "pid", AS_IS},
    {"CALL", "op", AS_IS},
    {"ABSENT KEYS", "keys", AS_QUOTED_LIST},
    {0},
};

/* The failure's message numbers the rank within its group, so add the world rank if it differs. */
static void put_world_rank(struct rdzv_buffer *out, json_t *failure)
{
    json_t *rank = json_array_get(json_object_get(failure, "ranks"), 0);
    json_t *world_rank = json_object_get(failure, "world_rank");

    if (rank && json_is_integer(world_rank) && !json_equal(rank, world_rank))
        rdzv_buffer_printf(out, " (its rank %lld is world rank %lld)", json_integer_value(rank),
                           json_integer_value(world_rank));
}

static void put_outcome(struct rdzv_buffer *out, json_t *report)
{
    json_t *outcome = json_object_get(report, "last_outcome");

    if (!json_is_object(outcome))
        return;
    put(out, "\n  last outcome, ", outcome, "age_ms", AS_DURATION);
    put(out, " ago: ", outcome, "outcome", AS_IS);
    if (number_of(outcome, "exit_status") != 0)
        put(out, " with status ", outcome, "exit_status", AS_IS);
    if (!json_equal(json_object_get(outcome, "job"), json_object_get(report, "name")))
        put(out, " in ", outcome, "job", AS_IS);
    put(out, " (launcher on ", outcome, "launcher_host", AS_IS);
    put(out, ", pid ", outcome, "launcher_pid", AS_IS);
    rdzv_buffer_printf(out, ")");
    if (json_string_length(json_object_get(outcome, "message")) > 0)
        put(out, ": ", outcome, "message", AS_IS);
}

static void put_summary(struct rdzv_buffer *out, json_t *report)
{
    json_t *failure = json_object_get(report, "last_failure");
    json_t *launch = json_object_get(report, "launch");

    put(out, "\njob ", report, "name", AS_IS);
    put(out, ": ", report, "state", AS_IS);
    if (is_child(report))
        put(out, ", child of ", report, "parent", AS_IS);
    put(out, ", owner ", report, "owner", AS_USER);
    put(out, ", age ", report, "age_ms", AS_DURATION);
    if (launch) {
        put(out, "\n  in the daemon of launch ", launch, "pid", AS_IS);
        put(out, ", at ", launch, "endpoint", AS_IS);
    }
    put(out, "\n  clients ", report, "clients", AS_IS);
    put(out, ", keys ", report, "keys", AS_IS);
    put(out, ", memory ", report, "memory", AS_SIZE);
    if (number_of(report, "torch_port") > 0)
        put(out, ", PyTorch port ", report, "torch_port", AS_IS);
    put(out, "\n  ttl ", report, "ttl_ms", AS_TIMEOUT);
    put(out, ", peer-timeout ", report, "peer_timeout_ms", AS_TIMEOUT);
    put(out, ", resume-grace ", report, "resume_grace_ms", AS_TIMEOUT);
    if (json_is_object(failure)) {
        put(out, "\n  last failure, ", failure, "age_ms", AS_DURATION);
        put(out, " ago: ", failure, "message", AS_IS);
        put_world_rank(out, failure);
    }
    put_outcome(out, report);
    if (number_of(report, "unanswered_probes") > 0)
        put(out, "\n  members that did not answer just now: ", report, "unanswered_probes", AS_IS);
    rdzv_buffer_printf(out, "\n");
}

static void put_group(struct rdzv_buffer *out, json_t *group)
{
    put(out, "\ngroup \"", group, "name", AS_IS);
    put(out, "\": ", group, "state", AS_IS);
    put(out, ", size ", group, "size", AS_IS);
    put(out, ", generation ", group, "generation", AS_IS);
    if (json_string_length(json_object_get(group, "attempt")) > 0)
        put(out, ", attempt ", group, "attempt", AS_IS);
    if (json_is_string(json_object_get(group, "failure")))
        put(out, "\n  failure: ", group, "failure", AS_IS);
    put_world_rank(out, json_object_get(group, "failure_detail"));
    rdzv_buffer_printf(out, "\n");
    put_table(out, "  ", member_columns, group, "members");
}

static void put_groups_and_waits(struct rdzv_buffer *out, json_t *report)
{
    json_t *groups = json_object_get(report, "groups");

    for (size_t i = 0; i < json_array_size(groups); i++)
        put_group(out, json_array_get(groups, i));
    if (omitted_from(report, "groups") > 0)
        rdzv_buffer_printf(out, "\nand %lld more groups\n", omitted_from(report, "groups"));
    if (json_array_size(json_object_get(report, "waits")) > 0) {
        rdzv_buffer_printf(out, "\nwaits for keys\n");
        put_table(out, "  ", wait_columns, report, "waits");
    }
}

static void put_job(struct rdzv_buffer *out, json_t *report)
{
    json_t *at_abort = json_object_get(report, "at_abort");

    put_summary(out, report);
    if (json_array_size(json_object_get(report, "launchers")) > 0) {
        rdzv_buffer_printf(out, "\nlaunchers\n");
        put_table(out, "  ", launcher_columns, report, "launchers");
    }
    put_groups_and_waits(out, report);
    if (json_is_object(at_abort)) {
        rdzv_buffer_printf(out, "\nJust before the abort:\n");
        diagnosis_render(out, at_abort);
        put_groups_and_waits(out, at_abort);
    }
}

/* The verdict covers the children. The daemon gives detail for the first few of them. */
void render_job(struct rdzv_buffer *out, json_t *answer)
{
    json_t *children = json_object_get(answer, "children");
    json_t *stacks = json_object_get(answer, "stacks");

    diagnosis_render(out, answer);
    if (stacks && !stacks_are_known(stacks))
        rdzv_buffer_printf(out, "no rank has a Python stack that could be read\n");
    put_job(out, answer);
    if (json_array_size(children) > 0) {
        rdzv_buffer_printf(out, "\nchildren\n");
        put_table(out, "  ", child_columns, answer, "children");
    }
    for (size_t i = 0; i < json_array_size(children); i++) {
        if (json_object_get(json_array_get(children, i), "groups"))
            put_job(out, json_array_get(children, i));
    }
}
