/* SPDX-License-Identifier: MIT */
/* The keeper's callbacks for ranks. They run after fork, so they allocate nothing. */
#include "tools/rdzv-run/ranks.h"

#include <unistd.h>

static bool prepare(void *context, int local_rank)
{
    const struct ranks *ranks = context;
    bool has_input = ranks->all_have_input || ranks->first_rank + local_rank == 0;

    return (has_input || keeper_close_input()) && output_redirect(ranks->output, local_rank) &&
           binding_apply(ranks->binding, local_rank);
}

static void exec(void *context, int local_rank)
{
    struct ranks *ranks = context;

    environment_set_rank(&ranks->environment, ranks->first_rank + local_rank, local_rank);
    execvpe(ranks->program[0], ranks->program, ranks->environment.variables);
}

static void close_pipes(void *context)
{
    output_close_pipes(((struct ranks *)context)->output);
}

enum rdzv_status ranks_init(struct ranks *ranks, const struct nodes *nodes,
                            const struct attempt_job *job, const struct binding_plan *binding)
{
    const struct options *options = nodes->options;
    const struct output_attempt place = {job->daemon->launch_id, job->number, nodes->first_rank,
                                         nodes->world_size};

    *ranks = (struct ranks){
        .config = {options->ranks, prepare, exec, close_pipes, ranks, NULL},
        .binding = binding,
        .program = options->program,
        .first_rank = nodes->first_rank,
        /* As under torchrun, for a debugger in any rank. Piped input is meant for rank 0. */
        .all_have_input = options->is_torchrun || (options->torch && isatty(STDIN_FILENO)),
    };

    enum rdzv_status status = output_new(options, &place, &ranks->output);
    if (status != RDZV_OK)
        return status;
    ranks->config.scratch = output_scratch_folder(ranks->output);
    return environment_init(&ranks->environment, nodes, job, ranks->output);
}

void ranks_free(struct ranks *ranks)
{
    environment_free(&ranks->environment);
    output_free(ranks->output);
}
