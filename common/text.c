/* SPDX-License-Identifier: MIT */
/* Escapes bytes, and parses job names and log levels. */
#include "common/text.h"

#include <stdio.h>
#include <stdlib.h>
#include <strings.h>

#include "common/error.h"
#include "common/util.h"

static const char *const level_names[] = {
    [RDZV_LOG_ERROR] = "error",
    [RDZV_LOG_WARNING] = "warning",
    [RDZV_LOG_INFO] = "info",
    [RDZV_LOG_DEBUG] = "debug",
};

static size_t escape_byte(char out[5], uint8_t byte, bool is_quoted)
{
    if (byte < 0x20 || byte > 0x7e)
        return (size_t)snprintf(out, 5, "\\x%02x", byte);

    size_t length = 0;
    if (is_quoted && (byte == '\\' || byte == '"'))
        out[length++] = '\\';
    out[length++] = (char)byte;
    return length;
}

static char *escape(char *out, size_t capacity, struct rdzv_bytes bytes, bool is_quoted)
{
    static const char ellipsis[] = "...";
    size_t used = 0;
    size_t last_cut = 0;

    for (size_t i = 0; i < bytes.size; i++) {
        char piece[5];
        size_t length = escape_byte(piece, ((const uint8_t *)bytes.data)[i], is_quoted);

        if (used + length >= capacity) {
            memcpy(out + last_cut, ellipsis, sizeof(ellipsis));
            return out;
        }
        memcpy(out + used, piece, length);
        used += length;
        if (used + sizeof(ellipsis) <= capacity)
            last_cut = used;
    }
    out[used] = '\0';
    return out;
}

char *rdzv_escape(char *out, size_t capacity, struct rdzv_bytes bytes)
{
    return escape(out, capacity, bytes, true);
}

char *rdzv_escape_message(char *out, size_t capacity, struct rdzv_bytes bytes)
{
    return escape(out, capacity, bytes, false);
}

char *rdzv_copy_printable(char *out, size_t capacity, struct rdzv_bytes bytes)
{
    size_t length = MIN(bytes.size, capacity - 1);

    for (size_t i = 0; i < length; i++)
        out[i] = rdzv_printable(((const char *)bytes.data)[i]);
    out[length] = '\0';
    return out;
}

bool rdzv_take_prefix(struct rdzv_bytes *text, const char *prefix)
{
    size_t length = strlen(prefix);

    if (!rdzv_starts_with(*text, rdzv_mem(prefix, length)))
        return false;
    *text = rdzv_mem((const char *)text->data + length, text->size - length);
    return true;
}

/* Not isalnum(), whose answer depends on the program's locale. */
static bool is_letter_or_digit(char c)
{
    return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || (c >= '0' && c <= '9');
}

enum rdzv_status rdzv_check_job_name(struct rdzv_bytes name)
{
    const char *text = name.data;
    bool valid = name.size >= 1 && name.size <= RDZV_NAME_MAX && is_letter_or_digit(text[0]);

    for (size_t i = 1; valid && i < name.size; i++)
        valid = is_letter_or_digit(text[i]) || text[i] == '.' || text[i] == '_' || text[i] == '-';
    if (valid)
        return RDZV_OK;
    return rdzv_fail(RDZV_ERR_INVALID,
                     "bad job name \"%s\": use 1 to %d letters, digits, dots, underscores and "
                     "hyphens, beginning with a letter or a digit",
                     RDZV_ESCAPED(name), RDZV_NAME_MAX);
}

const char *rdzv_getenv(const char *name)
{
    const char *value = getenv(name);

    return value && *value ? value : NULL;
}

enum rdzv_status rdzv_parse_log_level(const char *text, enum rdzv_log_level *out)
{
    for (enum rdzv_log_level level = RDZV_LOG_ERROR; level <= RDZV_LOG_DEBUG; level++) {
        if (strcasecmp(text, level_names[level]) == 0 ||
            (level == RDZV_LOG_WARNING && strcasecmp(text, "warn") == 0)) {
            *out = level;
            return RDZV_OK;
        }
    }
    return rdzv_fail(RDZV_ERR_INVALID, "bad log level \"%s\": use error, warning, info or debug",
                     RDZV_ESCAPED(rdzv_str(text)));
}

const char *rdzv_log_level_name(enum rdzv_log_level level)
{
    return level_names[level];
}
