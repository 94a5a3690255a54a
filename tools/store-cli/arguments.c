/* SPDX-License-Identifier: MIT */
/* Reads the command line, where options may stand before, between and after the other words. */
#include "tools/store-cli/arguments.h"

#include <getopt.h>
#include <stdlib.h>

#include "common/address.h"
#include "common/error.h"
#include "common/text.h"
#include "common/units.h"
#include "tools/store-cli/commands.h"

#define SEE_HELP "; see store-cli --help"

enum {
    KEY_JSON = 256,
    KEY_TOKEN_FILE,
    KEY_VERSION,
    KEY_OF_COMMAND, /* Plus an enum cli_option. */
    HELP_COLUMN = 34,
};

/* The commands' own options come first, so that an enum cli_option indexes this table. */
#define COMMAND_OPTION(option, name, argument) \
    [option] = {name, argument, NULL, KEY_OF_COMMAND + (option)}

static const struct option long_options[] = {
    COMMAND_OPTION(OPTION_WAIT, "wait", no_argument),
    COMMAND_OPTION(OPTION_ABSENT, "absent", no_argument),
    COMMAND_OPTION(OPTION_RANK, "rank", required_argument),
    COMMAND_OPTION(OPTION_SIZE, "size", required_argument),
    COMMAND_OPTION(OPTION_OWNER, "owner", required_argument),
    COMMAND_OPTION(OPTION_TTL, "ttl", required_argument),
    COMMAND_OPTION(OPTION_PEER_TIMEOUT, "peer-timeout", required_argument),
    COMMAND_OPTION(OPTION_RESUME_GRACE, "resume-grace", required_argument),
    COMMAND_OPTION(OPTION_FORCE, "force", no_argument),
    COMMAND_OPTION(OPTION_TORCH, "torch", no_argument),
    COMMAND_OPTION(OPTION_ALLOW, "allow", required_argument),
    COMMAND_OPTION(OPTION_CHILD, "child", no_argument),
    COMMAND_OPTION(OPTION_NODE, "node", no_argument),
    COMMAND_OPTION(OPTION_STACKS, "stacks", no_argument),
    COMMAND_OPTION(OPTION_ALL, "all", no_argument),
    COMMAND_OPTION(OPTION_WATCH, "watch", no_argument),
    COMMAND_OPTION(OPTION_FOLLOW, "follow", no_argument),
    COMMAND_OPTION(OPTION_SINCE, "since", required_argument),
    COMMAND_OPTION(OPTION_HOST, "host", required_argument),
    COMMAND_OPTION(OPTION_BY_HOST, "by-host", no_argument),
    [OPTION_COUNT] = {"endpoint", required_argument, NULL, 'e'},
    {"job", required_argument, NULL, 'j'},
    {"timeout", required_argument, NULL, 't'},
    {"token-file", required_argument, NULL, KEY_TOKEN_FILE},
    {"json", no_argument, NULL, KEY_JSON},
    {"help", no_argument, NULL, 'h'},
    {"version", no_argument, NULL, KEY_VERSION},
    {0},
};

static const char help_tail[] =
    "\n"
    "A missing VALUE is read from standard input. Words after -- are never options.\n"
    "As a job's NAME, PID/JOB is a job of your rdzv-run with that pid, and PID/ its current one.\n"
    "A TIME is a duration before now, such as 7d, or such as monday, 18:00 or 2027-01-31.\n"
    "Which hosts failed first this week: store-cli job log --by-host --since 7d\n"
    "\n"
    "Options, before or after the command:\n"
    "  -e, --endpoint ADDRESS  the daemon: HOST[:PORT], [IPv6]:PORT or unix:PATH; by default\n"
    "                          RDZV_ENDPOINT, " RDZV_SYSTEM_SOCKET " or " RDZV_DEFAULT_ENDPOINT "\n"
    "  -j, --job NAME          the job; by default RDZV_JOB, or \"default\"\n"
    "  -t, --timeout D         such as 500ms, 30s, 5m or never; by default RDZV_TIMEOUT, or 5m.\n"
    "                          Only with this option is an absent daemon waited for\n"
    "      --token-file FILE   a job's token or the cluster key, for TCP; by default RDZV_TOKEN,\n"
    "                          or the file RDZV_TOKEN_FILE\n"
    "      --json              print the result as one JSON object\n"
    "  -h, --help              print this text\n"
    "      --version           print the version\n"
    "\n"
    "Exit status: 0 done; 1 not found, or false; 2 usage; 3 timeout; 4 daemon unreachable, or not\n"
    "an rdzv daemon; 5 denied; 6 peer lost or job aborted; 7 refused.\n";

static void write_help(struct rdzv_buffer *out)
{
    rdzv_buffer_printf(out, "Usage: store-cli [OPTION]... COMMAND\n"
                            "Use the keys, queues and barriers of an rdzv daemon, and manage its "
                            "jobs.\n\nCommands:\n");
    for (const struct cli_command *command = cli_commands; command->name; command++) {
        size_t start = out->size;

        rdzv_buffer_printf(out, "  %s %s", command->name, command->usage);
        if (out->size - start >= HELP_COLUMN) {
            rdzv_buffer_printf(out, "\n");
            start = out->size;
        }
        rdzv_buffer_printf(out, "%*s%s\n", HELP_COLUMN - (int)(out->size - start), "",
                           command->summary);
    }
    rdzv_buffer_printf(out, "%s", help_tail);
}

