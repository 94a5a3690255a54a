/* SPDX-License-Identifier: MIT */
/* Turns the command line's settings into options, and checks that they go together. */
#include "tools/rdzv-run/options.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "client/environment.h"
#include "common/cidr.h"
#include "common/clock.h"
#include "common/report.h"
#include "common/units.h"
#include "tools/rdzv-run/help.h"
#include "tools/rdzv-run/options_parts.h"
#include "tools/rdzv-run/report.h"

enum {
    DEFAULT_GRACE_MS = 5000,
    TORCH_GRACE_MS = 30 * 1000,
    DEFAULT_LAST_CALL_MS = 30 * 1000,
    DEFAULT_TIMEOUT_MS = 5 * 60 * 1000,
    DEFAULT_PEER_TIMEOUT_MS = 60 * 1000,
};

static _Noreturn void print_and_exit(const char *text)
{
    exit(fputs(text, stdout) < 0 || fflush(stdout) != 0 ? EXIT_LAUNCHER : EXIT_SUCCESS);
}

static void answer_questions(const struct command_line *line)
{
    if (given(line, SET_HELP))
        print_and_exit(help_text);
    if (given(line, SET_HELP_TORCHRUN))
        print_and_exit(help_torchrun_text);
    if (given(line, SET_VERSION))
        print_and_exit("rdzv-run " PACKAGE_VERSION "\n");
}

static void read_ranks(struct options *options, const struct command_line *line)
{
    static const char *const units[] = {
        [RANKS_PER_GPU] = "gpu", [RANKS_PER_CPU] = "cpu", [RANKS_AUTO] = "auto"};
    const struct setting *ranks = given(line, SET_RANKS);
    int64_t count = 1;

    if (!ranks && !line->is_torchrun)
        usage_error("say how many ranks to start, with -n");
    for (enum rank_unit unit = RANKS_PER_GPU; ranks && unit < ARRAY_SIZE(units); unit++) {
        if (strcmp(ranks->value, units[unit]) == 0) {
            options->rank_unit = unit;
            return;
        }
    }
    if (ranks && rdzv_parse_int(ranks->value, 1, RANKS_MAX, &count) != RDZV_OK)
        reject(ranks->source, "%s: give such a number, or gpu, cpu or auto", rdzv_errmsg());
    options->ranks = (int)count;
}

static enum binding read_binding(const struct setting *bind)
{
    static const char *const ours[] = {
        [BIND_NONE] = "none", [BIND_CORE] = "core", [BIND_NUMA] = "numa", NULL};
    static const char *const torchruns[] = {"node", "socket", "exclusive", "core-complex", NULL};
    static const enum binding meanings[] = {BIND_NUMA, BIND_SOCKET, BIND_EXCLUSIVE,
                                            BIND_CORE_COMPLEX};

    if (!bind)
        return BIND_NONE;
    if (bind->is_torchruns)
        return meanings[read_choice(bind->value, torchruns, bind->source)];
    return (enum binding)read_choice(bind->value, ours, bind->source);
}

/* A flag's setting, or else that of the variable @p name, which may have no value either. */
static struct setting flag_or_variable(const struct setting *flag, const char *name)
{
    struct setting variable = {.value = rdzv_getenv(name)};

    snprintf(variable.source, sizeof(variable.source), "%s", name);
    return flag ? *flag : variable;
}

static uint64_t duration_or(struct setting setting, uint64_t ms)
{
    if (setting.value)
        require(rdzv_parse_duration(setting.value, &ms), setting.source);
    return ms;
}

static void read_durations(struct options *options, const struct command_line *line)
{
    if (options->torch)
        options->grace_ms =
            duration_or(flag_or_variable(given(line, SET_GRACE), "TORCH_ELASTIC_SHUTDOWN_TIMEOUT"),
                        TORCH_GRACE_MS);
    else
        options->grace_ms = duration_or(line->settings[SET_GRACE], DEFAULT_GRACE_MS);
    options->hang_timeout_ms = duration_or(line->settings[SET_HANG_TIMEOUT], RDZV_NEVER);
    if (options->hang_timeout_ms < RDZV_LONG_CALL_MS)
        reject("--hang-timeout", "%s is too short: give at least %s, or never",
               RDZV_DURATION(options->hang_timeout_ms), RDZV_DURATION(RDZV_LONG_CALL_MS));
    options->last_call_ms = duration_or(line->settings[SET_LAST_CALL], DEFAULT_LAST_CALL_MS);
    options->timeout_ms = duration_or(flag_or_variable(NULL, "RDZV_TIMEOUT"), DEFAULT_TIMEOUT_MS);
    options->peer_timeout_ms =
        duration_or(flag_or_variable(NULL, "RDZV_PEER_TIMEOUT"), DEFAULT_PEER_TIMEOUT_MS);
}

static int read_count(const struct setting *count)
{
    return count ? read_number(count->value, 0, INT_MAX, count->source) : 0;
}

/* An absolute path in the environment reaches our clients and the ranks', in any folder. */
static void export_token_file(const char *path)
{
    char absolute[PATH_MAX];
    struct stat file;

    if (stat(path, &file) == 0 && !S_ISREG(file.st_mode))
        usage_error("--token-file: it must be a regular file, since every rank reads it");
    if (!realpath(path, absolute) || setenv("RDZV_TOKEN_FILE", absolute, 1) != 0)
        require(rdzv_fail_errno("\"%s\"", QUOTABLE(path)), "--token-file");
    unsetenv("RDZV_TOKEN");
}

