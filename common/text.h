/* SPDX-License-Identifier: MIT */
/* Users' bytes as text that is safe in a log line, on a terminal and in JSON. */
#pragma once

#include <rdzv/rdzv.h>

#define RDZV_UTF8_BOM "\xef\xbb\xbf"

enum {
    RDZV_NAME_MAX = 128
};

/**
 * Write @p bytes as printable ASCII: a backslash or a double quote gains a backslash, and any other
 * byte outside 0x20 to 0x7e becomes \xNN. What does not fit ends in "...".
 * @param capacity At least 4.
 * @return @p out.
 */
char *rdzv_escape(char *out, size_t capacity, struct rdzv_bytes bytes);

/** Likewise, for a whole message: the quotes and the escapes that it has stay as they are. */
char *rdzv_escape_message(char *out, size_t capacity, struct rdzv_bytes bytes);

/** For text that its sender should have escaped. */
static inline char rdzv_printable(char c)
{
    return (char)(c >= ' ' && c <= '~' ? c : '?');
}

/** Copy as much of such a text as fits, and end it with a NUL. Returns @p out. */
char *rdzv_copy_printable(char *out, size_t capacity, struct rdzv_bytes bytes);

/** The capacity that any @p size bytes fit in. */
#define RDZV_ESCAPED_SIZE(size) (4 * (size) + 4)

/** A short escaped form for a message. It lives until the end of the enclosing block. */
#define RDZV_ESCAPED(bytes) rdzv_escape((char[160]){0}, 160, bytes)

static inline bool rdzv_bytes_equal(struct rdzv_bytes a, struct rdzv_bytes b)
{
    return a.size == b.size && (a.size == 0 || memcmp(a.data, b.data, a.size) == 0);
}

static inline bool rdzv_starts_with(struct rdzv_bytes bytes, struct rdzv_bytes prefix)
{
    return bytes.size >= prefix.size && rdzv_bytes_equal(rdzv_mem(bytes.data, prefix.size), prefix);
}

/** Remove @p prefix from the front of @p text, if it is there. Returns whether it was. */
bool rdzv_take_prefix(struct rdzv_bytes *text, const char *prefix);

/** Accepts 1 to RDZV_NAME_MAX letters, digits and "._-", beginning with a letter or a digit. */
enum rdzv_status rdzv_check_job_name(struct rdzv_bytes name);

/** An environment variable's value. An empty one counts as unset, and gives NULL. */
const char *rdzv_getenv(const char *name);

/** Read "error", "warning", "info" or "debug", in any letter case. */
enum rdzv_status rdzv_parse_log_level(const char *text, enum rdzv_log_level *out);

const char *rdzv_log_level_name(enum rdzv_log_level level);
