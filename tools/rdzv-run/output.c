/* SPDX-License-Identifier: MIT */
/* Connects the ranks to our own streams, directly or with labels. */
#include "tools/rdzv-run/output.h"

#include <poll.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/error.h"
#include "tools/rdzv-run/labels.h"

struct output {
    struct labels *labels; /* NULL if the ranks write straight to our own streams. */
};

enum rdzv_status output_check(const struct options *options)
{
    (void)options;
    return RDZV_OK;
}

enum rdzv_status output_new(const struct options *options, const struct output_attempt *attempt,
                            struct output **out)
{
    struct output *output = *out = calloc(1, sizeof(*output));

    if (!output)
        return rdzv_fail_nomem("the ranks' output");
    if (!options->output.label)
        return RDZV_OK;
    return labels_new(attempt->first_rank, options->ranks, attempt->world_size, &output->labels);
}

bool output_redirect(const struct output *output, int local_rank)
{
    return !output->labels || labels_redirect(output->labels, local_rank);
}

const char *output_error_file(const struct output *output, int local_rank)
{
    (void)output, (void)local_rank;
    return "";
}

void output_close_pipes(struct output *output)
{
    if (output->labels)
        labels_close_pipes(output->labels);
}

enum rdzv_status output_start(struct output *output)
{
    return output->labels ? labels_start(output->labels) : RDZV_OK;
}

enum rdzv_status output_drain(struct output *output, int interrupt_fd, bool is_stopping)
{
    struct labels *labels = output->labels;

    (void)interrupt_fd, (void)is_stopping;
    output->labels = NULL;
    return labels_finish(labels);
}

uint64_t output_traceback_ms(struct output *output, int local_rank)
{
    (void)output, (void)local_rank;
    return 0;
}

void output_last_lines(struct output *output, int local_rank, char *out, size_t size)
{
    (void)output, (void)local_rank, (void)size;
    out[0] = '\0';
}

const char *output_stderr_log(const struct output *output, int local_rank)
{
    (void)output, (void)local_rank;
    return "";
}

bool output_reader_has_gone(void)
{
    struct pollfd streams[] = {{.fd = STDOUT_FILENO}, {.fd = STDERR_FILENO}};

    return poll(streams, ARRAY_SIZE(streams), 0) > 0 &&
           ((streams[0].revents | streams[1].revents) & POLLERR);
}

void output_free(struct output *output)
{
    if (output)
        labels_finish(output->labels);
    free(output);
}
