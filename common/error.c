/* SPDX-License-Identifier: MIT */
/* Status texts, and each thread's last error detail. */
#include "common/error.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>

static _Thread_local char detail[RDZV_ERRMSG_MAX];

static const char *const status_texts[] = {
    [RDZV_OK] = "success",
    [RDZV_ERR_INVALID] = "invalid argument",
    [RDZV_ERR_NOMEM] = "out of memory",
    [RDZV_ERR_TIMEOUT] = "timed out",
    [RDZV_ERR_CANCELLED] = "cancelled",
    [RDZV_ERR_NOT_FOUND] = "not found",
    [RDZV_ERR_UNREACHABLE] = "daemon unreachable",
    [RDZV_ERR_PROTOCOL] = "not an rdzv daemon",
    [RDZV_ERR_DENIED] = "denied",
    [RDZV_ERR_PEER_LOST] = "peer lost",
    [RDZV_ERR_ABORTED] = "aborted",
    [RDZV_ERR_LIMIT] = "limit reached",
    [RDZV_ERR_CONFLICT] = "conflict",
    [RDZV_ERR_NOT_A_NUMBER] = "not a number",
    [RDZV_ERR_EXPIRED] = "client expired",
    [RDZV_ERR_OUTCOME_UNKNOWN] = "outcome unknown",
    [RDZV_ERR_UNSUPPORTED] = "not supported",
    [RDZV_ERR_SYSTEM] = "system call failed",
    [RDZV_ERR_GPU] = "GPU error",
    [RDZV_ERR_TOO_LONG] = "message too long",
    [RDZV_ERR_NETWORK] = "network failure between ranks",
};

const char *rdzv_strerror(enum rdzv_status status)
{
    return (size_t)status < ARRAY_SIZE(status_texts) ? status_texts[status] : "unknown status";
}

const char *rdzv_errmsg(void)
{
    return detail;
}

VPRINTF_LIKE(2) static void set_detail(bool with_errno, const char *format, va_list arguments)
{
    int error = errno;
    char text[RDZV_ERRMSG_MAX]; /* An argument may be the old detail. */
    char reason[128];
    int length = vsnprintf(text, sizeof(text), format, arguments);

    if (with_errno && length >= 0 && (size_t)length < sizeof(text))
        snprintf(text + length, sizeof(text) - (size_t)length, ": %s%s",
                 strerror_r(error, reason, sizeof(reason)),
                 error == EMFILE ? " (raise the limit with ulimit -n)" : "");
    memcpy(detail, text, strlen(text) + 1);
    errno = error;
}

void rdzv_set_errmsg(const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    set_detail(false, format, arguments);
    va_end(arguments);
}

void rdzv_set_errmsg_errno(const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    set_detail(true, format, arguments);
    va_end(arguments);
}
