/* SPDX-License-Identifier: MIT */
/*
 * Works out the configuration of a client and of a join. An option overrides a variable, and a
 * variable overrides the default. An empty variable counts as unset.
 */
#include "client/environment.h"

#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "client/attempt.h"
#include "common/options.h"
#include "common/peer_timeout.h"
#include "common/units.h"

enum {
    DEFAULT_TIMEOUT_MS = 5 * 60 * 1000
};

static enum rdzv_status prefix_error(const char *variable_name, enum rdzv_status status)
{
    return status == RDZV_OK ? status : rdzv_fail(status, "%s: %s", variable_name, rdzv_errmsg());
}

/* A duration of 0 leaves the default in *out. */
static enum rdzv_status take_duration(const char *field, int64_t given, uint64_t *out)
{
    if (given < RDZV_FOREVER)
        return rdzv_fail(RDZV_ERR_INVALID, "%s is %lld: it must be positive, 0 or RDZV_FOREVER",
                         field, (long long)given);
    if (given != 0)
        *out = (uint64_t)given; /* RDZV_FOREVER converts to RDZV_NEVER. */
    return RDZV_OK;
}

static enum rdzv_status choose_duration(const char *field, int64_t given, const char *name,
                                        uint64_t *out)
{
    const char *text = rdzv_getenv(name);

    if (given != 0 || !text)
        return take_duration(field, given, out);

    enum rdzv_status status = rdzv_parse_duration(text, out);
    if (status == RDZV_OK && *out == 0)
        status = rdzv_fail(RDZV_ERR_INVALID, "it must be at least 1ms, or \"never\"");
    return prefix_error(name, status);
}

static enum rdzv_status choose_endpoint(const char *given, struct rdzv_client_config *out)
{
    const char *text = given ? given : rdzv_getenv("RDZV_ENDPOINT");

    if (!text)
        return rdzv_fail(RDZV_ERR_INVALID, "no daemon is named: set RDZV_ENDPOINT to its address, "
                                           "or start the program with rdzv-run");

    enum rdzv_status status = rdzv_endpoint_parse(text, &out->daemons);
    for (size_t i = 0; status == RDZV_OK && i < out->daemons.count; i++) {
        if (!out->daemons.addresses[i].is_unix && out->daemons.addresses[i].port == 0)
            status = rdzv_fail(RDZV_ERR_INVALID,
                               "bad address \"%s\": give the port that the daemon logged, not 0",
                               RDZV_ESCAPED(rdzv_str(text)));
    }
    if (status == RDZV_OK)
        rdzv_escape(
            out->endpoint, sizeof(out->endpoint),
            rdzv_str(rdzv_endpoint_format((char[RDZV_ENDPOINT_TEXT_MAX]){0}, &out->daemons)));
    return given ? status : prefix_error("RDZV_ENDPOINT", status);
}

static enum rdzv_status choose_relay(const char *given, struct rdzv_address *out)
{
    const char *text = given ? given : rdzv_getenv("RDZV_RELAY");

    if (!text || !text[0])
        return RDZV_OK;

    enum rdzv_status status = rdzv_address_parse(text, out);
    if (status == RDZV_OK && !out->is_unix)
        status = rdzv_fail(RDZV_ERR_INVALID, "bad address \"%s\": a relay's is unix:PATH",
                           RDZV_ESCAPED(rdzv_str(text)));
    return prefix_error(given ? "relay" : "RDZV_RELAY", status);
}

static enum rdzv_status choose_job(const char *given, struct rdzv_client_config *out)
{
    const char *fallback = out->token.kind == RDZV_TOKEN_JOB ? out->token.job : "default";
    const char *named = given ? given : rdzv_getenv("RDZV_JOB");
    const char *job = named ? named : fallback;
    enum rdzv_status status = rdzv_check_job_name(rdzv_str(job));

    snprintf(out->job, sizeof(out->job), "%s", job);
    return given ? status : prefix_error("RDZV_JOB", status);
}

static enum rdzv_status choose_token(const struct rdzv_client_options *options,
                                     struct rdzv_token *out)
{
    const char *text = rdzv_getenv("RDZV_TOKEN");
    const char *path = rdzv_getenv("RDZV_TOKEN_FILE");

