/* SPDX-License-Identifier: MIT */
/*
 * Reads the configuration with inih, which gets one tidied line at a time. Left to itself, it cuts
 * a long line in two, joins an indented line to the one before, and keeps a trailing # comment.
 */
#include "daemon/main/config_file.h"

#include <ctype.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <ini.h>
#include <strings.h>
#include <unistd.h>

#include "common/error.h"
#include "common/io.h"
#include "common/text.h"

#define SECTION "rdzvd"
#define UTF8_BOM "\xef\xbb\xbf"
#define UTF8_NO_BREAK_SPACE "\xc2\xa0"
#define UTF8_CURLY_QUOTE "\xe2\x80[\x98-\x9f]" /* A pattern, for U+2018 to U+201F. */

enum {
    FILE_MAX_BYTES = 1024 * 1024,
    SETTING_MAX_BYTES = 8192, /* Of a line without its comment: room for any path. */
    NAME_MAX_BYTES = 64
};

struct parser {
    struct rdzv_bytes rest;
    unsigned line;
    enum rdzv_status status;
    struct overrides *overrides;
};

static void skip(struct rdzv_bytes *text, size_t size)
{
    *text = rdzv_mem((const char *)text->data + size, text->size - size);
}

/* A line ends in LF, CRLF or CR. */
static struct rdzv_bytes take_line(struct rdzv_bytes *rest)
{
    const char *start = rest->data;
    size_t size = 0;

    while (size < rest->size && start[size] != '\n' && start[size] != '\r')
        size++;
    skip(rest, size);
    skip(rest, rdzv_starts_with(*rest, rdzv_str("\r\n")) ? 2 : MIN(rest->size, 1));
    return rdzv_mem(start, size);
}

static char first_of(struct rdzv_bytes text)
{
    return *(const char *)text.data;
}

static bool is_blank(char c)
{
    return c == ' ' || c == '\t';
}

static bool is_quote(char c)
{
    return c == '"' || c == '\'';
}

/* A no-break space, as pasted from a web page, is a blank too. Returns whether there were any. */
static bool skip_blanks(struct rdzv_bytes *line)
{
    size_t size_before = line->size;

    for (;;) {
        if (line->size > 0 && is_blank(first_of(*line)))
            skip(line, 1);
        else if (rdzv_starts_with(*line, rdzv_str(UTF8_NO_BREAK_SPACE)))
            skip(line, strlen(UTF8_NO_BREAK_SPACE));
        else
            return line->size < size_before;
    }
}

/* A comment begins with # or ; where a word would. */
static bool is_comment(struct rdzv_bytes text)
{
    return text.size > 0 && (first_of(text) == '#' || first_of(text) == ';');
}

/* Take what precedes a comment or any of @p delimiters, and leave out the blanks around it. */
static struct rdzv_bytes take_part(struct rdzv_bytes *line, const char *delimiters)
{
    bool after_blank = skip_blanks(line);
    const char *start = line->data, *end = start;
    int quote = line->size > 0 && is_quote(first_of(*line)) ? first_of(*line) : '\0';

    while (line->size > 0 && (quote || !(strchr(delimiters, first_of(*line)) ||
                                         (after_blank && is_comment(*line))))) {
        if (end > start && first_of(*line) == quote)
            quote = '\0';
        skip(line, 1);
        end = line->data;
        after_blank = skip_blanks(line);
    }
    return rdzv_mem(start, (size_t)(end - start));
}

/* Copy @p line without its comment, or the blanks around its name and its value. */
static enum rdzv_status tidy(struct rdzv_bytes line, char *out, size_t capacity)
{
    struct rdzv_bytes name = is_comment(line) ? rdzv_str("") : take_part(&line, "=:");
    struct rdzv_bytes value = rdzv_str("");
    bool is_pair = line.size > 0 && !is_comment(line);

    if (is_pair) {
        skip(&line, 1);
        value = take_part(&line, "");
    }
    if (name.size + is_pair + value.size >= capacity)
        return rdzv_fail(RDZV_ERR_INVALID, "a setting may take at most %zu bytes", capacity - 1);
    snprintf(out, capacity, "%.*s%s%.*s", (int)name.size, (const char *)name.data,
             is_pair ? "=" : "", (int)value.size, (const char *)value.data);
    return RDZV_OK;
}

