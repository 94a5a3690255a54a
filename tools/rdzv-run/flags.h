/* SPDX-License-Identifier: MIT */
/* Splits the command line into settings, whose values are still text. */
#pragma once

#include "tools/rdzv-run/options.h"
#include "tools/rdzv-run/values.h"

/* A flag of ours and its counterpart in torchrun, such as -n and --nproc-per-node, share an ID. */
enum setting_id {
    SET_ALLOW,
    SET_BIND,
    SET_DUPLICATE_STDERR,
    SET_DUPLICATE_STDOUT,
    SET_ENDPOINT,
    SET_EVENT_LOG_HANDLER,
    SET_FRESH_JOB,
    SET_GRACE,
    SET_HANG_TIMEOUT,
    SET_HEALTH_CHECK,
    SET_HELP,
    SET_HELP_TORCHRUN,
    SET_JOB,
    SET_LABEL,
    SET_LAST_CALL,
    SET_LOCAL_ADDR,
    SET_LOG_DIR,
    SET_LOGS_SPECS,
    SET_MASTER_ADDR,
    SET_MASTER_PORT,
    SET_MAX_FAILURES,
    SET_MAX_RESTARTS,
    SET_MODULE,
    SET_MONITOR_INTERVAL,
    SET_NO_PYTHON,
    SET_NO_RELAY,
    SET_NODE_RANK,
    SET_NODES,
    SET_PREFIX_TEMPLATE,
    SET_PRINT_COMPLETION,
    SET_RANKS,
    SET_RANKS_FILTER,
    SET_RDZV_BACKEND,
    SET_RDZV_CONF,
    SET_RDZV_ENDPOINT,
    SET_RDZV_ID,
    SET_REDIRECTS,
    SET_ROLE,
    SET_RUN_PATH,
    SET_SERVE,
    SET_SIGNALS,
    SET_STANDALONE,
    SET_START_METHOD,
    SET_TEE,
    SET_TOKEN_FILE,
    SET_TORCH,
    SET_TORCH_STORE,
    SET_VERSION,
    SET_VIRTUAL_LOCAL_RANK,
    SETTING_COUNT
};

struct setting {
    const char *value; /* NULL if it was not given, and "" for a flag that takes none. */
    char source[64];   /* The flag or the variable, for messages. */
    bool is_torchruns; /* It came from a flag or a variable that only torchrun has. */
    bool is_variable;
};

struct command_line {
    struct setting settings[SETTING_COUNT]; /* Of a repeated flag, the last. */
    const char *allowed[ALLOWED_MAX];       /* Every --allow. */
    size_t allowed_count;
    char **program;
    bool is_torchrun;
};

/** Exits after a mistake. In torchrun's command line, PET_ variables fill in for absent flags. */
void command_line_read(struct command_line *line, char **words);

/** NULL if it was not given. */
static inline const struct setting *given(const struct command_line *line, enum setting_id id)
{
    return line->settings[id].value ? &line->settings[id] : NULL;
}

/** The value, or NULL if it was not given or is empty, which torchrun takes for the same. */
const char *given_text(const struct command_line *line, enum setting_id id);

bool is_python_script(const char *name);