    if (options->token)
        return prefix_error("token", rdzv_token_parse(rdzv_str(options->token), out));
    if (options->token_file)
        return rdzv_token_read(options->token_file, out);
    if (text)
        return prefix_error("RDZV_TOKEN", rdzv_token_parse(rdzv_str(text), out));
    return path ? prefix_error("RDZV_TOKEN_FILE", rdzv_token_read(path, out)) : RDZV_OK;
}

static void log_to_stderr(void *context, enum rdzv_log_level level, const char *line)
{
    (void)context;
    fprintf(stderr, "rdzv[%d]: %s: %s\n", (int)getpid(), rdzv_log_level_name(level), line);
}

static enum rdzv_status choose_log(const struct rdzv_client_options *options,
                                   struct rdzv_client_config *out)
{
    const char *level = rdzv_getenv("RDZV_LOG");

    out->log = options->log;
    out->log_context = options->log_context;
    out->log_level = RDZV_LOG_DEBUG;
    if (options->log || !level)
        return RDZV_OK;
    out->log = log_to_stderr;
    return prefix_error("RDZV_LOG", rdzv_parse_log_level(level, &out->log_level));
}

enum rdzv_status rdzv_configure_client(const struct rdzv_client_options *given, bool enters_job,
                                       struct rdzv_client_config *out)
{
    struct rdzv_client_options options;

    *out = (struct rdzv_client_config){.timeout_ms = DEFAULT_TIMEOUT_MS};
    if (gethostname(out->host, sizeof(out->host) - 1) < 0)
        return rdzv_fail_errno("read the host name");

    enum rdzv_status status =
        rdzv_copy_options(&options, sizeof(options), given, "rdzv_client_options");
    if (status == RDZV_OK)
        status = choose_endpoint(options.endpoint, out);
    if (status == RDZV_OK && !rdzv_endpoint_is_unix(&out->daemons))
        status = choose_token(&options, &out->token);
    if (status == RDZV_OK)
        status = choose_relay(options.relay, &out->relay);
    if (status == RDZV_OK && enters_job)
        status = choose_job(options.job, out);
    if (status == RDZV_OK)
        status =
            choose_duration("timeout_ms", options.timeout_ms, "RDZV_TIMEOUT", &out->timeout_ms);
    if (status == RDZV_OK)
        status = choose_duration("peer_timeout_ms", options.peer_timeout_ms, "RDZV_PEER_TIMEOUT",
                                 &out->peer_timeout_ms);
    if (status == RDZV_OK)
        status = prefix_error(options.peer_timeout_ms ? "peer_timeout_ms" : "RDZV_PEER_TIMEOUT",
                              rdzv_check_peer_timeout(out->peer_timeout_ms));
    if (status == RDZV_OK)
        status = choose_log(&options, out);
    return status;
}

static enum rdzv_status choose_rank(const struct rdzv_group_options *options,
                                    struct rdzv_join_config *out)
{
    if (options->group_size == 0 && options->rank != 0)
        return rdzv_fail(RDZV_ERR_INVALID, "rank is %d but group_size is 0: set both, or neither",
                         options->rank);
    if (options->group_size == 0) {
        enum rdzv_status status = rdzv_choose_launcher(&out->launchers, &out->chosen);

        if (status == RDZV_OK) {
            out->join.rank = out->chosen->rank;
            out->join.size = (uint32_t)out->chosen->size;
        }
        return status;
    }
    if (options->group_size < 0 || options->rank < RDZV_ANY_RANK ||
        options->rank >= options->group_size)
        return rdzv_fail(RDZV_ERR_INVALID, "there is no rank %d in a group of %d", options->rank,
                         options->group_size);
    out->join.rank = options->rank;
    out->join.size = (uint32_t)options->group_size;
    return RDZV_OK;
}

/*
 * Ranks of a node pass descriptors over abstract Unix sockets, so they must share a kernel and a
 * network namespace. Cloned machines and containers often share only a host name. Without /proc,
 * the host name has to do.
 */
