/* SPDX-License-Identifier: MIT */
/* Passes outcomes between launchers, and picks the one to report. */
#include "tools/rdzv-run/outcome.h"

#include <stdio.h>

#include "tools/rdzv-run/report.h"

struct outcome outcome_of_error(void)
{
    struct outcome outcome = {.status = EXIT_LAUNCHER, .blame = BLAME_FIRST};

    snprintf(outcome.message, sizeof(outcome.message), "%s", rdzv_errmsg());
    return outcome;
}

json_t *outcome_encode(const struct outcome *outcome, int node, const char *host)
{
    /* clang-format off */
    return json_pack("{si si si si sb so}",
                     "node", node,
                     "status", outcome->status,
                     "stop_signal", outcome->stop_signal,
                     "blame", outcome->blame,
                     "may_restart", outcome->may_restart,
                     "message", json_sprintf("node %d (%s): %s", node, host, outcome->message));
    /* clang-format on */
}

static int number(const json_t *object, const char *name)
{
    return (int)json_integer_value(json_object_get(object, name));
}

struct outcome outcome_merge(const json_t *encoded)
{
    struct outcome merged = {.may_restart = true};
    const json_t *culprit = NULL;
    bool failed = false;

    for (size_t i = 0; i < json_array_size(encoded); i++) {
        const json_t *each = json_array_get(encoded, i);

        failed |= number(each, "status") != 0;
        merged.may_restart &= json_is_true(json_object_get(each, "may_restart"));
        if (!culprit || number(each, "blame") > number(culprit, "blame"))
            culprit = each;
    }
    if (!failed)
        return merged;

    const char *message = json_string_value(json_object_get(culprit, "message"));
    snprintf(merged.message, sizeof(merged.message), "%s", message ? message : "");
    merged.blame = number(culprit, "blame");
    merged.status = number(culprit, "status");
    /* That node was signalled and its ranks exited with 0, but other nodes' were cut short. */
    if (merged.status == 0)
        merged.status = EXIT_SIGNAL_BASE + number(culprit, "stop_signal");
    return merged;
}
