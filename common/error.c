/* SPDX-License-Identifier: MIT */
/* Status texts, and each thread's last error message. */
#include "common/error.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>

static _Thread_local struct rdzv_failure last;
static _Thread_local int last_errno;

#define STATUS(name, text) [RDZV_ERR_##name] = {#name, text}

static const struct {
    const char *name, *text;
} statuses[] = {
    [RDZV_OK] = {"OK", "success"},
    STATUS(INVALID, "invalid argument"),
    STATUS(NOMEM, "out of memory"),
    STATUS(TIMEOUT, "timed out"),
    STATUS(CANCELLED, "cancelled"),
    STATUS(NOT_FOUND, "not found"),
    STATUS(UNREACHABLE, "daemon unreachable"),
    STATUS(PROTOCOL, "not an rdzv daemon"),
    STATUS(DENIED, "denied"),
    STATUS(PEER_LOST, "peer lost"),
    STATUS(ABORTED, "aborted"),
    STATUS(LIMIT, "limit reached"),
    STATUS(CONFLICT, "conflict"),
    STATUS(NOT_A_NUMBER, "not a number"),
    STATUS(EXPIRED, "client expired"),
    STATUS(OUTCOME_UNKNOWN, "outcome unknown"),
    STATUS(UNSUPPORTED, "not supported"),
    STATUS(SYSTEM, "system call failed"),
    STATUS(GPU, "GPU error"),
    STATUS(TOO_LONG, "message too long"),
    STATUS(NETWORK, "network failure between ranks"),
};

const char *rdzv_strerror(enum rdzv_status status)
{
    return (size_t)status < ARRAY_SIZE(statuses) ? statuses[status].text : "unknown status";
}

const char *rdzv_status_name(enum rdzv_status status)
{
    return (size_t)status < ARRAY_SIZE(statuses) ? statuses[status].name : NULL;
}

const char *rdzv_errmsg(void)
{
    return last.message;
}

const struct rdzv_failure *rdzv_last_failure(void)
{
    return last.group[0] ? &last : NULL;
}

const struct rdzv_failure *rdzv_thread_failure(void)
{
    return &last;
}

enum rdzv_status rdzv_set_failure(const struct rdzv_failure *failure)
{
    last = *failure;
    last_errno = 0;
    return last.status;
}

int rdzv_thread_errno(void)
{
    return last_errno;
}

VPRINTF_LIKE(1) static void set_detail(const char *format, va_list arguments)
{
    int error = errno;
    char text[RDZV_ERRMSG_MAX]; /* An argument may be the old message. */

    vsnprintf(text, sizeof(text), format, arguments);
    memcpy(last.message, text, strlen(text) + 1);
    errno = error;
}

static void append_errno(const char *separator, int error)
{
    int saved = errno;
    size_t length = strlen(last.message);
    char reason[128];

    snprintf(last.message + length, sizeof(last.message) - length, "%s%s%s", separator,
             strerror_r(error, reason, sizeof(reason)),
             error == EMFILE ? " (raise the limit with ulimit -n)" : "");
    last.group[0] = '\0';
    last_errno = error;
    errno = saved;
}

void rdzv_set_errmsg(const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    set_detail(format, arguments);
    va_end(arguments);
    last.group[0] = '\0';
    last_errno = 0;
}

void rdzv_set_errmsg_errno(const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    set_detail(format, arguments);
    va_end(arguments);
    append_errno(": ", errno);
}

void rdzv_set_error(int error)
{
    last.message[0] = '\0';
    append_errno("", error);
}

void rdzv_reword(const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    set_detail(format, arguments);
    va_end(arguments);
}
