/* SPDX-License-Identifier: MIT */
/* Reads and checks the command line. */
#include "tools/rdzv-run/options.h"

#include <getopt.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "client/environment.h"
#include "common/units.h"
#include "tools/rdzv-run/report.h"

enum {
    /* Far beyond any node, yet low enough that a typing mistake is no fork bomb. */
    RANKS_MAX = 16384,
    NODES_MAX = 65536,
    DEFAULT_GRACE_MS = 5000,
    DEFAULT_TIMEOUT_MS = 5 * 60 * 1000,
    DEFAULT_PEER_TIMEOUT_MS = 60 * 1000,
};

enum {
    FLAG_GRACE = 256,
    FLAG_LABEL,
    FLAG_MAX_RESTARTS,
    FLAG_NODES,
    FLAG_NODE_RANK,
    FLAG_SERVE,
    FLAG_TOKEN_FILE,
    FLAG_TORCH,
    FLAG_VERSION,
};

static const struct option flags[] = {
    {"ranks", required_argument, NULL, 'n'},
    {"endpoint", required_argument, NULL, 'e'},
    {"job", required_argument, NULL, 'j'},
    {"grace", required_argument, NULL, FLAG_GRACE},
    {"token-file", required_argument, NULL, FLAG_TOKEN_FILE},
    {"nodes", required_argument, NULL, FLAG_NODES},
    {"node-rank", required_argument, NULL, FLAG_NODE_RANK},
    {"serve", no_argument, NULL, FLAG_SERVE},
    {"torch", no_argument, NULL, FLAG_TORCH},
    {"max-restarts", required_argument, NULL, FLAG_MAX_RESTARTS},
    {"label", no_argument, NULL, FLAG_LABEL},
    {"help", no_argument, NULL, 'h'},
    {"version", no_argument, NULL, FLAG_VERSION},
    {0},
};

static const char help[] =
    "Usage: rdzv-run -n RANKS [OPTION]... [--] PROGRAM [ARGUMENT]...\n"
    "Run PROGRAM as the ranks of a job, and stop them all if one fails.\n"
    "\n"
    "  -n, --ranks N          how many ranks to start on this node\n"
    "  -e, --endpoint ADDR    the daemon to meet at (RDZV_ENDPOINT); without one,\n"
    "                         rdzv-run serves its ranks itself\n"
    "  -j, --job NAME         the job to use (RDZV_JOB); without one, a new job is\n"
    "                         created on the daemon, and destroyed afterwards\n"
    "      --token-file FILE  the credential, for us and the ranks (RDZV_TOKEN_FILE)\n"
    "      --nodes M          how many nodes the job has, each with an rdzv-run;\n"
    "                         needs an endpoint and a job\n"
    "      --node-rank I      which of them this is, from 0\n"
    "      --serve            node 0 runs the daemon at the endpoint, with the\n"
    "                         token file as its key\n"
    "      --torch            give each attempt a fresh job and a port for PyTorch\n"
    "      --max-restarts K   start all ranks again after a failure, K times (0)\n"
    "      --grace DURATION   how long ranks may take to stop before SIGKILL (5s)\n"
    "      --label            begin each line of output with its rank\n"
    "  -h, --help             show this text\n"
    "      --version          show the version\n"
    "\n"
    "Each rank gets RDZV_ENDPOINT, RDZV_JOB, RDZV_ATTEMPT, RDZV_RESTART_COUNT,\n"
    "RDZV_RUN_ID, RDZV_RANK, RDZV_SIZE, RANK, WORLD_SIZE, LOCAL_RANK,\n"
    "LOCAL_WORLD_SIZE, GROUP_RANK and GROUP_WORLD_SIZE; with --torch also MASTER_ADDR\n"
    "and MASTER_PORT. Rank 0 gets standard input.\n"
    "\n"
    "The exit status is that of the first rank to fail, or 128 plus its signal; 2 for\n"
    "bad usage; 125 if rdzv-run fails; 126 or 127 if PROGRAM cannot be run or found.\n";

static _Noreturn void print_and_exit(const char *text)
{
    exit(fputs(text, stdout) < 0 || fflush(stdout) != 0 ? EXIT_LAUNCHER : EXIT_SUCCESS);
}

static _Noreturn void usage_error(const char *problem)
{
    if (problem)
        report("%s", problem);
    fputs("Try 'rdzv-run --help'.\n", stderr);
    exit(EXIT_USAGE);
}

static void require(enum rdzv_status status, const char *source)
{
    if (status == RDZV_OK)
        return;
    report("%s: %s", source, rdzv_errmsg());
    exit(EXIT_USAGE);
}

static void set_endpoint(struct options *options, const char *text, const char *source)
{
    struct rdzv_address address;

    require(rdzv_address_parse(text, &address), source);
    options->endpoint = text;
}

static void set_job(struct options *options, const char *text, const char *source)
{
    require(rdzv_check_job_name(rdzv_str(text)), source);
    options->job = text;
}

/* An absolute path in the environment reaches our clients and the ranks', in any folder. */
static void export_token_file(const char *path)
{
    char absolute[PATH_MAX];
    struct stat file;

    if (stat(path, &file) == 0 && !S_ISREG(file.st_mode))
        usage_error("--token-file: it must be a regular file, since every rank reads it");
    if (!realpath(path, absolute) || setenv("RDZV_TOKEN_FILE", absolute, 1) != 0)
        require(rdzv_fail_errno("\"%s\"", RDZV_ESCAPED(rdzv_str(path))), "--token-file");
    unsetenv("RDZV_TOKEN");
}

