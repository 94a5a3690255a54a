/* SPDX-License-Identifier: MIT */
/* The command that creates a job or a child job, or gives an existing one a PyTorch port. */
#include <inttypes.h>
#include <stdio.h>

#include "common/cidr.h"
#include "common/error.h"
#include "common/peer_timeout.h"
#include "common/units.h"
#include "daemon/commands/command.h"
#include "daemon/core/access.h"
#include "daemon/core/client.h"
#include "daemon/core/events.h"
#include "daemon/core/owner.h"
#include "daemon/core/teardown.h"
#include "daemon/report/job_report.h"

/* The command's replay input is salt << PORT_BITS | port. */
enum {
    PORT_BITS = 16
};

struct create_options {
    struct job_options options;
    bool torch;
    struct rdzv_buffer sources; /* Of struct cidr. */
    bool next_child;            /* The request's key names the parent. */

    struct rdzv_bytes name;
    struct job *parent;    /* NULL unless a child is wanted. */
    uint64_t child_number; /* The N of its name. */
    char next_name[RDZV_NAME_MAX + sizeof(".18446744073709551615")];
};

static enum rdzv_status parse_positive_duration(const char *text, uint64_t *out_ms)
{
    enum rdzv_status status = rdzv_parse_duration(text, out_ms);

    if (status == RDZV_OK && *out_ms == 0)
        return rdzv_fail(RDZV_ERR_INVALID, "bad duration \"%s\": it must be above 0", text);
    return status;
}

static enum rdzv_status parse_owner(const char *text, struct job_options *options)
{
    int64_t uid;
    enum rdzv_status status = rdzv_parse_int(text, 0, UINT32_MAX - 1, &uid);

    if (status != RDZV_OK)
        return rdzv_fail(status, "the owner must be a user ID: %s", rdzv_errmsg());
    options->has_owner = true;
    options->owner = (uint32_t)uid;
    return RDZV_OK;
}

static enum rdzv_status parse_source(const char *text, struct rdzv_buffer *sources)
{
    struct cidr range;
    enum rdzv_status status = cidr_parse(text, &range);

    if (status != RDZV_OK)
        return status;
    rdzv_buffer_append(sources, &range, sizeof(range));
    return sources->failed ? rdzv_fail_nomem("the allowed addresses in the daemon") : RDZV_OK;
}

static enum rdzv_status parse_option(struct rdzv_bytes item, struct create_options *wanted)
{
    char name[128];
    char *value = strchrnul(rdzv_escape(name, sizeof(name), item), '=');

    if (*value)
        *value++ = '\0';
    if (strcmp(name, "ttl") == 0)
        return parse_positive_duration(value, &wanted->options.ttl_ms);
    if (strcmp(name, "peer-timeout") == 0)
        return parse_positive_duration(value, &wanted->options.peer_timeout_ms);
    if (strcmp(name, "resume-grace") == 0)
        return parse_positive_duration(value, &wanted->options.resume_grace_ms);
    if (strcmp(name, "owner") == 0)
        return parse_owner(value, &wanted->options);
    if (strcmp(name, "allow") == 0)
        return parse_source(value, &wanted->sources);
    if (strcmp(name, "torch") == 0 && strcmp(value, "yes") == 0) {
        wanted->torch = true;
        return RDZV_OK;
    }
    if (strcmp(name, "child") == 0 && strcmp(value, "yes") == 0) {
        wanted->next_child = true;
        return RDZV_OK;
    }
    return rdzv_fail(RDZV_ERR_INVALID, "job create: rdzvd %s does not take the option \"%s\"",
                     PACKAGE_VERSION, RDZV_ESCAPED(item));
}

/* Members of admin-group own what they create, or their PyTorch ports would turn them away. */
static bool caller_is_default_owner(const struct call *call)
{
    const struct identity *who = &call->client->identity;
    const struct job *job = job_find(call->core, call->request->key);

    return who->role == ROLE_USER || (who->id != 0 && (!job || job->options.has_owner));
}