static enum rdzv_status take_option(struct cli *cli, int key, const char *word)
{
    switch (key) {
    case 'e':
        cli->endpoint = optarg;
        return RDZV_OK;
    case 'j':
        cli->job = optarg;
        return RDZV_OK;
    case 't':
        cli->has_timeout = true;
        if (rdzv_parse_duration(optarg, &cli->timeout_ms) != RDZV_OK)
            return rdzv_fail(RDZV_ERR_INVALID, "--timeout: %s", rdzv_errmsg());
        return RDZV_OK;
    case KEY_TOKEN_FILE:
        cli->token_file = optarg;
        return RDZV_OK;
    case KEY_JSON:
        cli->json = true;
        return RDZV_OK;
    case 'h':
        write_help(&cli->text);
        return RDZV_OK;
    case KEY_VERSION:
        rdzv_buffer_printf(&cli->text, "store-cli %s\n", rdzv_version());
        return RDZV_OK;
    case KEY_OF_COMMAND + OPTION_ALLOW:
        cli->allowed[cli->allowed_count++] = cli->options[OPTION_ALLOW] = optarg;
        return RDZV_OK;
    case ':':
        return rdzv_fail(RDZV_ERR_INVALID, "%s needs a value" SEE_HELP,
                         RDZV_ESCAPED(rdzv_str(word)));
    case '?':
        return rdzv_fail(RDZV_ERR_INVALID,
                         "unknown option \"%s\"; write -- before a key or a value like that",
                         RDZV_ESCAPED(rdzv_str(word)));
    default:
        cli->options[key - KEY_OF_COMMAND] = optarg ? optarg : "";
        return RDZV_OK;
    }
}

/* A negative number is not an option, so that "add KEY -5" works as typed. */
static bool is_option(const char *word)
{
    return word[0] == '-' && word[1] != '\0' && (word[1] < '0' || word[1] > '9');
}

/* Separate options from arguments. Stops after --help or --version, which fill in cli->text. */
static enum rdzv_status parse_words(struct cli *cli, int argc, char **argv)
{
    enum rdzv_status status = RDZV_OK;
    bool options_ended = false;

    while (optind < argc && status == RDZV_OK && cli->text.size == 0) {
        const char *word = argv[optind];

        if (options_ended || !is_option(word)) {
            cli->args[cli->arg_count++] = rdzv_str(argv[optind++]);
        } else if (strcmp(word, "--") == 0) {
            options_ended = true;
            optind++;
        } else {
            status =
                take_option(cli, getopt_long(argc, argv, "+:e:j:t:h", long_options, NULL), word);
        }
    }
    return status;
}

/* How many of the first words spell the command's name; 0 if they do not. */
static size_t match(const struct cli *cli, const char *name)
{
    size_t length = strcspn(name, " ");

    if (!rdzv_bytes_equal(cli->args[0], rdzv_mem(name, length)))
        return 0;
    if (name[length] == '\0')
        return 1;
    if (cli->arg_count > 1 && rdzv_bytes_equal(cli->args[1], rdzv_str(name + length + 1)))
        return 2;
    return 0;
}

static enum rdzv_status find_command(struct cli *cli)
{
    if (cli->arg_count == 0)
        return rdzv_fail(RDZV_ERR_INVALID, "no command was given" SEE_HELP);

    for (const struct cli_command *command = cli_commands; command->name; command++) {
        size_t words = match(cli, command->name);

        if (words > 0) {
            cli->command = command;
            cli->arg_count -= words;
            memmove(cli->args, cli->args + words, cli->arg_count * sizeof(*cli->args));
            return RDZV_OK;
        }
    }

    bool in_two_words = rdzv_bytes_equal(cli->args[0], rdzv_str("job"));
    if (in_two_words && cli->arg_count == 1)
        return rdzv_fail(RDZV_ERR_INVALID,
                         "job needs a second word, as in \"job show NAME\"" SEE_HELP);
    return rdzv_fail(RDZV_ERR_INVALID, "unknown command \"%s%s\"" SEE_HELP,
                     in_two_words ? "job " : "", RDZV_ESCAPED(cli->args[in_two_words]));
}

static enum rdzv_status check_usage(struct cli *cli)
{
    const struct cli_command *command = cli->command;
    const char *space = command->usage[0] ? " " : "";

    for (enum cli_option option = 0; option < OPTION_COUNT; option++) {
        if (cli->options[option] && !(command->options & TAKES(option)))
            return rdzv_fail(RDZV_ERR_INVALID, "%s takes no --%s; usage: store-cli %s%s%s",
                             command->name, long_options[option].name, command->name, space,
                             command->usage);
    }
    if (cli->arg_count < command->min_args || cli->arg_count > command->max_args)
        return rdzv_fail(RDZV_ERR_INVALID, "too %s arguments; usage: store-cli %s%s%s",
                         cli->arg_count < command->min_args ? "few" : "many", command->name, space,
                         command->usage);
    return command->prepare ? command->prepare(cli) : RDZV_OK;
}

enum rdzv_status cli_parse(struct cli *cli, int argc, char **argv)
{
    cli->args = calloc((size_t)argc + 1, sizeof(*cli->args));
    cli->allowed = calloc((size_t)argc + 1, sizeof(*cli->allowed));
    if (!cli->args || !cli->allowed)
        return rdzv_fail_nomem("the arguments");

    enum rdzv_status status = parse_words(cli, argc, argv);
    if (status != RDZV_OK || cli->text.size > 0)
        return status;
    status = find_command(cli);
    return status == RDZV_OK ? check_usage(cli) : status;
}
