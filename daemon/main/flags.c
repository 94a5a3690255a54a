/* SPDX-License-Identifier: MIT */
/* Parses rdzvd's flags and prints its help. Every row of the table of settings is a flag. */
#include "daemon/main/flags.h"

#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>

#include "common/text.h"

enum {
    OPTION_HELP = 'h',
    OPTION_CONFIG = 256,
    OPTION_CHECK_CONFIG,
    OPTION_VERSION,
    OPTION_SETTING /* Plus the row in the table. */
};

static const struct option own_options[] = {
    {"config", required_argument, NULL, OPTION_CONFIG},
    {"check-config", no_argument, NULL, OPTION_CHECK_CONFIG},
    {"help", no_argument, NULL, OPTION_HELP},
    {"version", no_argument, NULL, OPTION_VERSION},
    {0},
};

static void print_flag(const char *name, const char *placeholder, const char *help,
                       const char *initial)
{
    int width = printf("  --%s %s", name, placeholder ? placeholder : "");

    printf("%*s%s", MAX(1, 32 - width), "", help);
    if (initial)
        printf(" (%s)", initial);
    printf("\n");
}

static void print_help(void)
{
    printf("Usage: rdzvd [OPTION]...\nThe rendezvous daemon. It stays in the foreground.\n\n");
    print_flag("config", "FILE", "read settings from FILE, and again on SIGHUP", NULL);
    print_flag("check-config", NULL, "check the file, the flags and the key, and exit", NULL);
    printf("  -h, --help, --version\n\n"
           "Settings, with their defaults. In the file, each is NAME = VALUE; a flag beats it.\n");
    for (size_t i = 0; i < setting_count; i++) {
        const struct setting *setting = &setting_table[i];

        print_flag(setting->name, setting->type->placeholder, setting->help, setting->initial);
    }
    printf(
        "\nAddresses are HOST[:PORT], [IPv6]:PORT, :PORT, unix:PATH or unix:@NAME.\n"
        "Durations are like 500ms, 30s, 5m, 1h30m, 1d or never; sizes like 512, 4K, 64M or 1G.\n");
}

static struct option *make_options(void)
{
    struct option *options = calloc(setting_count + ARRAY_SIZE(own_options), sizeof(*options));

    if (!options)
        return NULL;
    for (size_t i = 0; i < setting_count; i++) {
        int argument = setting_table[i].type->placeholder ? required_argument : optional_argument;

        options[i] =
            (struct option){setting_table[i].name, argument, NULL, OPTION_SETTING + (int)i};
    }
    memcpy(options + setting_count, own_options, sizeof(own_options));
    return options;
}

static int take_flag(struct config *config, int option)
{
    if (option >= OPTION_SETTING) {
        const struct setting *setting = &setting_table[option - OPTION_SETTING];

        if (overrides_add(&config->flags, setting, optarg ? optarg : "yes", 0) == RDZV_OK)
            return KEEP_GOING;
        fprintf(stderr, "rdzvd: --%s\n", rdzv_errmsg());
        return EXIT_USAGE;
    }
    switch (option) {
    case OPTION_CONFIG:
        if (config->path) {
            fprintf(stderr, "rdzvd: --config may be given only once\n");
            return EXIT_USAGE;
        }
        config->path = optarg;
        return KEEP_GOING;
    case OPTION_CHECK_CONFIG:
        config->check_only = true;
        return KEEP_GOING;
    case OPTION_HELP:
        print_help();
        return EXIT_SUCCESS;
    case OPTION_VERSION:
        printf("rdzvd %s\n", PACKAGE_VERSION);
        return EXIT_SUCCESS;
    default:
        fprintf(stderr, "Try 'rdzvd --help'.\n");
        return EXIT_USAGE;
    }
}

int flags_parse(int argc, char **argv, struct config *config)
{
    struct option *options = make_options();
    int result = KEEP_GOING;
    int option;

    if (!options) {
        fprintf(stderr, "rdzvd: out of memory\n");
        return EXIT_FAILURE;
    }
    while (result == KEEP_GOING && (option = getopt_long(argc, argv, "h", options, NULL)) != -1)
        result = take_flag(config, option);
    free(options);
    if (result == KEEP_GOING && optind < argc) {
        fprintf(stderr, "rdzvd: unexpected argument \"%s\". Try 'rdzvd --help'.\n",
                RDZV_ESCAPED(rdzv_str(argv[optind])));
        return EXIT_USAGE;
    }
    return result;
}
