/* SPDX-License-Identifier: MIT */
/* Gives the flags that only torchrun has their meaning here, or refuses them. */
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>

#include "common/address.h"
#include "tools/rdzv-run/options_parts.h"

/* torchrun's defaults. */
enum {
    STATIC_PORT = 29500,
    C10D_PORT = 29400,
    STATIC_TIMEOUT_MS = 900 * 1000,
    C10D_TIMEOUT_MS = 600 * 1000,
    KEEP_ALIVE_INTERVAL_S = 5,
    KEEP_ALIVE_ATTEMPTS = 3,
};

enum backend options_read_backend(const struct command_line *line)
{
    const struct setting *backend = given(line, SET_RDZV_BACKEND);

    if (given(line, SET_STANDALONE))
        return BACKEND_C10D;
    if (!backend || strcmp(backend->value, "static") == 0)
        return BACKEND_STATIC;
    if (strcmp(backend->value, "c10d") != 0 && strcmp(backend->value, "rdzv") != 0)
        reject(backend->source,
               "rdzv-run cannot meet through \"%s\": give c10d, with one of the nodes as "
               "--rdzv-endpoint, or with an rdzvd as --endpoint",
               QUOTABLE(backend->value));
    return BACKEND_C10D;
}

static void refuse_what_needs_python(const struct command_line *line)
{
    const struct setting *handler = given(line, SET_EVENT_LOG_HANDLER);
    const char *file_timer = rdzv_getenv("TORCHELASTIC_ENABLE_FILE_TIMER");

    if (given(line, SET_LOGS_SPECS) && strcmp(given(line, SET_LOGS_SPECS)->value, "default") != 0)
        reject("--logs-specs", "rdzv-run loads no Python plug-in: use --log-dir, --redirects and "
                               "--tee");
    if (given(line, SET_PRINT_COMPLETION))
        reject("--print-completion", "rdzv-run has no completion script: see --help-torchrun");
    if (handler && strcmp(handler->value, "null") != 0)
        reject(handler->source,
               "rdzv-run has no events for \"%s\": leave it out, and read the "
               "outcomes in the daemon's log",
               QUOTABLE(handler->value));
    /* Ranks would wait for ever to open a pipe that nobody reads. */
    if (file_timer && strcmp(file_timer, "1") == 0)
        reject("TORCHELASTIC_ENABLE_FILE_TIMER",
               "rdzv-run has no watchdog for the ranks' timers: unset it");
}

/* Ranks are always new processes, and their end is noticed at once. */
static void check_what_has_no_effect(const struct command_line *line)
{
    const struct setting *method = given(line, SET_START_METHOD);
    const struct setting *interval = given(line, SET_MONITOR_INTERVAL);
    char *end;

    if (method)
        read_choice(method->value, (const char *[]){"spawn", "fork", "forkserver", NULL},
                    method->source);
    if (interval && (!(strtod(interval->value, &end) > 0) || *end))
        reject(interval->source, "\"%s\" is not a number of seconds above 0",
               QUOTABLE(interval->value));
}

static int read_signal(const char *name, const char *source)
{
    static const struct {
        const char *name;
        int number;
    } signals[] = {
        {"SIGTERM", SIGTERM}, {"SIGINT", SIGINT},   {"SIGHUP", SIGHUP},   {"SIGQUIT", SIGQUIT},
        {"SIGUSR1", SIGUSR1}, {"SIGUSR2", SIGUSR2}, {"SIGALRM", SIGALRM}, {"SIGXCPU", SIGXCPU},
        {"SIGURG", SIGURG},   {"SIGPWR", SIGPWR},
    };
    const char *names[ARRAY_SIZE(signals) + 1] = {0};

    for (size_t i = 0; i < ARRAY_SIZE(signals); i++)
        names[i] = signals[i].name;
    return signals[read_choice(name, names, source)].number;
}

static void read_signals(struct options *options, const struct command_line *line)
{
    const char *rest = given_text(line, SET_SIGNALS);
    const char *source = line->settings[SET_SIGNALS].source;
    char name[ITEM_MAX];

    if (rest)
        options->signal_names = rest;
    while (next_item(&rest, name, source))
        sigaddset(&options->stop_signals, read_signal(name, source));
}

