/* SPDX-License-Identifier: MIT */
/* The flags that say where the ranks' output goes. Their values have torchrun's forms. */
#include "tools/rdzv-run/options_parts.h"

/* "3" for every rank, or "0:1,2:3" for some. */
static void read_streams(struct stream_choice *choice, const struct setting *setting)
{
    char item[ITEM_MAX];

    if (!setting)
        return;
    choice->is_given = true;
    if (!strchr(setting->value, ':')) {
        memset(choice->by_rank, read_number(setting->value, 0, STREAM_BOTH, setting->source),
               sizeof(choice->by_rank));
        return;
    }
    for (const char *rest = setting->value; next_item(&rest, item, setting->source);) {
        const char *streams = split_item(item, ':');

        if (!streams)
            reject(setting->source, "\"%s\" is not LOCAL_RANK:STREAMS, as in 0:1,1:3",
                   QUOTABLE(item));
        choice->by_rank[read_number(item, 0, RANKS_MAX - 1, setting->source)] =
            (uint8_t)read_number(streams, 0, STREAM_BOTH, setting->source);
    }
}

static void read_shown(struct stream_choice *shown, const struct command_line *line)
{
    const char *rest = given_text(line, SET_RANKS_FILTER);
    const char *source = line->settings[SET_RANKS_FILTER].source;
    char item[ITEM_MAX];

    shown->is_given = rest != NULL;
    while (next_item(&rest, item, source))
        shown->by_rank[read_number(item, 0, RANKS_MAX - 1, source)] = STREAM_BOTH;
}

void options_read_output(struct output_options *output, const struct command_line *line)
{
    output->label = given(line, SET_LABEL);
    output->log_dir = given_text(line, SET_LOG_DIR);
    read_streams(&output->redirects, given(line, SET_REDIRECTS));
    read_streams(&output->tee, given(line, SET_TEE));
    read_shown(&output->shown, line);
    output->prefix_template = given_text(line, SET_PREFIX_TEMPLATE);
    if (!output->prefix_template && line->is_torchrun)
        output->prefix_template = rdzv_getenv("TORCHELASTIC_LOG_LINE_PREFIX_TEMPLATE");
    output->stdout_filters = given_text(line, SET_DUPLICATE_STDOUT);
    output->stderr_filters = given_text(line, SET_DUPLICATE_STDERR);
}
