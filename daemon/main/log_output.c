/* SPDX-License-Identifier: MIT */
/* Puts the level in front of each line, and carries the count of lost lines through an exec. */
#include "daemon/main/log_output.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <systemd/sd-daemon.h>
#include <unistd.h>

#include "common/stderr_writer.h"
#include "common/units.h"

#define LOST_LINES_VARIABLE "RDZV_HANDOVER_LOST_LINES"

static const char *const plain_prefixes[] = {
    [RDZV_LOG_ERROR] = "error: ",
    [RDZV_LOG_WARNING] = "warning: ",
    [RDZV_LOG_INFO] = "",
    [RDZV_LOG_DEBUG] = "debug: ",
};

static const char *const journal_prefixes[] = {
    [RDZV_LOG_ERROR] = SD_ERR,
    [RDZV_LOG_WARNING] = SD_WARNING,
    [RDZV_LOG_INFO] = SD_INFO,
    [RDZV_LOG_DEBUG] = SD_DEBUG,
};

static const char *const *prefixes = plain_prefixes;

/* JOURNAL_STREAM alone proves nothing: a desktop's shells inherit it, yet write to a terminal. */
static bool stderr_is_the_journal(void)
{
    const char *journal = getenv("JOURNAL_STREAM");
    struct stat file;
    char ours[48];

    if (!journal || fstat(STDERR_FILENO, &file) != 0)
        return false;
    snprintf(ours, sizeof(ours), "%ju:%ju", (uintmax_t)file.st_dev, (uintmax_t)file.st_ino);
    return strcmp(ours, journal) == 0;
}

static uint64_t take_lost_lines(void)
{
    const char *text = getenv(LOST_LINES_VARIABLE);
    int64_t count = 0;

    if (text)
        (void)rdzv_parse_int(text, 0, INT64_MAX, &count);
    unsetenv(LOST_LINES_VARIABLE);
    return (uint64_t)count;
}

enum rdzv_status log_output_start(void)
{
    if (stderr_is_the_journal())
        prefixes = journal_prefixes;
    return stderr_writer_start(prefixes[RDZV_LOG_WARNING], take_lost_lines());
}

void log_output_write(void *context, enum rdzv_log_level level, const char *line)
{
    (void)context;
    stderr_writer_printf("%s%s", prefixes[level], line);
}

void log_output_hand_over(void)
{
    char count[24];

    snprintf(count, sizeof(count), "%" PRIu64, stderr_writer_flush());
    /* An uncounted line is no reason to give up the upgrade. */
    (void)setenv(LOST_LINES_VARIABLE, count, true);
}
