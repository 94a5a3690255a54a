/* SPDX-License-Identifier: MIT */
/* Parses the configuration file: INI syntax with one optional section and no continuation lines. */
#include "daemon/main/config_file.h"

#include <ctype.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <stdio.h>
#include <strings.h>
#include <unistd.h>

#include "common/error.h"
#include "common/io.h"
#include "common/text.h"

#define SECTION "rdzvd"
#define UTF8_NO_BREAK_SPACE "\xc2\xa0"
#define UTF8_CURLY_QUOTE "\xe2\x80[\x98-\x9f]" /* A pattern, for U+2018 to U+201F. */

enum {
    FILE_MAX_BYTES = 1024 * 1024,
    SETTING_MAX_BYTES = 8192, /* Of NAME=VALUE and a NUL: room for any path. */
    NAME_MAX_BYTES = 64
};

struct parser {
    unsigned line;
    char section[NAME_MAX_BYTES];
    struct overrides *overrides;
};

/* NUL at the end of the text. */
static char peek(struct rdzv_bytes text)
{
    return *(text.size > 0 ? (const char *)text.data : "");
}

static void skip(struct rdzv_bytes *text)
{
    *text = rdzv_mem((const char *)text->data + 1, text->size - 1);
}

/* A line ends in LF, CRLF or CR. */
static struct rdzv_bytes take_line(struct rdzv_bytes *rest)
{
    struct rdzv_bytes line = rdzv_mem(rest->data, 0);

    for (; rest->size > 0 && peek(*rest) != '\r' && peek(*rest) != '\n'; skip(rest))
        line.size++;
    rdzv_take_prefix(rest, "\r");
    rdzv_take_prefix(rest, "\n");
    return line;
}

/* Returns whether there were any. A no-break space, as pasted from a web page, is a blank too. */
static bool skip_blanks(struct rdzv_bytes *text)
{
    size_t size_before = text->size;

    while (rdzv_take_prefix(text, " ") || rdzv_take_prefix(text, "\t") ||
           rdzv_take_prefix(text, "\f") || rdzv_take_prefix(text, "\v") ||
           rdzv_take_prefix(text, UTF8_NO_BREAK_SPACE))
        continue;
    return text->size < size_before;
}

static bool is_quote(char c)
{
    return c == '"' || c == '\'';
}

static bool is_comment_mark(char c)
{
    return c == '#' || c == ';';
}

/*
 * Take the text up to a comment or one of @p delimiters, without the blanks around it. A comment
 * begins only after a blank. Without delimiters the text is a value, which may begin with a quote.
 */
static struct rdzv_bytes take_field(struct rdzv_bytes *line, const char *delimiters)
{
    bool after_blank = skip_blanks(line);
    const char *start = line->data, *end = start;
    bool in_quotes = !*delimiters && is_quote(peek(*line));

    while (line->size > 0 && !strchr(delimiters, peek(*line)) &&
           (in_quotes || !after_blank || !is_comment_mark(peek(*line)))) {
        if (end > start && peek(*line) == *start)
            in_quotes = false;
        skip(line);
        end = line->data;
        after_blank = skip_blanks(line);
    }
    return rdzv_mem(start, (size_t)(end - start));
}

/* Peer_Timeout is peer-timeout. */
static const struct setting *find_setting(struct rdzv_bytes written)
{
    char name[NAME_MAX_BYTES] = "";

    for (size_t i = 0; written.size > 0 && i < sizeof(name) - 1; i++, skip(&written))
        name[i] = (char)(peek(written) == '_' ? '-' : tolower((unsigned char)peek(written)));
    return setting_find(name);
}

/* Copy into a zeroed @p out. Blanks in a number count as one space, but a path keeps its own. */
static void copy_value(const struct setting *setting, struct rdzv_bytes written, char *out)
{
    bool is_number = setting->max > 0;

    for (; written.size > 0; skip(&written)) {
        if (is_number && skip_blanks(&written)) /* The value never ends in a blank. */
            *out++ = ' ';
        *out++ = peek(written);
    }
}

static enum rdzv_status add_value(struct parser *parser, const struct setting *setting, char *value)
{
    bool quoted = is_quote(value[0]);
    char *closing = quoted ? strchr(value + 1, value[0]) : NULL;