const char *rdzv_default_node(const char *host, char out[RDZV_LABEL_MAX + 1])
{
    FILE *file = fopen("/proc/sys/kernel/random/boot_id", "re");
    char boot_id[37] = "";
    struct stat network;

    if (file) {
        if (!fgets(boot_id, sizeof(boot_id), file))
            boot_id[0] = '\0';
        fclose(file);
    }
    if (stat("/proc/thread-self/ns/net", &network) < 0)
        network.st_ino = 0;
    snprintf(out, RDZV_LABEL_MAX + 1, "%.128s/%s/%llu", host, boot_id,
             (unsigned long long)network.st_ino);
    return out;
}

static enum rdzv_status take_label(const char *what, const char *text, struct rdzv_bytes *out)
{
    *out = rdzv_str(text);
    if (out->size > RDZV_LABEL_MAX)
        return rdzv_fail(RDZV_ERR_INVALID, "the %s \"%s\" is longer than %d bytes", what,
                         RDZV_ESCAPED(*out), RDZV_LABEL_MAX);
    return RDZV_OK;
}

static enum rdzv_status choose_labels(const struct rdzv_group_options *options, const char *host,
                                      struct rdzv_join_config *out)
{
    const char *name = options->name ? options->name : "world";
    const char *attempt = options->attempt ? options->attempt
                                           : rdzv_default_attempt(&out->launchers, out->join.size,
                                                                  host, out->attempt);
    const char *node = options->node ? options->node : rdzv_getenv("RDZV_NODE");

    enum rdzv_status status = take_label("group name", name, &out->join.name);
    if (status == RDZV_OK)
        status = take_label("attempt tag", attempt, &out->join.attempt);
    if (status == RDZV_OK)
        status = take_label("node name", node ? node : rdzv_default_node(host, out->node),
                            &out->join.node);
    return status;
}

enum rdzv_status rdzv_configure_join(const struct rdzv_group_options *given, const char *host,
                                     struct rdzv_join_config *out)
{
    struct rdzv_group_options options;
    struct rdzv_join *join = &out->join;

    *out = (struct rdzv_join_config){0};
    rdzv_find_launchers(&out->launchers);

    enum rdzv_status status =
        rdzv_copy_options(&options, sizeof(options), given, "rdzv_group_options");
    if (status == RDZV_OK)
        status = choose_rank(&options, out);
    if (status == RDZV_OK)
        status = choose_labels(&options, host, out);
    if (status == RDZV_OK)
        status = take_duration("peer_timeout_ms", options.peer_timeout_ms, &join->peer_timeout_ms);
    if (status == RDZV_OK)
        status = prefix_error("peer_timeout_ms", rdzv_check_peer_timeout(join->peer_timeout_ms));
    if (status == RDZV_OK)
        status = take_duration("resume_grace_ms", options.resume_grace_ms, &join->resume_grace_ms);
    out->timeout_ms = options.timeout_ms;
    return status;
}

/* Skips variables that agree with the chosen ones, such as the second pair that rdzv-run sets. */
static const struct rdzv_launcher *first_overridden(const struct rdzv_join_config *config)
{
    for (size_t i = 0; i < config->launchers.count; i++) {
        const struct rdzv_launcher *other = &config->launchers.list[i];

        if (other->rank != config->chosen->rank || other->size != config->chosen->size)
            return other;
    }
    return NULL;
}

enum rdzv_status rdzv_explain_join(const struct rdzv_join_config *config, enum rdzv_status status)
{
    const struct rdzv_launcher *chosen = config->chosen;

    if (status == RDZV_OK)
        return status;
    if (chosen) {
        const struct rdzv_launcher *other = first_overridden(config);

        rdzv_reword("%s; this is rank %d of %d by %s and %s", rdzv_errmsg(), chosen->rank,
                    chosen->size, chosen->rank_name, chosen->size_name);
        if (other)
            rdzv_reword("%s, which override %s and %s", rdzv_errmsg(), other->rank_name,
                        other->size_name);
    }
    if (config->join.attempt.size > 0)
        rdzv_reword("%s; its attempt tag is \"%s\"", rdzv_errmsg(),
                    RDZV_ESCAPED(config->join.attempt));
    return status;
}
