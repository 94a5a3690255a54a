/* SPDX-License-Identifier: MIT */
/* The table of settings, and a parser for each type. */
#include "daemon/settings.h"

#include <arpa/inet.h>
#include <fnmatch.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>

#include "common/cidr.h"
#include "common/clock.h"
#include "common/endpoint.h"
#include "common/error.h"
#include "common/memory_headroom.h"
#include "common/peer_timeout.h"
#include "common/report.h"
#include "common/text.h"
#include "common/units.h"

#define NONE "none"

/* Whether @p text is a word such as "off", which nobody means as the name of a file or a host. */
static bool means_off_or_on(const char *text)
{
    static const char *const words[] = {NONE,  "no",   "false", "off",     "null", "disabled",
                                        "yes", "true", "on",    "default", "auto"};

    for (size_t i = 0; i < ARRAY_SIZE(words); i++) {
        if (strcasecmp(text, words[i]) == 0)
            return true;
    }
    return false;
}

static enum rdzv_status parse_size(const struct setting *setting, const char *text, void *field)
{
    uint64_t size;
    enum rdzv_status status = rdzv_parse_size(text, &size);

    if (status != RDZV_OK)
        return status;
    if (size < setting->min || size > setting->max)
        return rdzv_fail(RDZV_ERR_INVALID, "%s is not from %s to %s", text, RDZV_SIZE(setting->min),
                         RDZV_SIZE(setting->max));
    *(uint64_t *)field = size;
    return RDZV_OK;
}

static enum rdzv_status parse_duration(const struct setting *setting, const char *text, void *field)
{
    uint64_t ms;
    enum rdzv_status status = rdzv_parse_duration(text, &ms);

    if (status != RDZV_OK)
        return status;
    if (ms < setting->min || ms > setting->max)
        return rdzv_fail(RDZV_ERR_INVALID, "%s is not from %s to %s", text,
                         RDZV_DURATION(setting->min), RDZV_DURATION(setting->max));
    *(uint64_t *)field = ms;
    return RDZV_OK;
}

static enum rdzv_status parse_ttl(const struct setting *setting, const char *text, void *field)
{
    if (strcasecmp(text, NONE) != 0)
        return parse_duration(setting, text, field);
    *(uint64_t *)field = 0;
    return RDZV_OK;
}

static enum rdzv_status parse_switch(const struct setting *setting, const char *text, void *field)
{
    static const char *const words[] = {"no", "yes", "false", "true", "off", "on", "0", "1"};

    (void)setting;
    for (size_t i = 0; i < ARRAY_SIZE(words); i++) {
        if (strcasecmp(text, words[i]) == 0) {
            *(bool *)field = i % 2;
            return RDZV_OK;
        }
    }
    return rdzv_fail(RDZV_ERR_INVALID, "\"%s\" is neither yes nor no",
                     RDZV_ESCAPED(rdzv_str(text)));
}

static enum rdzv_status parse_level(const struct setting *setting, const char *text, void *field)
{
    (void)setting;
    return rdzv_parse_log_level(text, field);
}

static enum rdzv_status replace_text(char **field, const char *text)
{
    char *copy = strdup(text);

    if (!copy)
        return rdzv_fail_nomem("a setting");
    free(*field);
    *field = copy;
    return RDZV_OK;
}

static enum rdzv_status parse_name(const struct setting *setting, const char *text, void *field)
{
    (void)setting;
    return *text ? replace_text(field, text) : rdzv_fail(RDZV_ERR_INVALID, "the name is empty");
}

/* Refuses ~ and $VARIABLE, which no shell expands in the configuration file or in --flag=~/path. */
static enum rdzv_status check_path(const char *path)
{
    if (path[0] != '~' && fnmatch("*$[A-Za-z_{(]*", path, 0) != 0)
        return RDZV_OK;
    return rdzv_fail(RDZV_ERR_INVALID, "\"%s\" is not expanded here: write the path in full",
                     RDZV_ESCAPED(rdzv_str(path)));
}