static enum host_choice read_is_host(const char *text, const char *source)
{
    static const char *const yes[] = {"1", "true", "t", "yes", "y"};
    static const char *const no[] = {"0", "false", "f", "no", "n"};

    for (size_t i = 0; i < ARRAY_SIZE(yes); i++) {
        if (strcasecmp(text, yes[i]) == 0)
            return HOST_YES;
        if (strcasecmp(text, no[i]) == 0)
            return HOST_NO;
    }
    reject(source, "is_host: \"%s\" is neither true nor false", QUOTABLE(text));
}

enum conf_key {
    CONF_TIMEOUT,
    CONF_JOIN,
    CONF_LAST_CALL,
    CONF_INTERVAL,
    CONF_ATTEMPTS,
    /* These three bound steps of c10d's protocol that ours does not have. */
    CONF_READ,
    CONF_CLOSE,
    CONF_HEARTBEAT,
    CONF_IS_HOST,
    CONF_STORE_TYPE,
    CONF_USE_LIBUV, /* It chooses between two servers of PyTorch's. */
    CONF_KEYS
};

static const char *const conf_keys[CONF_KEYS + 1] = {
    [CONF_TIMEOUT] = "timeout",
    [CONF_JOIN] = "join_timeout",
    [CONF_LAST_CALL] = "last_call_timeout",
    [CONF_INTERVAL] = "keep_alive_interval",
    [CONF_ATTEMPTS] = "keep_alive_max_attempt",
    [CONF_READ] = "read_timeout",
    [CONF_CLOSE] = "close_timeout",
    [CONF_HEARTBEAT] = "heartbeat_timeout",
    [CONF_IS_HOST] = "is_host",
    [CONF_STORE_TYPE] = "store_type",
    [CONF_USE_LIBUV] = "use_libuv",
};

/* @p numbers has 0 for a key that was not given. */
static void apply_conf(struct options *options, const struct command_line *line,
                       const uint64_t numbers[CONF_KEYS])
{
    uint64_t join = numbers[CONF_JOIN] ? numbers[CONF_JOIN] : numbers[CONF_TIMEOUT];
    uint64_t interval = numbers[CONF_INTERVAL] ? numbers[CONF_INTERVAL] : KEEP_ALIVE_INTERVAL_S;
    uint64_t attempts = numbers[CONF_ATTEMPTS] ? numbers[CONF_ATTEMPTS] : KEEP_ALIVE_ATTEMPTS;

    if (join)
        options->timeout_ms = join * 1000;
    if (numbers[CONF_LAST_CALL] && !given(line, SET_LAST_CALL))
        options->last_call_ms = numbers[CONF_LAST_CALL] * 1000;
    if (numbers[CONF_INTERVAL] || numbers[CONF_ATTEMPTS])
        options->peer_timeout_ms = MIN(interval * attempts, INT32_MAX) * 1000;
}

static void read_conf(struct options *options, const struct command_line *line)
{
    const char *rest = given_text(line, SET_RDZV_CONF);
    const char *source = line->settings[SET_RDZV_CONF].source;
    uint64_t numbers[CONF_KEYS] = {0};
    char name[ITEM_MAX];

    while (next_item(&rest, name, source)) {
        const char *value = split_item(name, '=');

        if (!value)
            reject(source, "\"%s\" is not KEY=VALUE", QUOTABLE(name));

        int key = read_choice(name, conf_keys, source);

        if (key == CONF_IS_HOST)
            options->is_host = read_is_host(value, source);
        else if (key < CONF_IS_HOST)
            numbers[key] = (uint64_t)read_number(value, 1, INT32_MAX, source);
        else if (key == CONF_STORE_TYPE && strcasecmp(value, "tcp") != 0)
            reject(source, "store_type: the nodes meet over TCP alone: leave it out, and give "
                           "one of them as --rdzv-endpoint");
    }
    apply_conf(options, line, numbers);
}