static int number(int min, int max, const char *flag)
{
    int64_t value = 0;

    require(rdzv_parse_int(optarg, min, max, &value), flag);
    return (int)value;
}

static void apply_flag(struct options *options, int flag)
{
    switch (flag) {
    case 'n':
        options->ranks = number(1, RANKS_MAX, "-n");
        break;
    case 'e':
        set_endpoint(options, optarg, "--endpoint");
        break;
    case 'j':
        set_job(options, optarg, "--job");
        break;
    case FLAG_TOKEN_FILE:
        export_token_file(optarg);
        break;
    case FLAG_NODES:
        options->nodes = number(1, NODES_MAX, "--nodes");
        break;
    case FLAG_NODE_RANK:
        options->node_rank = number(0, NODES_MAX - 1, "--node-rank");
        break;
    case FLAG_SERVE:
        options->serve = true;
        break;
    case FLAG_TORCH:
        options->torch = true;
        break;
    case FLAG_MAX_RESTARTS:
        options->max_restarts = number(0, INT_MAX, "--max-restarts");
        break;
    case FLAG_GRACE:
        require(rdzv_parse_duration(optarg, &options->grace_ms), "--grace");
        break;
    case FLAG_LABEL:
        options->label = true;
        break;
    case 'h':
        print_and_exit(help);
    case FLAG_VERSION:
        print_and_exit("rdzv-run " PACKAGE_VERSION "\n");
    default:
        usage_error(NULL);
    }
}

static void read_duration(const char *name, uint64_t *out_ms)
{
    if (rdzv_getenv(name))
        require(rdzv_parse_duration(rdzv_getenv(name), out_ms), name);
}

static void apply_variables(struct options *options)
{
    if (!options->endpoint && rdzv_getenv("RDZV_ENDPOINT"))
        set_endpoint(options, rdzv_getenv("RDZV_ENDPOINT"), "RDZV_ENDPOINT");
    if (!options->job && rdzv_getenv("RDZV_JOB"))
        set_job(options, rdzv_getenv("RDZV_JOB"), "RDZV_JOB");
    options->token_file = rdzv_getenv("RDZV_TOKEN_FILE");
    read_duration("RDZV_TIMEOUT", &options->timeout_ms);
    read_duration("RDZV_PEER_TIMEOUT", &options->peer_timeout_ms);
}

char *options_job_in_token(const struct options *options, char out[RDZV_NAME_MAX + 1])
{
    struct rdzv_client_options client = RDZV_CLIENT_OPTIONS_INIT;
    struct rdzv_client_config config;

    client.endpoint = options->endpoint;

    bool is_of_a_job = rdzv_configure_client(&client, false, &config) == RDZV_OK &&
                       config.token.kind == RDZV_TOKEN_JOB;
    if (is_of_a_job)
        memcpy(out, config.token.job, sizeof(config.token.job));
    explicit_bzero(&config.token, sizeof(config.token));
    return is_of_a_job ? out : NULL;
}

static bool names_a_job(const struct options *options)
{
    return options->job || options_job_in_token(options, (char[RDZV_NAME_MAX + 1]){0});
}

static void check_nodes(struct options *options)
{
    if (options->nodes > 1 && options->node_rank < 0)
        usage_error("--nodes: say which of them this is, with --node-rank");
    if (options->node_rank >= options->nodes)
        usage_error("--node-rank: it counts from 0, and must be below --nodes");
    if (options->nodes > 1 && (!options->endpoint || !names_a_job(options)))
        usage_error(
            "--nodes: the nodes need a place to meet: give all the same --endpoint and --job");
    if (options->serve && !options->endpoint)
        usage_error("--serve: say where, with --endpoint");

    options->node_rank = MAX(options->node_rank, 0);
    options->serve &= options->node_rank == 0;
    if (options->serve && rdzv_getenv("RDZV_TOKEN"))
        usage_error(
            "--serve: RDZV_TOKEN cannot be the daemon's key: give --token-file, or unset it");
}

struct options options_parse(int argc, char **argv)
{
    struct options options = {
        .nodes = 1,
        .node_rank = -1,
        .grace_ms = DEFAULT_GRACE_MS,
        .timeout_ms = DEFAULT_TIMEOUT_MS,
        .peer_timeout_ms = DEFAULT_PEER_TIMEOUT_MS,
    };
    int flag;

    /* The plus sign leaves everything from PROGRAM on to the program. */
    while ((flag = getopt_long(argc, argv, "+n:e:j:h", flags, NULL)) != -1)
        apply_flag(&options, flag);
    if (options.ranks == 0)
        usage_error("say how many ranks to start, with -n");
    if (optind >= argc)
        usage_error("name the program to run");
    apply_variables(&options);
    check_nodes(&options);
    if (options.torch && options.job && strlen(options.job) > TORCH_JOB_NAME_MAX)
        require(rdzv_fail(RDZV_ERR_INVALID,
                          "it adds to the job's name, which may have only %d bytes",
                          TORCH_JOB_NAME_MAX),
                "--torch");
    options.program = argv + optind;
    return options;
}
