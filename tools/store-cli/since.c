/* SPDX-License-Identifier: MIT */
/* Reads times as people type them. A day or a time without a date is the latest that has come. */
#include "tools/store-cli/since.h"

#include <stdio.h>
#include <stdlib.h>
#include <strings.h>
#include <time.h>

#include "common/error.h"
#include "common/text.h"
#include "common/units.h"

static bool take_word(const char **text, const char *word)
{
    bool is_there = strncasecmp(*text, word, strlen(word)) == 0;

    if (is_there)
        *text += strlen(word);
    return is_there;
}

/* strptime() may change fields even when it fails. */
static bool take_format(const char **text, const char *format, struct tm *when)
{
    struct tm parsed = *when;
    const char *rest = strptime(*text, format, &parsed);

    if (rest) {
        *text = rest;
        *when = parsed;
    }
    return rest != NULL;
}

/* @p when is today to begin with. */
static bool take_day(const char **text, struct tm *when)
{
    struct tm day = *when;

    if (take_word(text, "yesterday")) {
        when->tm_mday--;
    } else if (take_format(text, "%Y-%m-%d", &day) || take_format(text, "%Y/%m/%d", &day)) {
        *when = day;
        timegm(&day); /* It turns February 30 into a day in March. */
        return day.tm_mday == when->tm_mday;
    } else if (take_format(text, "%a", &day)) {
        when->tm_mday -= (when->tm_wday - day.tm_wday + 7) % 7;
    } else {
        return take_word(text, "today");
    }
    return true;
}

static bool take_time_of_day(const char **text, struct tm *when)
{
    static const char *const formats[] = {"%I:%M %p", "%I %p", "%H:%M:%S", "%H:%M"};

    for (size_t i = 0; i < ARRAY_SIZE(formats); i++) {
        if (take_format(text, formats[i], when))
            return true;
    }
    return false;
}

static time_t local_time(struct tm when)
{
    when.tm_isdst = -1;
    return mktime(&when);
}

static bool parse_calendar(const char *text, time_t now, time_t *out)
{
    struct tm when, zone = {0};
    const char *start = text;

    if (!localtime_r(&now, &when))
        return false;
    when.tm_hour = when.tm_min = when.tm_sec = 0;

    bool has_day = take_day(&text, &when);
    if (!has_day && text != start)
        return false;
    if (has_day && (text[0] == 'T' || text[0] == ' '))
        text++;

    bool has_time = take_time_of_day(&text, &when);
    bool has_zone =
        has_day && has_time && (take_word(&text, " UTC") || take_format(&text, "%z", &zone));
    if (text[0] || (!has_day && !has_time))
        return false;
    if (!has_day && local_time(when) > now)
        when.tm_mday--;
    *out = has_zone ? timegm(&when) - zone.tm_gmtoff : local_time(when);
    return true;
}

static bool parse_weeks(const char *text, uint64_t *out_ms)
{
    size_t digits = strspn(text, "0123456789");
    const char *unit = text + digits + (text[digits] == ' ');

    if (digits == 0 || digits > 4 ||
        (strcmp(unit, "w") != 0 && strcmp(unit, "week") != 0 && strcmp(unit, "weeks") != 0))
        return false;
    *out_ms = strtoull(text, NULL, 10) * 7 * 24 * 3600 * 1000;
    return true;
}

static bool parse_duration_ago(const char *text, uint64_t *out_ms)
{
    char duration[64];
    size_t length = strlen(text);

    if (length > strlen(" ago") && strcmp(text + length - strlen(" ago"), " ago") == 0)
        length -= strlen(" ago");
    if (length >= sizeof(duration))
        return false;
    snprintf(duration, sizeof(duration), "%.*s", (int)length, text);
    return rdzv_parse_duration(duration, out_ms) == RDZV_OK || parse_weeks(duration, out_ms);
}

enum rdzv_status since_parse(const char *text, uint64_t now_ms, int64_t *out_ms)
{
    uint64_t ago_ms = 0;
    int64_t seconds;
    time_t calendar;

    if (strcasecmp(text, "now") == 0 || parse_duration_ago(text, &ago_ms))
        *out_ms = (int64_t)(now_ms - MIN(ago_ms, now_ms));
    else if (text[0] == '@' && rdzv_parse_int(text + 1, 0, INT64_MAX / 1000, &seconds) == RDZV_OK)
        *out_ms = seconds * 1000;
    else if (parse_calendar(text, (time_t)(now_ms / 1000), &calendar))
        *out_ms = (int64_t)calendar * 1000;
    else
        return rdzv_fail(RDZV_ERR_INVALID,
                         "--since: \"%s\" is no time; give one such as 7d, 12h, monday, 18:00, "
                         "\"yesterday 18:00\" or \"2027-01-31 18:00\"",
                         RDZV_ESCAPED(rdzv_str(text)));
    return RDZV_OK;
}