static void read_daemon(struct options *options, const struct command_line *line)
{
    struct setting endpoint = flag_or_variable(given(line, SET_ENDPOINT), "RDZV_ENDPOINT");
    struct setting job = flag_or_variable(given(line, SET_JOB), "RDZV_JOB");
    struct rdzv_endpoint daemons = {0};

    if (endpoint.value)
        require(rdzv_endpoint_parse(endpoint.value, &daemons), endpoint.source);
    if (daemons.count > 1 && given(line, SET_SERVE))
        reject(endpoint.source, "with --serve it is one node's address, and not a list");
    if (job.value)
        require(rdzv_check_job_name(rdzv_str(job.value)), job.source);
    if (given(line, SET_TOKEN_FILE))
        export_token_file(given(line, SET_TOKEN_FILE)->value);
    options->endpoint = endpoint.value;
    options->job = job.value;
    options->token_file = rdzv_getenv("RDZV_TOKEN_FILE");
    options->serving = given(line, SET_SERVE) ? SERVE_ASKED : SERVE_NONE;
    options->no_relay = given(line, SET_NO_RELAY);
    options->fresh_job = options->torch || given(line, SET_FRESH_JOB);
}

static void read_torch_port(struct options *options, const struct command_line *line)
{
    static const char *const places[] = {"first-node", "each-node", NULL};
    const struct setting *store = given(line, SET_TORCH_STORE);
    struct cidr range;

    if (store)
        options->torch_store = places[read_choice(store->value, places, store->source)];
    for (size_t i = 0; i < line->allowed_count; i++) {
        require(cidr_parse(line->allowed[i], &range), "--allow");
        options->allowed[options->allowed_count++] = line->allowed[i];
    }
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

/* Launchers meet in a job. On a daemon of their own, any name will do. */
static void choose_job(struct options *options)
{
    if (!options_have_peers(options) || !options->endpoint || names_a_job(options))
        return;
    if (options->serving == SERVE_NONE && options->run_id &&
        rdzv_check_job_name(rdzv_str(options->run_id)) == RDZV_OK)
        options->job = options->run_id;
    else if (options->serving != SERVE_NONE || options->is_torchrun)
        options->job = "default";
    options->fresh_job |= options->job != NULL;
}

static void check_nodes(struct options *options)
{
    if (options->serving == SERVE_ASKED && options->is_elastic)
        usage_error("--serve: a job of MIN:MAX nodes must outlive any one of them: run rdzvd on a "
                    "host that stays, and give it as --endpoint");
    if (options->serving == SERVE_ASKED && !options->endpoint)
        usage_error("--serve: say where, with --endpoint");
    if (options_have_peers(options) && (!options->endpoint || !names_a_job(options)))
        usage_error("--nodes: the nodes need a place to meet: give all the same --endpoint and "
                    "--job, or --serve and one node's address as --endpoint");

    if (options->serving != SERVE_NONE && options->node_rank == 0 && rdzv_getenv("RDZV_TOKEN"))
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
    if (options->master_port && (options->no_relay || wants_each_node(options)))
        usage_error("--master-port: only node 0's relay can choose its port: leave out this flag, "
                    "or %s",
                    options->no_relay ? "--no-relay" : "--torch-store each-node");
}

static void choose_relay_and_port(struct options *options)
{
    struct rdzv_endpoint daemons;
    bool is_on_tcp = options->endpoint &&
                     rdzv_endpoint_parse(options->endpoint, &daemons) == RDZV_OK &&
                     !rdzv_endpoint_is_unix(&daemons);
    bool is_port_special =
        options_have_peers(options) || options->allowed_count || options->master_port;
    /* A daemon on this host checks the users of a port, of any number, that no other host needs. */
    bool is_local = !is_on_tcp && !(options->torch && is_port_special);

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
    /* Static, since it owns the array of the ranks' command until the process ends. */
    static struct options options;
    struct command_line line;

    command_line_read(&line, argc > 0 ? argv + 1 : argv);
    answer_questions(&line);
    options = (struct options){
        .is_torchrun = line.is_torchrun,
        .torch = line.is_torchrun || given(&line, SET_TORCH),
        .role = "default",
        .signal_names = "SIGTERM,SIGINT,SIGHUP,SIGQUIT",
    };
    sigemptyset(&options.stop_signals);

    enum backend backend = options_read_backend(&line);

    read_ranks(&options, &line);
    options.binding = read_binding(given(&line, SET_BIND));
    options.health_check = given_text(&line, SET_HEALTH_CHECK);
    options.max_restarts = read_count(given(&line, SET_MAX_RESTARTS));
    options.max_failures = read_count(given(&line, SET_MAX_FAILURES));
    read_durations(&options, &line);
    read_daemon(&options, &line);
    read_torch_port(&options, &line);
    options_read_nodes(&options, &line, backend);
    options_read_output(&options.output, &line);
    if (line.is_torchrun)
        options_read_torchrun(&options, &line, backend);
    if (!line.program[0])
        usage_error("name the program to run");

    choose_job(&options);
    check_nodes(&options);
    check_torch(&options);
    choose_relay_and_port(&options);
    options.program = options_read_program(&line, options.torch);
    return options;
}
