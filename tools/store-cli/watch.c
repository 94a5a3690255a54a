/* SPDX-License-Identifier: MIT */
/* Each run has its own client, so a daemon that restarts, even empty, needs no special case. */
#include "tools/store-cli/watch.h"

#include <poll.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "common/clock.h"
#include "common/error.h"
#include "common/io.h"
#include "tools/store-cli/layout.h"
#include "tools/store-cli/render.h"

#define CURSOR_HOME "\033[H"
#define ERASE_LINE "\033[2K"
#define ERASE_BELOW "\033[J"

enum {
    PAUSE_MS = 1000
};

/* A launch's daemon never comes back. */
static bool is_outage(const struct cli *cli, enum rdzv_status status)
{
    return !cli->launch.pid && (status == RDZV_ERR_UNREACHABLE || status == RDZV_ERR_NETWORK ||
                                status == RDZV_ERR_TIMEOUT || status == RDZV_ERR_EXPIRED ||
                                status == RDZV_ERR_OUTCOME_UNKNOWN);
}

static bool draws_on_terminal(const struct cli *cli)
{
    const char *terminal = rdzv_getenv("TERM");

    return cli->options[OPTION_WATCH] && !cli->json && isatty(STDOUT_FILENO) &&
           !(terminal && strcmp(terminal, "dumb") == 0);
}

/* The verdict is at the top, so what does not fit is cut from the end. Long lines wrap. */
static void put_screen(struct rdzv_buffer *out, struct rdzv_bytes text)
{
    struct winsize size = {0};
    bool has_size =
        ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_row > 2 && size.ws_col > 0;
    size_t width = has_size ? size.ws_col : SIZE_MAX;
    const char *next = text.data, *end = next + text.size;

    rdzv_buffer_printf(out, CURSOR_HOME);
    for (size_t rows = has_size ? size.ws_row - 2U : SIZE_MAX; rows > 0 && next < end; rows--) {
        const char *newline = memchr(next, '\n', (size_t)(end - next));
        size_t length = MIN((size_t)((newline ? newline : end) - next), width);

        rdzv_buffer_printf(out, ERASE_LINE "%.*s\n", (int)length, next);
        next += length + (next + length == newline);
    }
    rdzv_buffer_printf(out, ERASE_BELOW "%s", next < end ? "...\n" : "");
}

static void put_frame(struct rdzv_buffer *out, const struct cli *cli, enum rdzv_status status)
{
    struct rdzv_buffer frame = {0};

    put_time(&frame, (long long)rdzv_unix_time_ms());
    if (status == RDZV_OK) {
        rdzv_buffer_printf(&frame, "\n");
        rdzv_buffer_append(&frame, cli->text.data, cli->text.size);
    } else {
        rdzv_buffer_printf(&frame, "\nwaiting for the daemon: %s\n", rdzv_errmsg());
    }
    if (draws_on_terminal(cli))
        put_screen(out, rdzv_mem(frame.data, frame.size));
    else
        rdzv_buffer_printf(out, "%.*s\n", (int)frame.size, (const char *)frame.data);
    out->failed |= frame.failed;
    rdzv_buffer_free(&frame);
}

static enum rdzv_status write_run(const struct cli *cli, enum rdzv_status status)
{
    struct rdzv_buffer out = {0};

    if (cli->options[OPTION_FOLLOW])
        rdzv_buffer_append(&out, cli->text.data, cli->text.size);
    else if (cli->json && status == RDZV_OK)
        render_json(&out, cli->document);
    else if (status == RDZV_OK || draws_on_terminal(cli))
        put_frame(&out, cli, status);

    enum rdzv_status written = RDZV_OK;
    if (out.failed || cli->text.failed)
        written = rdzv_fail_nomem("the output");
    else if (!rdzv_write_all(STDOUT_FILENO, out.data, out.size))
        written = rdzv_fail_errno("write to standard output");
    rdzv_buffer_free(&out);
    return written;
}

/* After a slow run the pause is as long, so that watching a large job does not keep it busy. */
static bool pause_while_read(uint64_t took_ms)
{
    struct pollfd output = {.fd = STDOUT_FILENO};
    uint64_t pause_ms = MIN(MAX(took_ms, PAUSE_MS), (uint64_t)5 * PAUSE_MS);

    return poll(&output, 1, (int)pause_ms) <= 0;
}

enum rdzv_status watch_run(struct cli *cli, enum rdzv_status (*run_once)(struct cli *cli))
{
    enum rdzv_status previous = RDZV_OK;

    for (bool is_first = true;; is_first = false) {
        uint64_t began_ms = rdzv_now_ms();
        enum rdzv_status status = run_once(cli);

        if (status != RDZV_OK && (is_first || !is_outage(cli, status)))
            return status;
        if (status != RDZV_OK && previous == RDZV_OK && !draws_on_terminal(cli))
            fprintf(stderr, "store-cli: waiting for the daemon: %s\n", rdzv_errmsg());
        previous = status;
        status = write_run(cli, status);
        rdzv_buffer_free(&cli->text);
        json_decref(cli->document);
        cli->document = NULL;
        if (status != RDZV_OK || !pause_while_read(rdzv_now_ms() - began_ms))
            return status;
    }
}