static enum rdzv_status parse_options(const struct call *call, struct create_options *wanted)
{
    const struct identity *who = &call->client->identity;
    struct job_options *options = &wanted->options;
    struct rdzv_bytes rest = call->request->items.encoded;
    struct rdzv_bytes item;
    enum rdzv_status status = RDZV_OK;

    while (status == RDZV_OK && rdzv_item_next(&rest, &item))
        status = parse_option(item, wanted);
    if (status == RDZV_OK && !call->core->replaying)
        status = rdzv_check_peer_timeout(options->peer_timeout_ms);
    if (status != RDZV_OK)
        return status;
    if (wanted->sources.size > 0 && !wanted->torch)
        return rdzv_fail(RDZV_ERR_INVALID, "job create: --allow is about the port of --torch");
    if (who->role == ROLE_USER && options->has_owner && options->owner != who->id)
        return access_deny(call->core, who, "choose the owner of", call->request->key);
    return RDZV_OK;
}

/* A number is never used twice, so a rank of an old attempt cannot stray into a new one. */
static enum rdzv_status name_next_child(const struct call *call, struct create_options *wanted)
{
    struct job *parent = job_find(call->core, call->request->key);

    if (!parent)
        return rdzv_fail(
            RDZV_ERR_NOT_FOUND,
            "there is no job \"%s\" to be the parent: make it with `store-cli job create`",
            RDZV_ESCAPED(call->request->key));
    if (parent->parent) {
        call->core->counters.denials++;
        return rdzv_fail(
            RDZV_ERR_DENIED,
            "denied: job %s is a child, and may not have children: ask for a child of %s",
            parent->name, parent->parent->name);
    }
    wanted->parent = parent;
    wanted->child_number = parent->last_child;
    do {
        snprintf(wanted->next_name, sizeof(wanted->next_name), "%s.%" PRIu64, parent->name,
                 ++wanted->child_number);
        wanted->name = rdzv_str(wanted->next_name);
    } while (job_find(call->core, wanted->name));
    if (wanted->name.size > RDZV_NAME_MAX)
        return rdzv_fail(RDZV_ERR_INVALID,
                         "the child's name, %s, would be longer than %d characters: give its "
                         "parent a shorter one",
                         wanted->next_name, RDZV_NAME_MAX);
    return RDZV_OK;
}

static enum rdzv_status choose_name(const struct call *call, struct create_options *wanted)
{
    const struct identity *who = &call->client->identity;
    struct rdzv_bytes parent_name;

    if (wanted->next_child)
        return name_next_child(call, wanted);
    wanted->name = call->request->key;
    wanted->parent = access_implied_parent(call->core, who, wanted->name);
    if (wanted->parent)
        job_split_child_name(wanted->name, &parent_name, &wanted->child_number);
    else if (who->role == ROLE_JOB)
        return access_deny(call->core, who, rdzv_op_name(call->request->op), wanted->name);
    return RDZV_OK;
}

static enum rdzv_status choose_owner(const struct call *call, struct create_options *wanted)
{
    struct job_options *options = &wanted->options;
    const struct job *parent = wanted->parent;

    if (!parent) {
        if (!options->has_owner && caller_is_default_owner(call)) {
            options->has_owner = true;
            options->owner = (uint32_t)call->client->identity.id;
        }
        return RDZV_OK;
    }
    if (options->has_owner &&
        (!parent->options.has_owner || parent->options.owner != options->owner))
        return rdzv_fail(
            RDZV_ERR_CONFLICT,
            "a child has its parent's owner, and user %u does not own job %s: leave --owner out",
            options->owner, parent->name);
    options->has_owner = parent->options.has_owner;
    options->owner = parent->options.owner;
    return RDZV_OK;
}

static size_t count_family_ports(const struct job *parent)
{
    const struct job *each;
    size_t count = 0;

    JOB_AND_CHILDREN_FOREACH (each, parent)
        count += each->torch_port != 0;
    return count;
}

