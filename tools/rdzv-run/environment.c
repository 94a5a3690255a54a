/* SPDX-License-Identifier: MIT */
/* Builds the ranks' environment as a copy, since other threads may be reading our own. */
#include "tools/rdzv-run/environment.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/error.h"

/* The list begins with the variables of environment_set_rank(), which live in the struct. */
enum {
    RANK_VARIABLES = 3
};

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
    if (index < RANK_VARIABLES) {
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

static void set_for_torch(struct environment *environment, const struct options *options,
                          const struct attempt_job *job)
{
    set(environment, "MASTER_ADDR=%s", job->master.host);
    set(environment, "MASTER_PORT=%d", job->master.port);
    set(environment, "TORCHELASTIC_USE_AGENT_STORE=True");
    set(environment, "TORCHELASTIC_RESTART_COUNT=%d", job->restarts);
    /* Otherwise, for an asynchronous checkpoint, rank 0 serves a store and names MASTER_ADDR. */
    if (!options->master_is_rank_0)
        set(environment, "DCP_USE_PREFIX_STORE=1");
    /* As torchrun does, or each rank would start a thread for every core. */
    if (options->ranks > 1 && !getenv("OMP_NUM_THREADS"))
        set(environment, "OMP_NUM_THREADS=1");
}

static void copy_ours(struct environment *environment)
{
    char **variables = calloc(RANK_VARIABLES + 1, sizeof(char *));

    *environment = (struct environment){.variables = variables, .failed = !variables};
    if (!variables)
        return;
    variables[environment->count++] = environment->rank;
    variables[environment->count++] = environment->torch_rank;
    variables[environment->count++] = environment->local_rank;
    environment_set_rank(environment, 0, 0);
    for (char **variable = environ; *variable; variable++)
        set(environment, "%s", *variable);
}

enum rdzv_status environment_init(struct environment *environment, const struct nodes *nodes,
                                  const struct attempt_job *job)
{
    const struct options *options = nodes->options;

    copy_ours(environment);
    set(environment, "RDZV_ENDPOINT=%s", job->daemon->endpoint);
    if (job->daemon->relay.address[0])
        set(environment, "RDZV_RELAY=%s", job->daemon->relay.address);
    set(environment, "RDZV_JOB=%s", job->name);
    set(environment, "RDZV_ATTEMPT=%s", job->tag);
    /* It tells librdzv that the ranks and the tag are ours, so an inner launcher's come first. */
    set(environment, "RDZV_RUN_ID=%s", job->tag);
    set(environment, "RDZV_RESTART_COUNT=%d", job->restarts);
    set(environment, "RDZV_SIZE=%d", nodes->world_size);
    set(environment, "WORLD_SIZE=%d", nodes->world_size);
    set(environment, "LOCAL_WORLD_SIZE=%d", options->ranks);
    set(environment, "GROUP_RANK=%d", options->node_rank);
    set(environment, "GROUP_WORLD_SIZE=%d", options->nodes);
    if (options->torch)
        set_for_torch(environment, options, job);
    /* Python buffers its output to a pipe, and loses the buffer when the rank is stopped. */
    if (options->output.label && !getenv("PYTHONUNBUFFERED"))
        set(environment, "PYTHONUNBUFFERED=1");
    return environment->failed ? rdzv_fail_nomem("the ranks' environment") : RDZV_OK;
}

void environment_set_rank(struct environment *environment, int rank, int local_rank)
{
    snprintf(environment->rank, sizeof(environment->rank), "RDZV_RANK=%d", rank);
    snprintf(environment->torch_rank, sizeof(environment->torch_rank), "RANK=%d", rank);
    snprintf(environment->local_rank, sizeof(environment->local_rank), "LOCAL_RANK=%d", local_rank);
}

void environment_free(struct environment *environment)
{
    for (size_t i = RANK_VARIABLES; i < environment->count; i++)
        free(environment->variables[i]);
    free(environment->variables);
}