static enum rdzv_status parse_path(const struct setting *setting, const char *text, void *field)
{
    enum rdzv_status status = check_path(text);

    return status == RDZV_OK ? parse_name(setting, text, field) : status;
}

static enum rdzv_status parse_sync(const struct setting *setting, const char *text, void *field)
{
    static const char *const names[] = {
        [SYNC_ALWAYS] = "always", [SYNC_INTERVAL] = "interval", [SYNC_NEVER] = "never"};

    (void)setting;
    for (enum sync_policy policy = SYNC_ALWAYS; policy <= SYNC_NEVER; policy++) {
        if (strcasecmp(text, names[policy]) == 0) {
            *(enum sync_policy *)field = policy;
            return RDZV_OK;
        }
    }
    return rdzv_fail(RDZV_ERR_INVALID, "\"%s\" is none of always, interval and never",
                     RDZV_ESCAPED(rdzv_str(text)));
}

static bool is_wildcard(const char *host)
{
    struct in6_addr ipv6;

    return strcmp(host, "0.0.0.0") == 0 ||
           (inet_pton(AF_INET6, host, &ipv6) == 1 && IN6_IS_ADDR_UNSPECIFIED(&ipv6));
}

static enum rdzv_status check_advertised(const struct rdzv_endpoint *endpoint, const char *written)
{
    const char *verb = endpoint->count == 1 ? "is" : "holds";

    for (size_t i = 0; i < endpoint->count; i++) {
        const struct rdzv_address *address = &endpoint->addresses[i];
        const char *problem = address->is_unix             ? "a Unix socket"
                              : is_wildcard(address->host) ? "a wildcard"
                              : address->port == 0         ? "an address with the port 0"
                                                           : NULL;

        if (problem)
            return rdzv_fail(RDZV_ERR_INVALID,
                             "\"%s\" %s %s: give a name or an address that other machines reach",
                             RDZV_ESCAPED(rdzv_str(written)), verb, problem);
    }
    return RDZV_OK;
}

/* A lone IPv6 address needs no brackets. */
static enum rdzv_status parse_hosts(const struct setting *setting, const char *written, void *field)
{
    char bracketed[RDZV_ADDRESS_TEXT_MAX];
    const char *text = written;
    struct rdzv_endpoint endpoint;
    struct in6_addr ipv6;

    (void)setting;
    if (inet_pton(AF_INET6, written, &ipv6) == 1) {
        snprintf(bracketed, sizeof(bracketed), "[%s]", written);
        text = bracketed;
    }

    enum rdzv_status status = rdzv_endpoint_parse(text, &endpoint);
    if (status == RDZV_OK)
        status = check_advertised(&endpoint, written);
    return status == RDZV_OK ? replace_text(field, text) : status;
}

/* As for Prometheus's exporters, ":9100" is that port on every address. */
static const char *with_host(const char *text, char out[RDZV_ADDRESS_TEXT_MAX])
{
    int64_t port;

    if (text[0] != ':' || rdzv_parse_int(text + 1, 0, UINT16_MAX, &port) != RDZV_OK)
        return text;
    snprintf(out, RDZV_ADDRESS_TEXT_MAX, "0.0.0.0:%d", (int)port);
    return out;
}

static enum rdzv_status parse_tcp_address(const struct setting *setting, const char *written,
                                          void *field)
{
    const char *text = with_host(written, (char[RDZV_ADDRESS_TEXT_MAX]){0});
    struct rdzv_address address;
    enum rdzv_status status = rdzv_address_parse(text, &address);

    (void)setting;
    if (status != RDZV_OK)
        return status;
    /* Require a port, since the default port belongs to the native protocol. */
    if (address.is_unix || !rdzv_address_names_port(text))
        return rdzv_fail(RDZV_ERR_INVALID, "\"%s\" is not HOST:PORT or [IPv6]:PORT",
                         RDZV_ESCAPED(rdzv_str(text)));
    return replace_text(field, text);
}

static enum rdzv_status append_text(struct text_list *list, const char *text)
{
    char **items = realloc(list->items, (list->count + 1) * sizeof(*items));