/* A resting port (see torch-port-rest) is as unavailable to other users as an open one. */
static enum rdzv_status check_port_quota(struct core *core, size_t open, uint32_t holder)
{
    struct core_host *host = core->host;
    size_t resting = host->count_resting_ports ? host->count_resting_ports(host, holder) : 0;

    return check_limit("the number of this user's PyTorch ports, open or resting",
                       open + resting + 1, "max-owner-ports", core->settings->max_owner_ports);
}

/* Admins are exempt, so that no user can make the scheduler's prolog fail. */
static enum rdzv_status check_quotas(const struct call *call, const struct job *parent,
                                     bool adds_job, bool adds_port)
{
    struct core *core = call->core;
    const struct identity *who = &call->client->identity;
    enum rdzv_status status = RDZV_OK;

    if (who->role == ROLE_ADMIN || !(adds_job || adds_port))
        return RDZV_OK;

    /* A user who asks has an admin client, and so an owner. A family without one stands for it. */
    const struct owner *owner = parent ? parent->owner : call->client->owner;
    if (owner && adds_job)
        status = check_limit("the number of this user's jobs", owner->jobs + 1, "max-owner-jobs",
                             core->settings->max_owner_jobs);
    if (adds_port && status == RDZV_OK)
        status = check_port_quota(core, owner ? owner->ports : count_family_ports(parent),
                                  parent ? job_port_holder(parent) : (uint32_t)who->id);
    if (status == RDZV_OK)
        status = account_admit(parent ? parent->account : call->client->account,
                               sizeof(struct job) + call->request->items.encoded.size);
    return status;
}

static enum rdzv_status check_duration(const struct job *job, const char *name, uint64_t wanted_ms,
                                       uint64_t present_ms)
{
    static const char advice[] = "leave the option out, destroy the job, or choose another name";

    if (wanted_ms == 0 || wanted_ms == present_ms)
        return RDZV_OK;
    if (present_ms == 0)
        return rdzv_fail(RDZV_ERR_CONFLICT, "job %s exists, and has no %s: %s", job->name, name,
                         advice);
    return rdzv_fail(RDZV_ERR_CONFLICT, "job %s exists, and its %s is %s, not %s: %s", job->name,
                     name, RDZV_DURATION(present_ms), RDZV_DURATION(wanted_ms), advice);
}

/* A mismatch is refused, not applied, or a user could end a scheduler's job with a short ttl. */
static enum rdzv_status check_durations(const struct job *job, const struct job_options *options)
{
    enum rdzv_status status =
        check_duration(job, "ttl", options->ttl_ms, job_configured_ttl_ms(job));

    if (status == RDZV_OK)
        status =
            check_duration(job, "peer-timeout", options->peer_timeout_ms, job_peer_timeout_ms(job));
    if (status == RDZV_OK)
        status =
            check_duration(job, "resume-grace", options->resume_grace_ms, job_resume_grace_ms(job));
    return status;
}

static enum rdzv_status check_matches_existing(const struct job *job,
                                               const struct create_options *wanted)
{
    const struct job_options *options = &wanted->options;

    /* The parent's token would open a job that the caller takes for an independent one. */
    if (job->parent != wanted->parent)
        return rdzv_fail(RDZV_ERR_CONFLICT,
                         "job %s exists, and is a child of %s: choose another name, or use "
                         "`store-cli job env` if you mean that job",
                         job->name, job_head(job)->name);
    /* Otherwise a user who guessed the name of an admin's next job would share that job. */
    if (!options->has_owner && job->options.has_owner)
        return rdzv_fail(RDZV_ERR_CONFLICT,
                         "job %s exists, and belongs to user %u: choose another name, or say "
                         "--owner %u if you mean that job",
                         job->name, job->options.owner, job->options.owner);
    if (options->has_owner && (!job->options.has_owner || job->options.owner != options->owner))
        return rdzv_fail(RDZV_ERR_CONFLICT,
                         "job %s exists, and user %u is not its owner: choose another name",
                         job->name, options->owner);
    if (job->torch_port && wanted->sources.size > 0 &&
        !rdzv_bytes_equal(blob_bytes(job->torch_sources),
                          rdzv_mem(wanted->sources.data, wanted->sources.size)))
        return rdzv_fail(RDZV_ERR_CONFLICT,
                         "job %s has a PyTorch port that allows other addresses: destroy the job "
                         "first, or choose another name",
                         job->name);
    /* The daemon's settings may have changed since a command was recorded. */
    return job->core->replaying ? RDZV_OK : check_durations(job, options);
}

