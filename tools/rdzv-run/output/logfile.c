/* SPDX-License-Identifier: MIT */
/* Appends to log files. */
#include "tools/rdzv-run/output/logfile.h"

#include <fcntl.h>
#include <stdatomic.h>

#include "common/error.h"
#include "common/io.h"
#include "tools/rdzv-run/report.h"

enum {
    /* A longer line is matched in pieces, so that it cannot use up the memory. */
    LINE_MAX_BYTES = 1024 * 1024
};

int logfile_open(const char *path)
{
    return open(path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC | O_NOCTTY, 0666);
}

enum rdzv_status logfile_set_filter(struct logfile *log, const char *list)
{
    for (; *list; list++) {
        bool is_escaped = list[0] == ',' && list[1] == ',';

        rdzv_buffer_append(&log->words, *list == ',' && !is_escaped ? "" : list, 1);
        list += is_escaped;
    }
    rdzv_buffer_append(&log->words, "", 1);
    return log->words.failed ? rdzv_fail_nomem("the filters") : RDZV_OK;
}

static void report_loss(const struct logfile *log, int error)
{
    static atomic_flag is_reported = ATOMIC_FLAG_INIT;

    if (!atomic_flag_test_and_set(&is_reported))
        report("cannot write %s: %s; the job goes on, with gaps in its logs", log->path,
               strerror(error));
}

void logfile_write(const struct logfile *log, const void *bytes, size_t size)
{
    if (!rdzv_write_all(log->fd, bytes, size))
        report_loss(log, errno);
}

static bool matches(const struct logfile *log, const struct rdzv_buffer *line)
{
    const char *word = (const char *)log->words.data, *end = word + log->words.size;

    for (; word < end; word += strlen(word) + 1) {
        if (memmem(line->data, line->size, word, strlen(word)))
            return true;
    }
    return false;
}

void logfile_write_matches(const struct logfile *log, const char *prefix, struct rdzv_buffer *line,
                           const char *bytes, size_t size)
{
    struct rdzv_buffer found = {0};

    for (size_t i = 0; i < size; i++) {
        /* As in torchrun, each state of a progress bar is a line. */
        bool is_end = bytes[i] == '\n' || bytes[i] == '\r';

        if (!is_end)
            rdzv_buffer_append(line, &bytes[i], 1);
        if (line->size == 0 || (!is_end && line->size < LINE_MAX_BYTES))
            continue;
        if (matches(log, line)) {
            rdzv_buffer_append(&found, prefix, strlen(prefix));
            rdzv_buffer_append(&found, line->data, line->size);
            rdzv_buffer_append(&found, "\n", 1);
        }
        line->size = 0;
    }
    if (found.failed || line->failed) {
        report_loss(log, ENOMEM);
        rdzv_buffer_free(line);
    } else {
        logfile_write(log, found.data, found.size);
    }
    rdzv_buffer_free(&found);
}