    if (!items)
        return rdzv_fail_nomem("a setting");
    list->items = items;
    items[list->count] = NULL;

    enum rdzv_status status = replace_text(&items[list->count], text);
    list->count += status == RDZV_OK;
    return status;
}

static enum rdzv_status parse_addresses(const struct setting *setting, const char *written,
                                        void *field)
{
    const char *text = with_host(written, (char[RDZV_ADDRESS_TEXT_MAX]){0});
    struct rdzv_address address;
    enum rdzv_status status = rdzv_address_parse(text, &address);

    (void)setting;
    if (status == RDZV_OK && address.is_unix && address.host[0] != '@')
        status = check_path(address.host);
    if (status == RDZV_OK && means_off_or_on(text))
        status =
            rdzv_fail(RDZV_ERR_INVALID,
                      "the daemon needs an address: leave this out for " RDZV_DEFAULT_ENDPOINT);
    return status == RDZV_OK ? append_text(field, text) : status;
}

static enum rdzv_status parse_sources(const struct setting *setting, const char *text, void *field)
{
    struct cidr range;
    enum rdzv_status status = cidr_parse(text, &range);

    (void)setting;
    return status == RDZV_OK ? append_text(field, text) : status;
}

static enum rdzv_status parse_ports(const struct setting *setting, const char *text, void *field)
{
    const char *dash = strchr(text, '-');
    char first_text[8];
    int64_t first = 0;
    int64_t last = 0;

    (void)setting;
    snprintf(first_text, sizeof(first_text), "%.*s", (int)strcspn(text, "-"), text);
    if (strcasecmp(text, "any") != 0 &&
        (rdzv_parse_int(first_text, 1, UINT16_MAX, &first) != RDZV_OK ||
         rdzv_parse_int(dash ? dash + 1 : text, first, UINT16_MAX, &last) != RDZV_OK))
        return rdzv_fail(RDZV_ERR_INVALID,
                         "bad range of ports \"%s\": write it like 21000-21999, or any",
                         RDZV_ESCAPED(rdzv_str(text)));
    *(struct port_range *)field = (struct port_range){(uint16_t)first, (uint16_t)last};
    return RDZV_OK;
}

static const struct setting_type size_type = {"SIZE", parse_size, 0};
static const struct setting_type count_type = {"COUNT", parse_size, 0};
static const struct setting_type duration_type = {"DURATION", parse_duration, 0};
static const struct setting_type ttl_type = {"DURATION", parse_ttl, 0};
static const struct setting_type switch_type = {NULL, parse_switch, 0};
static const struct setting_type level_type = {"LEVEL", parse_level, 0};
static const struct setting_type file_type = {"FILE", parse_path, MAY_BE_NONE};
static const struct setting_type group_type = {"GROUP", parse_name, MAY_BE_NONE};
static const struct setting_type hosts_type = {"HOST", parse_hosts, MAY_BE_NONE};
static const struct setting_type tcp_address_type = {"HOST:PORT", parse_tcp_address, MAY_BE_NONE};
static const struct setting_type addresses_type = {"ADDR", parse_addresses, IS_LIST};
static const struct setting_type extra_addresses_type = {"ADDR", parse_addresses,
                                                         IS_LIST | MAY_BE_NONE};
static const struct setting_type sources_type = {"CIDR", parse_sources, IS_LIST};
static const struct setting_type ports_type = {"FIRST-LAST", parse_ports, 0};
static const struct setting_type folder_type = {"DIR", parse_path, MAY_BE_NONE};
static const struct setting_type sync_type = {"WHEN", parse_sync, 0};

#define K UINT64_C(1024)
#define M (K * K)
#define G (K * M)
#define HOUR_MS (UINT64_C(3600) * 1000)

/* clang-format off */
#define FIELD(member, is_live) \
    {offsetof(struct settings, member), sizeof(((struct settings *)0)->member), is_live}
#define LIVE(member) FIELD(member, true)   /* A reload changes it. */
#define FIXED(member) FIELD(member, false) /* It is read only at the start. */

