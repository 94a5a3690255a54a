/* SPDX-License-Identifier: MIT */
/*
 * The table of flags, and the parser that reads it. It takes what either getopt_long() or Python's
 * argparse would: "--flag value", "--flag=value", any prefix of one flag alone, and _ for -.
 */
#include "tools/rdzv-run/flags.h"

#include <ctype.h>
#include <stdio.h>

enum {
    VALUE = 1 << 0,    /* It takes one. */
    TORCHRUN = 1 << 1, /* Only torchrun has it, so it marks the command line as torchrun's. */
    PET = 1 << 2,      /* torchrun also reads it from the variable PET_NAME. */
};

static const struct flag {
    const char *name;
    enum setting_id id;
    unsigned traits;
    char letter;
} flags[] = {
    {"ranks", SET_RANKS, VALUE, 'n'},
    {"nodes", SET_NODES, VALUE, 0},
    {"last-call", SET_LAST_CALL, VALUE, 0},
    {"health-check", SET_HEALTH_CHECK, VALUE, 0},
    {"max-failures", SET_MAX_FAILURES, VALUE, 0},
    {"grace", SET_GRACE, VALUE, 0},
    {"hang-timeout", SET_HANG_TIMEOUT, VALUE, 0},
    {"bind", SET_BIND, VALUE, 0},
    {"label", SET_LABEL, 0, 0},
    {"endpoint", SET_ENDPOINT, VALUE, 'e'},
    {"job", SET_JOB, VALUE, 'j'},
    {"token-file", SET_TOKEN_FILE, VALUE, 0},
    {"serve", SET_SERVE, 0, 0},
    {"fresh-job", SET_FRESH_JOB, 0, 0},
    {"no-relay", SET_NO_RELAY, 0, 0},
    {"torch", SET_TORCH, 0, 0},
    {"torch-store", SET_TORCH_STORE, VALUE, 0},
    {"allow", SET_ALLOW, VALUE, 0},
    {"help", SET_HELP, 0, 'h'},
    {"help-torchrun", SET_HELP_TORCHRUN, 0, 0},
    {"version", SET_VERSION, 0, 0},

    {"node-rank", SET_NODE_RANK, VALUE | PET, 0},
    {"max-restarts", SET_MAX_RESTARTS, VALUE | PET, 0},
    {"log-dir", SET_LOG_DIR, VALUE | PET, 0},

    {"nproc-per-node", SET_RANKS, TORCHRUN | VALUE | PET, 0},
    {"nnodes", SET_NODES, TORCHRUN | VALUE | PET, 0},
    {"standalone", SET_STANDALONE, TORCHRUN | PET, 0},
    {"rdzv-backend", SET_RDZV_BACKEND, TORCHRUN | VALUE | PET, 0},
    {"rdzv-endpoint", SET_RDZV_ENDPOINT, TORCHRUN | VALUE | PET, 0},
    {"rdzv-id", SET_RDZV_ID, TORCHRUN | VALUE | PET, 0},
    {"rdzv-conf", SET_RDZV_CONF, TORCHRUN | VALUE | PET, 0},
    {"master-addr", SET_MASTER_ADDR, TORCHRUN | VALUE | PET, 0},
    {"master-port", SET_MASTER_PORT, TORCHRUN | VALUE | PET, 0},
    {"local-addr", SET_LOCAL_ADDR, TORCHRUN | VALUE | PET, 0},
    {"module", SET_MODULE, TORCHRUN | PET, 'm'},
    {"no-python", SET_NO_PYTHON, TORCHRUN | PET, 0},
    {"run-path", SET_RUN_PATH, TORCHRUN | PET, 0},
    {"role", SET_ROLE, TORCHRUN | VALUE | PET, 0},
    {"redirects", SET_REDIRECTS, TORCHRUN | VALUE | PET, 'r'},
    {"tee", SET_TEE, TORCHRUN | VALUE | PET, 't'},
    {"local-ranks-filter", SET_RANKS_FILTER, TORCHRUN | VALUE | PET, 0},
    {"log-line-prefix-template", SET_PREFIX_TEMPLATE, TORCHRUN | VALUE | PET, 0},
    {"duplicate-stdout-filters", SET_DUPLICATE_STDOUT, TORCHRUN | VALUE | PET, 0},
    {"duplicate-stderr-filters", SET_DUPLICATE_STDERR, TORCHRUN | VALUE | PET, 0},
    {"virtual-local-rank", SET_VIRTUAL_LOCAL_RANK, TORCHRUN | PET, 0},
    {"numa-binding", SET_BIND, TORCHRUN | VALUE, 0},
    {"signals-to-handle", SET_SIGNALS, TORCHRUN | VALUE | PET, 0},
    {"shutdown-timeout", SET_GRACE, TORCHRUN | VALUE | PET, 0},
    {"monitor-interval", SET_MONITOR_INTERVAL, TORCHRUN | VALUE | PET, 0},
    {"start-method", SET_START_METHOD, TORCHRUN | VALUE | PET, 0},
    {"event-log-handler", SET_EVENT_LOG_HANDLER, TORCHRUN | VALUE | PET, 0},
    {"logs-specs", SET_LOGS_SPECS, TORCHRUN | VALUE, 0},
    {"print-completion", SET_PRINT_COMPLETION, TORCHRUN | VALUE, 0},
};