static enum rdzv_status add_port(struct call *call, struct job *job,
                                 const struct create_options *wanted)
{
    struct core *core = call->core;
    struct blob *sources =
        blob_copy(job->account, rdzv_mem(wanted->sources.data, wanted->sources.size));
    uint16_t port = (uint16_t)call->replay_input;
    enum rdzv_status status = sources ? RDZV_OK : rdzv_fail_nomem("a port in the daemon");

    if (status == RDZV_OK && !core->replaying)
        status = core->host->open_port(core->host, job, &port);
    if (status == RDZV_OK)
        job_set_port(job, port, sources);
    call->replay_input |= port;
    blob_unref(sources);
    return status;
}

static enum rdzv_status add_job(const struct call *call, const struct create_options *wanted,
                                struct job **out)
{
    struct job *parent = wanted->parent;
    struct job_options options = wanted->options;
    enum rdzv_status status = RDZV_OK;

    /* Otherwise a launcher would answer the abort by starting its next attempt. */
    if (parent && parent->aborted)
        return rdzv_fail(RDZV_ERR_ABORTED, "%s", blob_text(parent->abort_message));
    if (parent) {
        status = check_limit("the number of the job's children", parent->child_count + 1,
                             "max-job-children", call->core->settings->max_job_children);
        if (!options.ttl_ms)
            options.ttl_ms = parent->options.ttl_ms;
        if (!options.peer_timeout_ms)
            options.peer_timeout_ms = parent->options.peer_timeout_ms;
        if (!options.resume_grace_ms)
            options.resume_grace_ms = parent->options.resume_grace_ms;
    }
    if (status != RDZV_OK)
        return status;
    return job_create(call->core, parent, wanted->name, &options,
                      (uint32_t)(call->replay_input >> PORT_BITS), out);
}

static enum rdzv_status create_job(struct call *call, const struct create_options *wanted)
{
    struct job *job = job_find(call->core, wanted->name);
    bool adds_job = !job;
    bool adds_port = wanted->torch && (adds_job || !job->torch_port);
    enum rdzv_status status = check_quotas(call, wanted->parent, adds_job, adds_port);

    if (status == RDZV_OK)
        status = adds_job ? add_job(call, wanted, &job) : check_matches_existing(job, wanted);
    if (status != RDZV_OK)
        return status;

    if (adds_port)
        status = add_port(call, job, wanted);
    if (status == RDZV_OK) {
        status = call_answer_json(
            call, json_pack("{so sb}", "env", report_environment(job), "created", adds_job));
        if (status != RDZV_OK && adds_port)
            job_set_port(job, 0, NULL);
    }
    if (status != RDZV_OK && adds_job)
        job_free(job, "its creation could not be completed");
    if (status == RDZV_OK && adds_job)
        event_note_creation(job, call->client);
    if (status == RDZV_OK && wanted->parent)
        wanted->parent->last_child = MAX(wanted->parent->last_child, wanted->child_number);
    return status;
}

enum rdzv_status run_job_create(struct call *call)
{
    struct create_options wanted = {0};
    enum rdzv_status status = parse_options(call, &wanted);

    if (!call->core->replaying)
        call->replay_input = (uint64_t)call->core->salt << PORT_BITS;
    if (status == RDZV_OK)
        status = choose_name(call, &wanted);
    if (status == RDZV_OK)
        status = choose_owner(call, &wanted);
    if (status == RDZV_OK)
        status = create_job(call, &wanted);
    rdzv_buffer_free(&wanted.sources);
    return status;
}