const struct setting setting_table[] = {
    {"listen", &addresses_type, FIXED(listen), NULL, 0, 0,
     "where to listen; may be repeated (" RDZV_DEFAULT_ENDPOINT ")"},
    {"metrics-listen", &tcp_address_type, FIXED(metrics_listen), NULL, 0, 0,
     "where to serve /metrics and /health over HTTP (none)"},
    {"advertise", &hosts_type, FIXED(advertise), NULL, 0, 0,
     "the host that jobs are told to use, or several with commas (the listener's)"},
    {"key-file", &file_type, FIXED(key_file), NULL, 0, 0,
     "the cluster key, with which peers need a token or a user ID (none)"},
    {"admin-group", &group_type, FIXED(admin_group), NULL, 0, 0,
     "who besides root may do everything on Unix sockets (none)"},
    {"insecure", &switch_type, FIXED(insecure), NULL, 0, 0,
     "without a key, admit every user, and listen beyond loopback"},
    {"own-user-only", &switch_type, LIVE(own_user_only), NULL, 0, 0,
     "refuse other local users even with a key or insecure"},
    {"log-level", &level_type, LIVE(log_level), "info", 0, 0,
     "error, warning, info or debug"},

    {"peer-timeout", &duration_type, LIVE(core.peer_timeout_ms), "60s",
     RDZV_PEER_TIMEOUT_MIN_MS, RDZV_NEVER, "the silence after which a rank is lost"},
    {"resume-grace", &duration_type, LIVE(core.resume_grace_ms), "500ms", 1, RDZV_NEVER,
     "the time to come back after a rank's connection closes"},
    {"stuck-after", &duration_type, LIVE(stuck_after_ms), "30s", RDZV_LONG_CALL_MS, RDZV_NEVER,
     "the wait in a collective after which a job is diagnosed, and logged as stuck"},
    {"job-ttl", &ttl_type, LIVE(core.job_ttl_ms), NONE, 1, RDZV_NEVER,
     "how long a job lasts with no client; without it, only an empty one ends"},
    {"greeting-timeout", &duration_type, LIVE(greeting_timeout_ms), "10s", 1, HOUR_MS,
     "the time that a new connection has to introduce itself"},

    {"state-dir", &folder_type, FIXED(state_dir), NULL, 0, 0,
     "the folder for the journal, without which all is in memory only (none)"},
    {"sync", &sync_type, LIVE(sync), "always", 0, 0,
     "when to sync the journal: always, interval or never"},
    {"compact-after", &size_type, LIVE(compact_after), "64M", K, M * G,
     "the least growth after which the journal is compacted"},
    {"salvage", &switch_type, FIXED(salvage), NULL, 0, 0,
     "start from what precedes the damage in a journal"},
    {"standby", &switch_type, FIXED(standby), NULL, 0, 0,
     "share state-dir with another head node, and serve whenever that does not"},

    {"torch-listen", &extra_addresses_type, FIXED(torch_listen), NULL, 0, 0,
     "a PyTorch port for the job \"default\"; may be repeated"},
    {"torch-allow", &sources_type, LIVE(torch_allow), NULL, 0, 0,
     "who may connect to torch-listen; may be repeated (this host)"},
    {"torch-ports", &ports_type, LIVE(torch_ports), "21000-21999", 0, 0,
     "where other jobs' PyTorch ports come from, or any"},
    {"torch-port-rest", &duration_type, LIVE(torch_port_rest_ms), "5m", 0, 24 * HOUR_MS,
     "how long a freed PyTorch port stays unused"},

    {"max-key", &size_type, LIVE(core.max_key), "8K", 256, 32 * K,
     "the longest key"},
    {"max-value", &size_type, LIVE(core.max_value), "64M", 1, G,
     "the largest value or item"},
    {"max-torch-value", &size_type, LIVE(core.max_torch_value), "8M", 1, G,
     "the same on PyTorch ports"},
    {"max-message", &size_type, LIVE(core.max_message), "256M", 64 * K, 2 * G,
     "the largest request or reply"},
    {"max-request-keys", &count_type, LIVE(core.max_request_keys), "131072", 1, 16 * M,
     "the most keys in one request"},
    {"max-ranks", &count_type, LIVE(core.max_ranks), "1048576", 1, 64 * M,
     "the most ranks in a group"},
    {"max-job-memory", &size_type, LIVE(core.max_job_memory), "4G", 64 * K, M * G,
     "the memory of one job"},
    {"max-job-clients", &count_type, LIVE(core.max_job_clients), "131072", 1, 64 * M,
     "the clients of one job, PyTorch's connections included"},
    {"max-job-children", &count_type, LIVE(core.max_job_children), "64", 0, K,
     "the child jobs that one job has at a time"},
    {"max-owner-clients", &count_type, LIVE(core.max_owner_clients), "262144", 1, 64 * M,
     "the clients of one user's jobs"},
    {"max-owner-jobs", &count_type, LIVE(core.max_owner_jobs), "1024", 1, 64 * M,
     "the jobs that one user may create"},
    {"max-owner-ports", &count_type, LIVE(core.max_owner_ports), "128", 1, 64 * K,
     "one user's PyTorch ports, open or resting"},
    {"max-owner-memory", &size_type, LIVE(core.max_owner_memory), "16G", 64 * K, M * G,
     "the memory of one user's jobs"},
    {"max-memory", &size_type, LIVE(core.max_memory), NULL, M, M * G,
     "the memory of all jobs (half of what the daemon may use)"},
    {"max-history", &size_type, LIVE(core.max_history), "32M", 0, 256 * M,
     "the history that `store-cli job log` shows"},
};
/* clang-format on */

