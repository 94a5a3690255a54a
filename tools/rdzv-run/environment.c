/* SPDX-License-Identifier: MIT */
/* Builds the ranks' environment as a copy, since other threads may be reading our own. */
#include "tools/rdzv-run/environment.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/error.h"
#include "tools/rdzv-run/macro.h"
#include "tools/rdzv-run/output/plan.h"

static bool grow(struct environment *environment)
{
    char **variables = reallocarray(environment->variables, environment->count + 2, sizeof(char *));

    if (!variables)
        return false;
    variables[environment->count++] = NULL;
    variables[environment->count] = NULL;
    environment->variables = variables;
    return true;
}

static void adopt(struct environment *environment, char *variable)
{
    size_t length = strcspn(variable, "=") + 1;
    size_t index = 0;

    while (index < environment->count &&
           strncmp(environment->variables[index], variable, length) != 0)
        index++;
    if (index < environment->of_rank_count) {
        free(variable);
    } else if (index < environment->count || grow(environment)) {
        free(environment->variables[index]);
        environment->variables[index] = variable;
    } else {
        environment->failed = true;
        free(variable);
    }
}

/* @p format gives "NAME=value". */
PRINTF_LIKE(2) static void set(struct environment *environment, const char *format, ...)
{
    va_list arguments;
    char *variable;

    va_start(arguments, format);
    if (environment->failed || vasprintf(&variable, format, arguments) < 0)
        environment->failed = true;
    else
        adopt(environment, variable);
    va_end(arguments);
}

PRINTF_LIKE(2) static void add_for_rank(struct environment *environment, const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(environment->of_rank[environment->of_rank_count++], RANK_VARIABLE_SIZE, format,
              arguments);
    va_end(arguments);
}

/* The item @p index of a list with commas, up to the list's end; or NULL if there are too few. */
static const char *skip_items(const char *list, int index)
{
    for (; list && index > 0; index--) {
        list = strchr(list, ',');
        list = list ? list + 1 : NULL;
    }
    return list ? list + strspn(list, " ") : NULL;
}

static void add_rank_variables(struct environment *environment, int rank, int local_rank)
{
    const struct options *options = environment->options;
    const char *gpu = skip_items(environment->visible_gpus, local_rank);

    environment->of_rank_count = 0;
    add_for_rank(environment, "RDZV_RANK=%d", rank);
    add_for_rank(environment, "RANK=%d", rank);
    add_for_rank(environment, "LOCAL_RANK=%d", options->virtual_local_rank ? 0 : local_rank);
    if (options->torch) {
        add_for_rank(environment, "ROLE_RANK=%d", environment->role_first_rank + local_rank);
        add_for_rank(environment, "TORCHELASTIC_ERROR_FILE=%s",
                     output_error_file(environment->output, local_rank));
    }
    if (options->virtual_local_rank && gpu)
        add_for_rank(environment, "CUDA_VISIBLE_DEVICES=%.*s", (int)strcspn(gpu, ", "), gpu);
    else if (options->virtual_local_rank)
        add_for_rank(environment, "CUDA_VISIBLE_DEVICES=%d", local_rank);
}

static void copy_ours(struct environment *environment)
{
    environment->variables = calloc(RANK_VARIABLES_MAX + 1, sizeof(char *));
    environment->failed = !environment->variables;
    if (environment->failed)
        return;
    add_rank_variables(environment, 0, 0);
    for (size_t i = 0; i < environment->of_rank_count; i++)
        environment->variables[environment->count++] = environment->of_rank[i];
    for (char **variable = environ; *variable; variable++)
        set(environment, "%s", *variable);
}

static void set_default(struct environment *environment, const char *name, const char *value)
{
    if (!getenv(name))
        set(environment, "%s=%s", name, value);
}

static const char *torch_run_id(const struct options *options, const struct daemon *daemon)
{
    if (options->run_id)
        return options->run_id;
    return options->is_unnamed_run ? "none" : daemon->launch_id;
}