/* inih's reader. Ending the file at the first error keeps that error's message and line. */
static char *next_line(char *out, int capacity, void *context)
{
    struct parser *parser = context;

    if (parser->status != RDZV_OK || parser->rest.size == 0)
        return NULL;
    parser->line++;

    struct rdzv_bytes line = take_line(&parser->rest);
    if (memchr(line.data, '\0', line.size))
        parser->status = rdzv_fail(RDZV_ERR_INVALID, "a NUL byte: save the file as UTF-8 text");
    else
        parser->status = tidy(line, out, (size_t)capacity);
    return parser->status == RDZV_OK ? out : NULL;
}

/* Peer_Timeout is peer-timeout. */
static const struct setting *find_setting(const char *written)
{
    char name[NAME_MAX_BYTES] = "";

    for (size_t i = 0; written[i] && i < sizeof(name) - 1; i++)
        name[i] = (char)(written[i] == '_' ? '-' : tolower((unsigned char)written[i]));
    return setting_find(name);
}

static enum rdzv_status unquote(const struct setting *setting, const char *written,
                                char out[SETTING_MAX_BYTES])
{
    size_t size = strlen(written);
    bool quoted = is_quote(written[0]);

    if (written[0] == '`' || fnmatch(UTF8_CURLY_QUOTE "*", written, 0) == 0)
        return rdzv_fail(RDZV_ERR_INVALID, "%s: only \" and ' are quotes", setting->name);
    if (quoted && strchr(written + 1, written[0]) != written + size - 1)
        return rdzv_fail(RDZV_ERR_INVALID, "%s: a quoted value must end with its closing quote",
                         setting->name);
    if (!quoted && (setting->type->traits & IS_LIST) && strpbrk(written, ", \t"))
        return rdzv_fail(RDZV_ERR_INVALID, "%s: give each value a line of its own", setting->name);
    snprintf(out, SETTING_MAX_BYTES, "%.*s", (int)(quoted ? size - 2 : size), written + quoted);
    if (!out[0])
        return rdzv_fail(RDZV_ERR_INVALID, "%s has no value: remove the line to get the default",
                         setting->name);
    return RDZV_OK;
}

static enum rdzv_status add_pair(struct parser *parser, const char *section, const char *name,
                                 const char *written)
{
    char value[SETTING_MAX_BYTES];

    if (section[0] && strcasecmp(section, SECTION) != 0)
        return rdzv_fail(RDZV_ERR_INVALID, "this line is under [%s]: the only section is [%s]",
                         RDZV_ESCAPED(rdzv_str(section)), SECTION);

    const struct setting *setting = find_setting(name);
    if (!setting)
        return RDZV_ERR_INVALID;

    const struct override *earlier = overrides_next(parser->overrides, setting, NULL);
    if (earlier && !(setting->type->traits & IS_LIST))
        return rdzv_fail(RDZV_ERR_INVALID, "%s is already set on line %u: remove one of the two",
                         setting->name, earlier->line);

    enum rdzv_status status = unquote(setting, written, value);
    return status == RDZV_OK ? overrides_add(parser->overrides, setting, value, parser->line)
                             : status;
}

static int on_pair(void *context, const char *section, const char *name, const char *value)
{
    struct parser *parser = context;

    parser->status = add_pair(parser, section, name, value);
    return true;
}

enum rdzv_status config_file_parse(const char *path, struct rdzv_bytes text, struct overrides *out)
{
    struct parser parser = {.rest = text, .overrides = out};

    if (rdzv_starts_with(text, rdzv_str(UTF8_BOM)))
        skip(&parser.rest, strlen(UTF8_BOM));
#if HAVE_DECL_INI_MAX_LINE
    /* Debian's inih takes its options at run time. Elsewhere they are fixed when it is built. */
    ini_max_line = SETTING_MAX_BYTES;
    ini_allow_inline_comments = false;
#endif

    int malformed_line = ini_parse_stream(next_line, &parser, on_pair, &parser);
    if (malformed_line < 0)
        return rdzv_fail_nomem("the configuration");
    if (malformed_line > 0)
        return rdzv_fail(RDZV_ERR_INVALID, "%s:%d: expected NAME = VALUE, or a comment after #",
                         RDZV_ESCAPED(rdzv_str(path)), malformed_line);
    if (parser.status != RDZV_OK)
        return rdzv_fail(parser.status, "%s:%u: %s", RDZV_ESCAPED(rdzv_str(path)), parser.line,
                         rdzv_errmsg());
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