const size_t setting_count = ARRAY_SIZE(setting_table);

void settings_init(struct settings *settings)
{
    *settings = (struct settings){.core.max_memory = rdzv_memory_limit() / 2};
    /* No default allocates, and a test checks that each one parses, so this cannot fail. */
    for (size_t i = 0; i < setting_count; i++) {
        if (setting_table[i].initial)
            (void)settings_set(settings, setting_table[i].name, setting_table[i].initial);
    }
}

const struct setting *setting_find(const char *name)
{
    for (size_t i = 0; i < setting_count; i++) {
        if (strcmp(name, setting_table[i].name) == 0)
            return &setting_table[i];
    }
    rdzv_set_errmsg("unknown setting \"%s\": `rdzvd --help` lists them",
                    RDZV_ESCAPED(rdzv_str(name)));
    return NULL;
}

/* Frees and empties a list, or an optional text. */
static void clear(const struct setting *setting, void *field)
{
    if (setting->type->traits & IS_LIST) {
        struct text_list *list = field;

        for (size_t i = 0; i < list->count; i++)
            free(list->items[i]);
        free(list->items);
    } else {
        free(*(char **)field);
    }
    memset(field, 0, setting->field.size);
}

static enum rdzv_status store(const struct setting *setting, const char *text, void *field)
{
    if (!(setting->type->traits & MAY_BE_NONE) || !means_off_or_on(text))
        return setting->type->parse(setting, text, field);
    if (strcasecmp(text, NONE) != 0)
        return rdzv_fail(RDZV_ERR_INVALID, "\"%s\" would be taken for a name: write %s, or " NONE,
                         text, setting->type->placeholder);
    clear(setting, field);
    return RDZV_OK;
}

enum rdzv_status settings_set(struct settings *settings, const char *name, const char *value)
{
    const struct setting *setting = setting_find(name);

    if (!setting)
        return RDZV_ERR_INVALID;

    enum rdzv_status status = store(setting, value, settings_field(settings, setting));
    return status == RDZV_OK ? status : rdzv_fail(status, "%s: %s", name, rdzv_errmsg());
}

void settings_free(struct settings *settings)
{
    for (size_t i = 0; i < setting_count; i++) {
        if (setting_table[i].type->traits & (IS_LIST | MAY_BE_NONE))
            clear(&setting_table[i], settings_field(settings, &setting_table[i]));
    }
}
