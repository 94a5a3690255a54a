/* SPDX-License-Identifier: MIT */
/* Gives --label, --log-dir and torchrun's flags for output their meaning. */
#include "tools/rdzv-run/output/plan.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/buffer.h"
#include "tools/rdzv-run/macro.h"

struct macro {
    const char *name, *value;
};

bool plan_keeps_nothing(const struct options *options)
{
    return options->output.log_dir && strcmp(options->output.log_dir, "/dev/null") == 0;
}

struct stream_plan plan_stream(const struct options *options, int local_rank, int stream)
{
    const struct output_options *output = &options->output;

    if (plan_keeps_nothing(options))
        return (struct stream_plan){.is_shown = true};

    bool passes_filter = !output->shown.is_given || output->shown.by_rank[local_rank];
    bool is_redirected = output->redirects.by_rank[local_rank] & stream;
    bool is_teed = output->tee.by_rank[local_rank] & stream;
    bool logs_all = output->log_dir && !output->redirects.is_given && !output->tee.is_given;

    return (struct stream_plan){
        .is_shown = passes_filter && (is_teed || !is_redirected),
        .is_logged = logs_all || is_redirected || is_teed,
        .is_teed = passes_filter && is_teed,
    };
}

bool plan_has_logs(const struct options *options)
{
    for (int rank = 0; rank < options->ranks; rank++) {
        if (plan_stream(options, rank, STREAM_OUT).is_logged ||
            plan_stream(options, rank, STREAM_ERR).is_logged)
            return true;
    }
    return false;
}

/* As in Python's templates, "$$" is a dollar sign, and an unknown macro stays as it is. */
static void expand(struct rdzv_buffer *out, const char *text, const struct macro *macros)
{
    while (*text) {
        const struct macro *macro = macros;
        size_t length = 0;

        while (macro->name && !(length = macro_match(text, macro->name)))
            macro++;
        if (macro->name) {
            rdzv_buffer_printf(out, "%s", macro->value);
            text += length;
        } else {
            rdzv_buffer_printf(out, "%c", *text);
            text += text[0] == '$' && text[1] == '$' ? 2 : 1;
        }
    }
}

static void expand_for_rank(struct rdzv_buffer *out, const char *template, const char *role,
                            int rank, int local_rank)
{
    char rank_text[16], local_text[16], host[HOST_NAME_MAX + 1] = "";
    const struct macro macros[] = {
        {"role_name", role}, {"rank", rank_text}, {"local_rank", local_text},
        {"hostname", host},  {NULL, NULL},
    };

    snprintf(rank_text, sizeof(rank_text), "%d", rank);
    snprintf(local_text, sizeof(local_text), "%d", local_rank);
    (void)gethostname(host, sizeof(host)); /* It fails only if the buffer is too small. */
    expand(out, template, macros);
}

char *plan_prefix(const struct options *options, const struct output_attempt *attempt,
                  int local_rank, bool is_teed)
{
    const char *template = options->output.prefix_template;
    int rank = attempt->first_rank + local_rank;
    struct rdzv_buffer prefix = {0};

    if (is_teed && template && template[0])
        expand_for_rank(&prefix, template, options->role, rank, local_rank);
    else if (options->output.label)
        rdzv_buffer_printf(&prefix, "[%*d] ", snprintf(NULL, 0, "%d", attempt->world_size - 1),
                           rank);
    else
        rdzv_buffer_printf(&prefix, "[%s%d]:", options->role, local_rank);
    if (prefix.failed)
        rdzv_buffer_free(&prefix);
    return (char *)prefix.data;
}