/* Makes the endpoint from HOST, HOST:PORT or an IPv6 address, which may lack its brackets. */
static void set_endpoint(struct options *options, const char *text, int port, const char *source)
{
    static char endpoint[RDZV_HOST_MAX + sizeof("[]:65535")];
    const char *colon = strrchr(text, ':');
    struct rdzv_address address;
    int length;

    if (colon && text[0] != '[' && colon != strchr(text, ':'))
        length = snprintf(endpoint, sizeof(endpoint), "[%s]:%d", text, port);
    else if (!colon || strchr(colon, ']'))
        length = snprintf(endpoint, sizeof(endpoint), "%s:%d", text, port);
    else
        length = snprintf(endpoint, sizeof(endpoint), "%s", text);
    if (length >= (int)sizeof(endpoint))
        reject(source, "\"%s\" is too long", QUOTABLE(text));
    require(rdzv_address_parse(endpoint, &address), source);
    if (!address.is_unix && address.port == 0)
        reject(source, "other nodes cannot find a port that is chosen at random: give one above 0");
    options->endpoint = endpoint;
}

/* With our own --nodes, an address that was forgotten is a mistake and does not mean loopback. */
static bool counts_as_torchrun(const struct command_line *line)
{
    const struct setting *nodes = given(line, SET_NODES);

    return nodes && nodes->is_torchruns && strcmp(nodes->value, "auto") != 0;
}

static void read_addresses(struct options *options, const struct command_line *line,
                           enum backend backend)
{
    const struct setting *port_setting = given(line, SET_MASTER_PORT);
    const char *endpoint = given_text(line, SET_RDZV_ENDPOINT);
    const char *master = given_text(line, SET_MASTER_ADDR);
    int port = port_setting ? read_number(port_setting->value, 0, UINT16_MAX, port_setting->source)
                            : STATIC_PORT;

    if (!options->endpoint && endpoint && strchr(endpoint, ','))
        reject(line->settings[SET_RDZV_ENDPOINT].source,
               "it is one node's address: give a daemon and its standby as --endpoint");
    if (options->endpoint || !options_have_peers(options)) {
        /* In any other case torchrun ignores the flag, so two launches may well share its value. */
        if (port_setting && backend == BACKEND_STATIC && !endpoint)
            options->master_port = (uint16_t)port;
        return;
    }
    if (endpoint)
        set_endpoint(options, endpoint, C10D_PORT, line->settings[SET_RDZV_ENDPOINT].source);
    else if (master)
        set_endpoint(options, master, port, line->settings[SET_MASTER_ADDR].source);
    else if (counts_as_torchrun(line))
        set_endpoint(options, "127.0.0.1", port, "--master-port");
    else
        usage_error("--nodes: the nodes need a place to meet: give all the same --rdzv-endpoint, "
                    "which is one of them, or --endpoint, which is an rdzvd");
    if (options->serving == SERVE_NONE)
        options->serving = SERVE_IMPLIED;
}

/* torchrun makes up an ID only for one node that was told of no place to meet. */
static void read_run_id(struct options *options, const struct command_line *line,
                        enum backend backend)
{
    if (given(line, SET_STANDALONE))
        return;
    options->run_id = given_text(line, SET_RDZV_ID);
    options->is_unnamed_run = !given(line, SET_RDZV_ID) &&
                              (options->nodes > 1 || backend != BACKEND_STATIC ||
                               given(line, SET_MASTER_PORT) || given_text(line, SET_RDZV_ENDPOINT));
}

void options_read_torchrun(struct options *options, const struct command_line *line,
                           enum backend backend)
{
    refuse_what_needs_python(line);
    check_what_has_no_effect(line);
    if (!rdzv_getenv("RDZV_TIMEOUT"))
        options->timeout_ms = backend == BACKEND_STATIC ? STATIC_TIMEOUT_MS : C10D_TIMEOUT_MS;
    read_conf(options, line);
    read_addresses(options, line, backend);
    read_run_id(options, line, backend);
    read_signals(options, line);
    if (given(line, SET_ROLE))
        options->role = given(line, SET_ROLE)->value;
    options->local_addr = given_text(line, SET_LOCAL_ADDR);
    options->virtual_local_rank = given(line, SET_VIRTUAL_LOCAL_RANK);
}
