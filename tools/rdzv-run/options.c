/* SPDX-License-Identifier: MIT */
/* Reads and checks the command line. */
#include "tools/rdzv-run/options.h"

#include <getopt.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "client/environment.h"
#include "common/cidr.h"
#include "common/units.h"
#include "tools/rdzv-run/report.h"

enum {
    NODES_MAX = 65536,
    DEFAULT_GRACE_MS = 5000,
    DEFAULT_TIMEOUT_MS = 5 * 60 * 1000,
    DEFAULT_PEER_TIMEOUT_MS = 60 * 1000,
};

enum {
    FLAG_ALLOW = 256,
    FLAG_GRACE,
    FLAG_LABEL,
    FLAG_MAX_RESTARTS,
    FLAG_NODES,
    FLAG_NODE_RANK,
    FLAG_NO_RELAY,
    FLAG_SERVE,
    FLAG_TOKEN_FILE,
    FLAG_TORCH,
    FLAG_TORCH_STORE,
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
    {"no-relay", no_argument, NULL, FLAG_NO_RELAY},
    {"torch", no_argument, NULL, FLAG_TORCH},
    {"torch-store", required_argument, NULL, FLAG_TORCH_STORE},
    {"allow", required_argument, NULL, FLAG_ALLOW},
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
    "      --max-restarts K   start all ranks again after a failure, K times (0)\n"
    "      --grace DURATION   how long ranks may take to stop before SIGKILL (5s)\n"
    "      --label            begin each line of output with its rank\n"
    "  -h, --help             show this text\n"
    "      --version          show the version\n"
    "\n"
    "Where the ranks meet:\n"
    "  -e, --endpoint ADDR    the daemon to meet at (RDZV_ENDPOINT); without one,\n"
    "                         rdzv-run serves its ranks itself\n"
    "  -j, --job NAME         the job to use (RDZV_JOB); without one, a new job is\n"
    "                         created on the daemon, and destroyed afterwards\n"
    "      --token-file FILE  the credential, for us and the ranks (RDZV_TOKEN_FILE)\n"
    "      --no-relay         connect each rank to the daemon, not through rdzv-relay\n"
    "\n"
    "Several nodes, which need an endpoint and a job:\n"
    "      --nodes M          how many nodes the job has, each with an rdzv-run\n"
    "      --node-rank I      which of them this is, from 0\n"
    "      --serve            node 0 runs the daemon at the endpoint, with the\n"
    "                         token file as its key\n"
    "\n"
    "PyTorch:\n"
    "      --torch            give each attempt an empty store, and a port for it\n"
    "      --torch-store HOW  first-node: one port, on node 0 (the default);\n"
    "                         each-node: a port on each node's loopback\n"
    "      --allow CIDR       admit all users of these hosts to the port; repeatable\n"
    "\n"
    "Each rank gets RDZV_ENDPOINT, RDZV_JOB, RDZV_ATTEMPT, RDZV_RESTART_COUNT,\n"
    "RDZV_RUN_ID, RDZV_RANK, RDZV_SIZE, RANK, WORLD_SIZE, LOCAL_RANK,\n"
    "LOCAL_WORLD_SIZE, GROUP_RANK and GROUP_WORLD_SIZE; with a relay RDZV_RELAY; with\n"
    "--torch MASTER_ADDR and MASTER_PORT. Rank 0 gets standard input.\n"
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

static void set_torch_store(struct options *options, const char *text)
{
    if (strcmp(text, "first-node") != 0 && strcmp(text, "each-node") != 0)
        require(rdzv_fail(RDZV_ERR_INVALID, "\"%s\" is neither first-node nor each-node",
                          RDZV_ESCAPED(rdzv_str(text))),
                "--torch-store");
    options->torch_store = text;
}

static void add_allowed(struct options *options, const char *text)
{
    struct cidr range;

    require(cidr_parse(text, &range), "--allow");
    if (options->allowed_count == ALLOWED_MAX)
        require(rdzv_fail(RDZV_ERR_INVALID, "give at most %d ranges", ALLOWED_MAX), "--allow");
    options->allowed[options->allowed_count++] = text;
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
        options->serving = SERVE_ASKED;
        break;
    case FLAG_TORCH:
        options->torch = true;
        break;
    case FLAG_TORCH_STORE:
        set_torch_store(options, optarg);
        break;
    case FLAG_ALLOW:
        add_allowed(options, optarg);
        break;
    case FLAG_NO_RELAY:
        options->no_relay = true;
        break;
    case FLAG_MAX_RESTARTS:
        options->max_restarts = number(0, INT_MAX, "--max-restarts");
        break;
    case FLAG_GRACE:
        require(rdzv_parse_duration(optarg, &options->grace_ms), "--grace");
        break;
    case FLAG_LABEL:
        options->output.label = true;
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

json_t *options_allowed(const struct options *options)
{
    json_t *ranges = json_array();

    for (size_t i = 0; i < options->allowed_count; i++) {
        if (json_array_append_new(ranges, json_string(options->allowed[i])) != 0) {
            json_decref(ranges);
            return NULL;
        }
    }
    return ranges;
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

static bool wants_each_node(const struct options *options)
{
    return options->torch_store && strcmp(options->torch_store, "each-node") == 0;
}

static void check_torch(const struct options *options)
{
    if (options->torch_store && !options->torch)
        usage_error("--torch-store: it needs --torch");
    if (options->allowed_count && !options->torch)
        usage_error("--allow: it needs --torch");
    if (options->torch_store && options->no_relay)
        usage_error("--torch-store: with --no-relay the port is on the daemon: leave one out");
    if (options->allowed_count && options->no_relay)
        usage_error("--allow: it opens the relay's port to others: leave --no-relay out");
    if (options->allowed_count && wants_each_node(options))
        usage_error("--allow: other hosts cannot reach the ports of --torch-store each-node");
}

static void choose_relay_and_port(struct options *options)
{
    struct rdzv_address address;
    bool is_on_tcp = options->endpoint &&
                     rdzv_address_parse(options->endpoint, &address) == RDZV_OK && !address.is_unix;
    /* A daemon on this host checks the users of a port that no other host needs. */
    bool is_local =
        !is_on_tcp && !(options->torch && (options->nodes > 1 || options->allowed_count));

    options->needs_relay = !is_local && !options->no_relay;
    options->master_is_rank_0 = !wants_each_node(options) && (is_local || options->needs_relay);
    if (!options->torch)
        options->torch_port = PORT_NONE;
    else if (!options->needs_relay)
        options->torch_port = PORT_ON_DAEMON;
    else
        options->torch_port = wants_each_node(options) ? PORT_ON_EACH_NODE : PORT_ON_FIRST_NODE;
}

struct options options_parse(int argc, char **argv)
{
    struct options options = {
        .nodes = 1,
        .role = "default",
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
    check_torch(&options);
    choose_relay_and_port(&options);
    options.program = argv + optind;
    return options;
}