    if (value[0] == '`' || fnmatch(UTF8_CURLY_QUOTE "*", value, 0) == 0)
        return rdzv_fail(RDZV_ERR_INVALID, "%s: only \" and ' are quotes", setting->name);
    if (quoted && (!closing || closing[1]))
        return rdzv_fail(RDZV_ERR_INVALID, "%s: a quoted value must end with its closing quote",
                         setting->name);
    if (!quoted && (setting->type->traits & IS_LIST) && strpbrk(value, ", \t"))
        return rdzv_fail(RDZV_ERR_INVALID, "%s: give each value a line of its own", setting->name);
    if (quoted)
        *closing = '\0';
    if (!value[quoted])
        return rdzv_fail(RDZV_ERR_INVALID, "%s has no value: remove the line to get the default",
                         setting->name);
    return overrides_add(parser->overrides, setting, value + quoted, parser->line);
}

static enum rdzv_status parse_pair(struct parser *parser, struct rdzv_bytes line)
{
    char value[SETTING_MAX_BYTES] = "";
    struct rdzv_bytes name = take_field(&line, "=:");
    bool is_pair = rdzv_take_prefix(&line, "=") || rdzv_take_prefix(&line, ":");
    struct rdzv_bytes written = is_pair ? take_field(&line, "") : rdzv_str("");

    if (name.size + is_pair + written.size >= sizeof(value))
        return rdzv_fail(RDZV_ERR_INVALID, "a setting may take at most %zu bytes",
                         sizeof(value) - 1);
    if (!is_pair || peek(name) == '[')
        return rdzv_fail(RDZV_ERR_INVALID, "expected NAME = VALUE, or a comment after #");
    if (parser->section[0] && strcasecmp(parser->section, SECTION) != 0)
        return rdzv_fail(RDZV_ERR_INVALID, "this line is under [%s]: the only section is [%s]",
                         RDZV_ESCAPED(rdzv_str(parser->section)), SECTION);

    const struct setting *setting = find_setting(name);
    if (!setting)
        return RDZV_ERR_INVALID;

    const struct override *earlier = overrides_next(parser->overrides, setting, NULL);
    if (earlier && !(setting->type->traits & IS_LIST))
        return rdzv_fail(RDZV_ERR_INVALID, "%s is already set on line %u: remove one of the two",
                         setting->name, earlier->line);
    copy_value(setting, written, value);
    return add_value(parser, setting, value);
}

static enum rdzv_status parse_line(struct parser *parser, struct rdzv_bytes line)
{
    if (memchr(line.data, '\0', line.size))
        return rdzv_fail(RDZV_ERR_INVALID, "a NUL byte: save the file as UTF-8 text");
    skip_blanks(&line);
    if (line.size == 0 || is_comment_mark(peek(line)))
        return RDZV_OK;

    /* Whatever follows a section's closing bracket is ignored. */
    struct rdzv_bytes rest = line, header = take_field(&rest, "");
    const char *closing =
        rdzv_take_prefix(&header, "[") ? memchr(header.data, ']', header.size) : NULL;
    if (!closing)
        return parse_pair(parser, line);

    const char *name = header.data;
    snprintf(parser->section, sizeof(parser->section), "%.*s", (int)(closing - name), name);
    return RDZV_OK;
}

enum rdzv_status config_file_parse(const char *path, struct rdzv_bytes text, struct overrides *out)
{
    while (rdzv_take_prefix(&text, RDZV_UTF8_BOM) || skip_blanks(&text))
        continue;
    for (struct parser parser = {.line = 1, .overrides = out}; text.size > 0; parser.line++) {
        enum rdzv_status status = parse_line(&parser, take_line(&text));

        if (status != RDZV_OK)
            return rdzv_fail(status, "%s:%u: %s", RDZV_ESCAPED(rdzv_str(path)), parser.line,
                             rdzv_errmsg());
    }
    return RDZV_OK;
}

enum rdzv_status config_file_read(const char *path, struct overrides *out)
{
    struct rdzv_buffer text = {0};
    int fd = open(path, O_RDONLY | O_CLOEXEC | O_NOCTTY);
    enum rdzv_status status =
        fd >= 0 && rdzv_read_to_end(fd, FILE_MAX_BYTES, &text)
            ? config_file_parse(path, rdzv_mem(text.data, text.size), out)
            : rdzv_fail_errno("read the configuration %s", RDZV_ESCAPED(rdzv_str(path)));

    if (fd >= 0)
        close(fd);
    rdzv_buffer_free(&text);
    return status;
}
