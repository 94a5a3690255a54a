/* SPDX-License-Identifier: MIT */
/* Every value that the daemon prints, or that its manual shows, is one that it accepts. */
#include <stdlib.h>

#include "common/clock.h"
#include "common/units.h"
#include "daemon/main/config_file.h"
#include "tests/integration/service/fixture.h"
#include "tests/lib/random.h"

/* Sets it through a line of the configuration file, which exercises more code than a flag. */
static void set(struct settings *settings, const struct setting *setting, const char *value)
{
    struct overrides overrides = {0};
    const char *line = formatted("%s = %s\n", setting->name, value);

    assert_ok(config_file_parse("test.conf", rdzv_str(line), &overrides));
    assert_ok(overrides_apply(&overrides, NULL, settings));
    overrides_free(&overrides);
}

static void assert_is_the_default(const struct setting *setting, const char *value)
{
    struct settings written, defaults;

    settings_init(&defaults);
    written = defaults;
    set(&written, setting, value);
    /* The default of listen applies only if no socket is inherited, so its list starts empty. */
    if (strcmp(setting->name, "listen") != 0)
        ck_assert_msg(memcmp(settings_field(&written, setting), settings_field(&defaults, setting),
                             setting->field.size) == 0,
                      "%s = %s is not the default", setting->name, value);
    settings_free(&written);
}

/* Several words, such as "this host", describe a default and are no value. */
static bool check_if_a_value(const struct setting *setting, const char *text, size_t size)
{
    const char *value = formatted("%.*s", (int)size, text);

    if (strchr(value, ' '))
        return false;
    assert_is_the_default(setting, value);
    return true;
}

START_TEST(each_default_in_the_manual_is_accepted_and_is_the_default)
{
    char *manual = read_file(source_path("docs/daemon.md"), NULL);
    size_t checked = 0;

    for (const struct setting *each = setting_table; each < setting_table + setting_count; each++) {
        const char *row = formatted("\n| `%s` | ", each->name), *cell = strstr(manual, row);

        ck_assert_msg(cell, "the manual has no row for %s", each->name);
        cell += strlen(row);
        cell += *cell == '`';
        size_t size = strcspn(cell, "`|");
        checked += check_if_a_value(each, cell, size - (cell[size] == '|'));
    }
    ck_assert_uint_gt(checked, setting_count * 3 / 4);
    free(manual);
}
END_TEST

START_TEST(each_default_in_the_help_is_accepted_and_is_the_default)
{
    struct process *help = process_run(ARGS(RDZVD, "--help"), NULL);
    size_t checked = 0;

    for (const struct setting *each = setting_table; each < setting_table + setting_count; each++) {
        const char *line = process_wait_line(help, formatted("  --%s ", each->name));
        const char *open = strrchr(line, '(');

        if (open)
            checked += check_if_a_value(each, open + 1, strcspn(open + 1, ")"));
    }
    ck_assert_uint_gt(checked, setting_count * 3 / 4);
    process_free(help);
}
END_TEST

START_TEST(each_line_that_the_sample_comments_out_is_the_default)
{
    char *sample = read_file(source_path("systemd/rdzvd.conf"), NULL);
    size_t checked = 0;

    for (const struct setting *each = setting_table; each < setting_table + setting_count; each++) {
        const char *start = formatted("\n#%s = ", each->name), *value = strstr(sample, start);

        if (value)
            value += strlen(start), checked += check_if_a_value(each, value, strcspn(value, "\n"));
    }
    ck_assert_uint_gt(checked, 0);
    free(sample);
}
END_TEST

static const char *printed(const struct setting *setting, uint64_t number)
{
    bool is_duration = strcmp(setting->type->placeholder, "DURATION") == 0;

    return formatted("%s", is_duration ? RDZV_DURATION(number) : RDZV_SIZE(number));
}

static void assert_reads_back(const struct setting *setting, uint64_t number)
{
    struct settings settings = {0};
    const char *text = printed(setting, number);

    set(&settings, setting, text);
    ck_assert_str_eq(printed(setting, *(uint64_t *)settings_field(&settings, setting)), text);
}

START_TEST(any_number_in_a_settings_range_reads_back_as_it_is_printed)
{
    uint64_t state = random_seed();

    for (const struct setting *each = setting_table; each < setting_table + setting_count; each++) {
        if (each->max == 0)
            continue;
        assert_reads_back(each, each->min);
        assert_reads_back(each, each->max);
        for (int i = 0; i < 20; i++) {
            uint64_t span = MIN(each->max - each->min, INT64_MAX / 2) >> random_below(&state, 56);

            assert_reads_back(each, each->min + random_below(&state, span + 1));
        }
    }
}
END_TEST

START_TEST(the_durations_that_job_show_prints_create_the_same_job)
{
    struct daemon daemon = daemon_start(NULL);
    const struct process_options options = {.env = ARGS(daemon.variable)};
    struct process *create = process_run(ARGS(STORE_CLI, "job", "create", "a", "--ttl", "1d2h",
                                              "--peer-timeout", "1m30s", "--resume-grace", "2.5s"),
                                         &options);
    struct process *show = process_run(ARGS(STORE_CLI, "job", "show", "a"), &options);

    assert_exits(create, 0);
    assert_contains(show->out, "ttl 1d2h, peer-timeout 1m30s, resume-grace 2.5s");
    process_free(create);
    process_free(show);
    daemon_stop(&daemon);
}
END_TEST

void add_round_trip_tests(TCase *tcase)
{
    tcase_add_test(tcase, each_default_in_the_manual_is_accepted_and_is_the_default);
    tcase_add_test(tcase, each_default_in_the_help_is_accepted_and_is_the_default);
    tcase_add_test(tcase, each_line_that_the_sample_comments_out_is_the_default);
    tcase_add_test(tcase, any_number_in_a_settings_range_reads_back_as_it_is_printed);
    tcase_add_test(tcase, the_durations_that_job_show_prints_create_the_same_job);
}