static bool begins_with(const char *name, const char *typed, size_t length)
{
    for (size_t i = 0; i < length; i++) {
        if (name[i] != (typed[i] == '_' ? '-' : typed[i]))
            return false;
    }
    return length > 0;
}

static const struct flag *find_by_name(const char *typed, size_t length)
{
    const struct flag *first = NULL;
    const struct flag *other = NULL;

    for (const struct flag *flag = flags; flag < flags + ARRAY_SIZE(flags); flag++) {
        if (!begins_with(flag->name, typed, length))
            continue;
        if (flag->name[length] == '\0')
            return flag;
        if (first)
            other = flag;
        else
            first = flag;
    }
    if (other)
        usage_error("--%.*s could be --%s or --%s: write it out", (int)length, typed, first->name,
                    other->name);
    return first;
}

static const struct flag *find_by_letter(char letter)
{
    for (const struct flag *flag = flags; flag < flags + ARRAY_SIZE(flags); flag++) {
        if (flag->letter == letter)
            return flag;
    }
    return NULL;
}

static void add_allowed(struct command_line *line, const char *range)
{
    if (line->allowed_count == ALLOWED_MAX)
        reject("--allow", "give at most %d ranges", ALLOWED_MAX);
    line->allowed[line->allowed_count++] = range;
}

/* Reads the flag at @p words, with its value. Returns the word after them. */
static char **read_flag(struct command_line *line, char **words)
{
    const char *word = *words++;
    bool is_long = word[1] == '-';
    const char *end = is_long ? word + strcspn(word, "=") : word + 2;
    const struct flag *flag =
        is_long ? find_by_name(word + 2, (size_t)(end - word) - 2) : find_by_letter(word[1]);

    if (!flag)
        usage_error("unknown option \"%s\"", QUOTABLE(word));

    struct setting *setting = &line->settings[flag->id];

    *setting = (struct setting){.value = "", .is_torchruns = flag->traits & TORCHRUN};
    if (is_long)
        snprintf(setting->source, sizeof(setting->source), "--%s", flag->name);
    else
        snprintf(setting->source, sizeof(setting->source), "-%c", flag->letter);
    if (flag->traits & VALUE)
        setting->value = *end ? end + (*end == '=') : *words++;
    else if (*end)
        usage_error("%s: it takes no value", setting->source);
    if (!setting->value)
        usage_error("%s: it needs a value", setting->source);
    if (flag->id == SET_ALLOW)
        add_allowed(line, setting->value);
    line->is_torchrun |= setting->is_torchruns;
    return words;
}

static struct setting read_variable(const struct flag *flag)
{
    struct setting setting = {.is_torchruns = true, .is_variable = true};

    snprintf(setting.source, sizeof(setting.source), "PET_%s", flag->name);
    for (char *letter = setting.source; *letter; letter++)
        *letter = (char)(*letter == '-' ? '_' : toupper((unsigned char)*letter));
    setting.value = flag->traits & PET ? rdzv_getenv(setting.source) : NULL;
    return setting;
}

static bool has_variables(void)
{
    for (size_t i = 0; i < ARRAY_SIZE(flags); i++) {
        if (read_variable(&flags[i]).value)
            return true;
    }
    return false;
}

static void fill_from_variables(struct command_line *line)
{
    for (const struct flag *flag = flags; flag < flags + ARRAY_SIZE(flags); flag++) {
        struct setting setting = read_variable(flag);

        if (!setting.value || given(line, flag->id))
            continue;
        if (flag->traits & VALUE || read_number(setting.value, 0, INT32_MAX, setting.source))
            line->settings[flag->id] = setting;
    }
}

bool is_python_script(const char *name)
{
    const char *dot = strrchr(name, '.');

    return dot && strcmp(dot, ".py") == 0;
}

void command_line_read(struct command_line *line, char **words)
{
    *line = (struct command_line){0};
    while (*words && (*words)[0] == '-' && (*words)[1] && strcmp(*words, "--") != 0)
        words = read_flag(line, words);
    line->program = *words && strcmp(*words, "--") == 0 ? words + 1 : words;

    /* torchrun has no -n, so a command with it is ours even where Kubeflow has set variables. */
    if (!given(line, SET_RANKS) && line->program[0])
        line->is_torchrun |= has_variables() || is_python_script(line->program[0]);
    if (line->is_torchrun)
        fill_from_variables(line);
}

const char *given_text(const struct command_line *line, enum setting_id id)
{
    const char *value = line->settings[id].value;

    return value && *value ? value : NULL;
}
