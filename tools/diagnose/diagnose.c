/* SPDX-License-Identifier: MIT */
/* Gathers the ranks' reports from the daemon, and joins their verdict to the daemon's own. */
#include "tools/diagnose/diagnose.h"

#include <poll.h>

#include "client/admin.h"
#include "common/clock.h"
#include "common/error.h"
#include "common/text.h"
#include "diagnosis/stacks.h"
#include "tools/diagnose/admin_call.h"
#include "tools/diagnose/json_fields.h"

enum {
    FIRST_PAUSE_MS = 2,
    LONGEST_PAUSE_MS = 50,
    REPORTS_MAX = 1024 * 1024 * 1024, /* So that no daemon can make the pages endless. */
    CURSOR_SIZE = sizeof(uint64_t),
};

static enum rdzv_status ask(struct rdzv_client *admin, enum rdzv_op op, const char *job,
                            uint16_t flags, json_t **answer)
{
    return admin_call_json(
        admin, &(struct rdzv_wire_request){.op = op, .flags = flags, .key = rdzv_str(job)}, answer);
}

static uint64_t number_in(json_t *object, const char *field)
{
    return (uint64_t)MAX(number_of(object, field), 0);
}

enum rdzv_status diagnose_waits(struct rdzv_client *admin, const char *job, struct known_waits *out)
{
    json_t *answer = NULL;
    enum rdzv_status status = ask(admin, RDZV_OP_JOB_PROBE, job, 0, &answer);

    *out = (struct known_waits){number_in(answer, "call_ms"), number_in(answer, "store_ms")};
    json_decref(answer);
    return status;
}

/* Polls with back-off, up to a deadline: a stopped rank never answers. */
static enum rdzv_status probe(struct rdzv_client *admin, const char *job, uint16_t flags)
{
    uint64_t deadline = rdzv_now_ms() + RDZV_PROBE_PATIENCE_MS;

    for (int pause = FIRST_PAUSE_MS;; pause = MIN(2 * pause, LONGEST_PAUSE_MS)) {
        json_t *answer = NULL;
        enum rdzv_status status = ask(admin, RDZV_OP_JOB_PROBE, job, flags, &answer);
        uint64_t unanswered = number_in(answer, "unanswered_probes");
        int time_left = rdzv_poll_timeout(deadline);

        json_decref(answer);
        if (status != RDZV_OK || unanswered == 0 || time_left == 0)
            return status;
        poll(NULL, 0, MIN(pause, time_left));
        flags = 0;
    }
}

static enum rdzv_status take_page(struct rdzv_value page, int64_t *cursor,
                                  struct rdzv_buffer *reports)
{
    int64_t next = page.size >= CURSOR_SIZE ? (int64_t)rdzv_load_u64(page.data) : -1;

    if (next != 0 && (next <= *cursor || page.size == CURSOR_SIZE))
        return rdzv_fail(RDZV_ERR_PROTOCOL, "the daemon sent a page of reports that leads nowhere");
    if (reports->size + page.size > REPORTS_MAX)
        return rdzv_fail(RDZV_ERR_LIMIT,
                         "the job's reports are larger than 1G; show one of its children instead");
    *cursor = next;
    rdzv_buffer_append(reports, (const uint8_t *)page.data + CURSOR_SIZE, page.size - CURSOR_SIZE);
    return reports->failed ? rdzv_fail_nomem("the job's reports") : RDZV_OK;
}

static enum rdzv_status fetch_reports(struct rdzv_client *admin, const char *job, uint16_t flags,
                                      struct rdzv_buffer *reports)
{
    struct rdzv_wire_request request = {
        .op = RDZV_OP_JOB_REPORTS, .flags = flags, .key = rdzv_str(job)};
    enum rdzv_status status;

    do {
        struct rdzv_value page = {0};

        status = rdzv_admin_call(admin, &request, &page);
        if (status == RDZV_OK)
            status = take_page(page, &request.number, reports);
        rdzv_value_free(&page);
    } while (status == RDZV_OK && request.number != 0);
    return status;
}