static void set_for_torch(struct environment *environment, const struct nodes *nodes,
                          const struct attempt_job *job)
{
    const struct options *options = nodes->options;
    const char *run_id = torch_run_id(options, job->daemon);

    set(environment, "MASTER_ADDR=%s", job->master.host);
    set(environment, "MASTER_PORT=%d", job->master.port);
    set(environment, "ROLE_NAME=%s", options->role);
    set(environment, "ROLE_WORLD_SIZE=%d", nodes->role_size);
    environment->role_first_rank = nodes->role_first_rank;
    set(environment, "TORCHELASTIC_RUN_ID=%s", run_id);
    /* It tells librdzv that this run ID is no sign of a torchrun. */
    set(environment, "RDZV_TORCH_RUN_ID=%s", run_id);
    set(environment, "TORCHELASTIC_USE_AGENT_STORE=True");
    set(environment, "TORCHELASTIC_RESTART_COUNT=%d", job->restarts);
    set(environment, "TORCHELASTIC_MAX_RESTARTS=%d", options->max_restarts);
    set(environment, "TORCHELASTIC_SIGNALS_TO_HANDLE=%s", options->signal_names);
    set_default(environment, "TORCH_NCCL_ASYNC_ERROR_HANDLING", "1");
    /* Otherwise, for an asynchronous checkpoint, rank 0 serves a store and names MASTER_ADDR. */
    if (!options->master_is_rank_0)
        set(environment, "DCP_USE_PREFIX_STORE=1");
    /* As torchrun does, or each rank would start a thread for every core. */
    if (options->ranks > 1)
        set_default(environment, "OMP_NUM_THREADS", "1");
}

static void set_for_rdzv(struct environment *environment, const struct nodes *nodes,
                         const struct attempt_job *job)
{
    set(environment, "RDZV_ENDPOINT=%s", job->daemon->endpoint);
    if (job->daemon->relay.address[0])
        set(environment, "RDZV_RELAY=%s", job->daemon->relay.address);
    set(environment, "RDZV_JOB=%s", job->name);
    set(environment, "RDZV_ATTEMPT=%s", job->tag);
    /* It tells librdzv that the ranks and the tag are ours, so an inner launcher's come first. */
    set(environment, "RDZV_RUN_ID=%s", job->tag);
    set(environment, "RDZV_RESTART_COUNT=%d", job->number);
    set(environment, "RDZV_SIZE=%d", nodes->world_size);
    set(environment, "WORLD_SIZE=%d", nodes->world_size);
    set(environment, "LOCAL_WORLD_SIZE=%d", nodes->options->ranks);
    set(environment, "GROUP_RANK=%d", nodes->node);
    set(environment, "GROUP_WORLD_SIZE=%d", nodes->count);
}

enum rdzv_status environment_init(struct environment *environment, const struct nodes *nodes,
                                  const struct attempt_job *job, const struct output *output)
{
    const struct options *options = nodes->options;
    const char *gpus = getenv("CUDA_VISIBLE_DEVICES");

    *environment = (struct environment){.options = options, .output = output, .visible_gpus = gpus};
    if (options->virtual_local_rank && gpus && !skip_items(gpus, options->ranks - 1))
        return rdzv_fail(RDZV_ERR_INVALID,
                         "--virtual-local-rank: CUDA_VISIBLE_DEVICES is \"%s\", which is too few "
                         "GPUs for %d ranks: list more, or start fewer ranks",
                         RDZV_ESCAPED(rdzv_str(gpus)), options->ranks);
    copy_ours(environment);
    set_for_rdzv(environment, nodes, job);
    if (options->torch)
        set_for_torch(environment, nodes, job);
    if (nodes->interface[0])
        set_default(environment, "GLOO_SOCKET_IFNAME", nodes->interface);
    /* Python buffers its output to a pipe or a file, and loses that when the rank is stopped. */
    if (options->output.label || plan_has_logs(options))
        set_default(environment, "PYTHONUNBUFFERED", "1");
    return environment->failed ? rdzv_fail_nomem("the ranks' environment") : RDZV_OK;
}

/* By the rules of Python's string.Template. The word never grows: no rank is as long as a macro. */
static void expand_macros(char *word, int local_rank)
{
    char *out = strchr(word, '$');

    if (!out)
        return;
    for (const char *in = out; *in;) {
        size_t length = macro_match(in, "local_rank");

        if (length) {
            out += snprintf(out, length, "%d", local_rank);
            in += length;
        } else {
            in += in[0] == '$' && in[1] == '$';
            *out++ = *in++;
        }
    }
    *out = '\0';
}

void environment_set_rank(struct environment *environment, int rank, int local_rank)
{
    add_rank_variables(environment, rank, local_rank);
    if (!environment->options->is_torchrun)
        return;
    for (char **word = environment->options->program + 1; *word; word++)
        expand_macros(*word, local_rank);
}

void environment_free(struct environment *environment)
{
    for (size_t i = environment->of_rank_count; i < environment->count; i++)
        free(environment->variables[i]);
    free(environment->variables);
}
