/* SPDX-License-Identifier: MIT */
/* Passes outcomes between launchers, and picks the one to report. */
#include "tools/rdzv-run/outcome.h"

#include <stdio.h>

#include "common/clock.h"
#include "tools/diagnose/json_fields.h"
#include "tools/rdzv-run/report.h"

struct outcome outcome_of_error(void)
{
    struct outcome outcome = {
        .status = EXIT_LAUNCHER,
        .blame = BLAME_FIRST,
        .next = NEXT_LEAVE,
        .was_interrupted = true,
        .failed_at_ms = rdzv_now_ms(),
    };

    snprintf(outcome.message, sizeof(outcome.message), "%s", rdzv_errmsg());
    return outcome;
}

/* The nodes encode at one moment, when a round has ended, so ages compare where clocks do not. */
json_t *outcome_encode(const struct outcome *outcome, int node, const char *host)
{
    uint64_t age_ms = outcome->failed_at_ms ? rdzv_now_ms() - outcome->failed_at_ms : 0;
    json_t *message = outcome->names_node
                          ? json_string(outcome->message)
                          : json_sprintf("node %d (%s): %s", node, host, outcome->message);

    /* clang-format off */
    return json_pack("{si si si si si si si sb sb sI ss si so}",
                     "node", node,
                     "status", outcome->status,
                     "stop_signal", outcome->stop_signal,
                     "blame", outcome->blame,
                     "next", outcome->next,
                     "tolerated", outcome->tolerated,
                     "tolerated_status", outcome->tolerated_status,
                     "was_interrupted", outcome->was_interrupted,
                     "has_lines", outcome->last_lines[0] != '\0',
                     "age_ms", (json_int_t)age_ms,
                     "failed_host", outcome->culprit.host,
                     "failed_rank", outcome->culprit.rank,
                     "message", message);
    /* clang-format on */
}

int outcome_node(const json_t *encoded)
{
    return encoded ? (int)number_of(encoded, "node") : -1;
}

static bool explains_better(const json_t *one, const json_t *other)
{
    if (number_of(one, "blame") != number_of(other, "blame"))
        return number_of(one, "blame") > number_of(other, "blame");
    return number_of(one, "age_ms") > number_of(other, "age_ms");
}

/* While the daemon was out of reach, each node could count only its own failures. */
static void check_tolerated(const json_t *encoded, int most, struct outcome *merged)
{
    for (size_t i = 0; i < json_array_size(encoded); i++) {
        const json_t *each = json_array_get(encoded, i);

        merged->tolerated += (int)number_of(each, "tolerated");
        if (merged->tolerated > most && merged->status == 0)
            merged->status = (int)number_of(each, "tolerated_status");
    }
    if (merged->status != 0)
        snprintf(merged->message, sizeof(merged->message),
                 "%d ranks failed, and at most %d may (--max-failures)", merged->tolerated, most);
}

struct outcome outcome_merge(const json_t *encoded, int most_failures, int *lines_from)
{
    struct outcome merged = {0};
    size_t first = 0;
    bool failed = false;

    for (size_t i = 0; i < json_array_size(encoded); i++) {
        const json_t *each = json_array_get(encoded, i);

        failed |= number_of(each, "status") != 0;
        merged.next = MAX(merged.next, (enum next_step)number_of(each, "next"));
        merged.was_interrupted |= json_is_true(json_object_get(each, "was_interrupted"));
        if (explains_better(each, json_array_get(encoded, first)))
            first = i;
    }

    const json_t *culprit = json_array_get(encoded, first);
    merged.other_signal = (int)number_of(culprit, "stop_signal");
    *lines_from = -1;
    if (!failed) {
        check_tolerated(encoded, most_failures, &merged);
        return merged;
    }
    snprintf(merged.message, sizeof(merged.message), "%s", text_of(culprit, "message"));
    merged.culprit =
        culprit_at(text_of(culprit, "failed_host"), (int)number_of(culprit, "failed_rank"));
    merged.blame = (enum blame)number_of(culprit, "blame");
    merged.status = (int)number_of(culprit, "status");
    /* That node was signalled and its ranks exited with 0, but other nodes' were cut short. */
    if (merged.status == 0)
        merged.status = EXIT_SIGNAL_BASE + merged.other_signal;
    if (json_is_true(json_object_get(culprit, "has_lines")))
        *lines_from = (int)first;
    return merged;
}

int outcome_count_leavers(const json_t *encoded, const char **first)
{
    int count = 0;

    *first = "";
    for (size_t i = 0; i < json_array_size(encoded); i++) {
        const json_t *each = json_array_get(encoded, i);

        if (number_of(each, "next") >= NEXT_LEAVE && count++ == 0)
            *first = text_of(each, "message");
    }
    return count;
}

char *outcome_to_result(const struct outcome *outcome)
{
    json_t *result = json_pack("{si ss ss}", "status", outcome->status, "message", outcome->message,
                               "last_lines", outcome->last_lines);
    char *encoded = json_dumps(result, JSON_COMPACT);

    json_decref(result);
    return encoded;
}

struct outcome outcome_of_result(struct rdzv_bytes result)
{
    json_t *decoded = json_loadb(result.data, result.size, 0, NULL);
    struct outcome outcome = {.status = (int)number_of(decoded, "status"), .next = NEXT_END};

    if (!decoded) {
        rdzv_set_errmsg("the job has ended, and its nodes did not say how");
        return outcome_of_error();
    }
    snprintf(outcome.message, sizeof(outcome.message), "%s", text_of(decoded, "message"));
    snprintf(outcome.last_lines, sizeof(outcome.last_lines), "%s", text_of(decoded, "last_lines"));
    json_decref(decoded);
    return outcome;
}