/* The graph's lines go further than the daemon's, so they come first, except after an abort. */
static json_t *merge_lines(json_t *report, json_t *graphs)
{
    json_t *daemons = json_object_get(report, "verdict"), *lines = json_array();
    bool is_aborted = strcmp(text_of(report, "state"), "aborted") == 0;
    bool failed = !is_aborted && json_array_extend(lines, graphs) != 0;

    for (size_t i = 0; i < json_array_size(daemons); i++) {
        const char *line = json_string_value(json_array_get(daemons, i));

        if (json_array_size(graphs) == 0 || !line || strcmp(line, RDZV_NOTHING_WAITS) != 0)
            failed |= json_array_append(lines, json_array_get(daemons, i)) != 0;
    }
    if (!failed && (!is_aborted || json_array_extend(lines, graphs) == 0))
        return lines;
    json_decref(lines);
    return NULL;
}

/* Those of @p lines that are about @p child, without its name. NULL if out of memory. */
static json_t *lines_about(json_t *child, json_t *lines)
{
    const char *name = json_string_value(json_object_get(child, "name"));
    json_t *own = json_array();

    for (size_t i = 0; name && i < json_array_size(lines); i++) {
        struct rdzv_bytes rest = rdzv_str(json_string_value(json_array_get(lines, i)));

        if (rdzv_take_prefix(&rest, "job ") && rdzv_take_prefix(&rest, name) &&
            rdzv_take_prefix(&rest, ": ") &&
            json_array_append_new(own, json_stringn(rest.data, rest.size)) != 0) {
            json_decref(own);
            return NULL;
        }
    }
    return own;
}

static bool add_childrens_lines(json_t *children, json_t *lines)
{
    bool succeeded = true;

    for (size_t i = 0; succeeded && i < json_array_size(children); i++) {
        json_t *child = json_array_get(children, i);

        if (json_object_get(child, "verdict")) {
            json_t *own = lines_about(child, lines);

            succeeded = json_object_set_new(child, "verdict", merge_lines(child, own)) == 0;
            json_decref(own);
        }
    }
    return succeeded;
}

static enum rdzv_status add_verdict(json_t *report, const struct verdict *verdict)
{
    if (json_object_set_new(report, "verdict", merge_lines(report, verdict->lines)) != 0 ||
        !add_childrens_lines(json_object_get(report, "children"), verdict->lines) ||
        json_object_set(report, "notes", verdict->notes) != 0 ||
        json_object_set(report, "stuck", verdict->stuck) != 0 ||
        (verdict->stacks && json_object_set(report, "stacks", verdict->stacks) != 0))
        return rdzv_fail_nomem("the report");
    return RDZV_OK;
}

enum rdzv_status diagnose_job(struct rdzv_client *admin, const char *job, bool with_stacks,
                              struct diagnosis *out)
{
    struct rdzv_buffer reports = {0};
    struct known_waits waits;
    enum rdzv_status status = diagnose_waits(admin, job, &waits);
    const struct verdict_options options = {
        .job = job, .has_stacks = with_stacks, .store_ms = waits.store_ms};
    /* Only stacks show which ranks wait for keys. */
    uint16_t flags = with_stacks || waits.store_ms >= RDZV_LONG_CALL_MS ? RDZV_FLAG_STACKS : 0;

    *out = (struct diagnosis){0};
    if (status == RDZV_OK)
        status = probe(admin, job, RDZV_FLAG_PROBE | flags);
    if (status == RDZV_OK)
        status = fetch_reports(admin, job, flags, &reports);
    if (status == RDZV_OK)
        status = ask(admin, RDZV_OP_JOB_SHOW, job, 0, &out->report);
    if (status == RDZV_OK)
        status = verdict_reach(rdzv_mem(reports.data, reports.size), &options, &out->verdict);
    rdzv_buffer_free(&reports);
    return status == RDZV_OK ? add_verdict(out->report, &out->verdict) : status;
}

static void render_lines(struct rdzv_buffer *out, json_t *lines)
{
    for (size_t i = 0; i < json_array_size(lines); i++) {
        put_string(out, json_array_get(lines, i));
        rdzv_buffer_printf(out, "\n");
    }
}

void diagnosis_render(struct rdzv_buffer *out, json_t *report)
{
    json_t *stacks = json_object_get(report, "stacks");

    render_lines(out, json_object_get(report, "verdict"));
    render_lines(out, json_object_get(report, "notes"));
    if (stacks_are_known(stacks)) {
        rdzv_buffer_printf(out, "\n");
        stacks_render(out, stacks);
    }
}

void diagnosis_free(struct diagnosis *diagnosis)
{
    json_decref(diagnosis->report);
    diagnosis->report = NULL;
    verdict_free(&diagnosis->verdict);
}
