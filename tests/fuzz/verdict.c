/* SPDX-License-Identifier: MIT */
/* The target "verdict": the input as the bytes of reports, and as steps that each compose one. */
#include "diagnosis/verdict.h"

#include "diagnosis/stacks.h"
#include "tests/fuzz/compose.h"

enum {
    RANKS = 4,
    CONTACTS = 5, /* One is unknown. */
};

static void require_printable(const char *text)
{
    for (; text && *text; text++)
        require(*text >= ' ' && *text <= '~');
}

static void require_printable_lines(const json_t *lines)
{
    for (size_t i = 0; i < json_array_size(lines); i++)
        require_printable(json_string_value(json_array_get(lines, i)));
}

static void judge(struct rdzv_bytes reports)
{
    struct verdict_options options = {.job = "default", .has_stacks = true};
    struct rdzv_buffer text = {0};
    struct verdict verdict;

    require(verdict_reach(reports, &options, &verdict) == RDZV_OK);
    require_printable_lines(verdict.lines);
    require_printable_lines(verdict.notes);
    require_printable(json_string_value(verdict.headline));
    require_printable(verdict.blind_note);
    require_printable(verdict.host);
    require(!verdict.headline == json_is_null(verdict.stuck));
    require(verdict.headline || verdict.hung_ms == 0);
    stacks_render(&text, verdict.stacks);
    for (size_t i = 0; i < text.size; i++)
        require(text.data[i] == '\n' || (text.data[i] >= ' ' && text.data[i] <= '~'));
    rdzv_buffer_free(&text);
    verdict_free(&verdict);
}

static void add_client(struct rdzv_buffer *out, struct rdzv_client_report client,
                       struct rdzv_bytes ranks)
{
    client.ranks = (struct rdzv_list){1, ranks};
    rdzv_client_report_encode(out, &client);
}

/* The action is the rank and its client's contact. The first byte is the job and the age. */
static void add_composed_client(struct rdzv_buffer *out, struct step step)
{
    uint8_t choice = take_byte(&step.bytes);
    struct rdzv_client_report client = {.job = compose_job(choice / 64),
                                        .host = rdzv_str(step.action < 128 ? "host" : "\x1b"),
                                        .contact = step.action / RANKS % CONTACTS,
                                        .age_ms = compose_time(choice % 8),
                                        .silent_ms = compose_time(choice / 8 % 8)};
    struct rdzv_buffer rank = {0};
    uint64_t waited_ms;

    compose_rank_report(&rank, step.action % RANKS, step.bytes);
    require(rdzv_report_check((struct rdzv_list){1, {rank.data, rank.size}}, &waited_ms));
    add_client(out, client, rdzv_mem(rank.data, rank.size));
    rdzv_buffer_free(&rank);
}

void fuzz_verdict(struct rdzv_bytes input)
{
    struct rdzv_buffer raw = {0}, composed = {0};
    uint64_t waited_ms;
    struct step step;

    rdzv_report_check((struct rdzv_list){1 + input.size % RANKS, input}, &waited_ms);
    judge(input);
    add_client(&raw, (struct rdzv_client_report){0}, input);
    judge(rdzv_mem(raw.data, raw.size));
    while (take_step(&input, &step))
        add_composed_client(&composed, step);
    judge(rdzv_mem(composed.data, composed.size));
    rdzv_buffer_free(&composed);
    rdzv_buffer_free(&raw);
}
