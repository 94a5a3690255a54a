/* SPDX-License-Identifier: MIT */
/* The times that --since takes. */
#include "tools/store-cli/since.h"

#include <stdlib.h>
#include <time.h>

#include "common/util.h"
#include "tests/lib/suite.h"

/* Tuesday, 2027-03-30 10:00 in the zone below, whose summer time began on the Sunday before. */
#define NOW_MS UINT64_C(1806393600000)

static const struct {
    const char *text, *utc; /* NULL if it is refused. */
} cases[] = {
    {"now", "2027-03-30 08:00:00"},
    {"90m", "2027-03-30 06:30:00"},
    {"7d", "2027-03-23 08:00:00"},
    {"2 hours ago", "2027-03-30 06:00:00"},
    {"1 week ago", "2027-03-23 08:00:00"},
    {"2w", "2027-03-16 08:00:00"},
    {"never", "1970-01-01 00:00:00"},
    {"today", "2027-03-29 22:00:00"},
    {"Yesterday 18:00", "2027-03-29 16:00:00"},
    {"tuesday", "2027-03-29 22:00:00"},
    {"mon", "2027-03-28 22:00:00"},
    {"saturday 12:00", "2027-03-27 11:00:00"},
    {"9:15", "2027-03-30 07:15:00"},
    {"18:00:30", "2027-03-29 16:00:30"},
    {"6pm", "2027-03-29 16:00:00"},
    {"2027-01-31", "2027-01-30 23:00:00"},
    {"2027/01/31 18:00", "2027-01-31 17:00:00"},
    {"2027-01-31T18:00:05Z", "2027-01-31 18:00:05"},
    {"2027-01-31T18:00-08:00", "2027-02-01 02:00:00"},
    {"2027-01-31 18:00 UTC", "2027-01-31 18:00:00"},
    {"@86400", "1970-01-02 00:00:00"},
    {"", NULL},
    {"-1d", NULL},
    {"2027-02-30", NULL},
    {"25:00", NULL},
    {"today and then", NULL},
    {"@99999999999999999", NULL},
};

START_TEST(times_are_read_as_people_type_them)
{
    ck_assert_int_eq(setenv("TZ", "CET-1CEST,M3.5.0,M10.5.0/3", 1), 0);
    tzset();
    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        int64_t ms = 0;
        char utc[32] = "";
        struct tm fields;

        if (since_parse(cases[i].text, NOW_MS, &ms) == RDZV_OK)
            strftime(utc, sizeof(utc), "%F %T", gmtime_r(&(time_t){ms / 1000}, &fields));
        ck_assert_msg(strcmp(utc, cases[i].utc ? cases[i].utc : "") == 0, "\"%s\" gave \"%s\"",
                      cases[i].text, utc);
    }
}
END_TEST

int main(void)
{
    Suite *suite = suite_create("since");

    tcase_add_test(suite_add_case(suite, "since"), times_are_read_as_people_type_them);
    return suite_run(suite);
}
