/* SPDX-License-Identifier: MIT */
/* The table that dispatch, the checks of arguments and --help all read. */
#include "tools/store-cli/commands.h"

#define JOB_COMMAND .min_args = 1, .is_admin = true, .prepare = cli_prepare_job
#define EXISTING_JOB_COMMAND JOB_COMMAND, .locate = cli_locate_exactly

/* clang-format off */
const struct cli_command cli_commands[] = {
    {"set", "KEY [VALUE]", "store a value",
     .min_args = 1, .max_args = 2, .reads_value = true, .run = cli_set},
    {"get", "KEY [--wait]", "write a value",
     .min_args = 1, .max_args = 1, .options = TAKES(OPTION_WAIT), .run = cli_get},
    {"add", "KEY N", "add to a counter, and print the sum",
     .min_args = 2, .max_args = 2, .prepare = cli_prepare_add, .run = cli_add},
    {"wait", "KEY...", "wait until every key has been seen",
     .min_args = 1, .max_args = SIZE_MAX, .run = cli_wait},
    {"check", "KEY...", "exit 0 if every key is there, or else 1",
     .min_args = 1, .max_args = SIZE_MAX, .run = cli_check},
    {"del", "KEY", "remove a key",
     .min_args = 1, .max_args = 1, .run = cli_del},
    {"append", "KEY [VALUE]", "extend a value, or create it",
     .min_args = 1, .max_args = 2, .reads_value = true, .run = cli_append},
    {"cas", "KEY EXPECTED|--absent NEW", "store NEW if the key is as expected, or else exit 1",
     .min_args = 2, .max_args = 3, .options = TAKES(OPTION_ABSENT),
     .prepare = cli_prepare_cas, .run = cli_cas},
    {"push", "QUEUE [VALUE]", "add an item to a queue",
     .min_args = 1, .max_args = 2, .reads_value = true, .run = cli_push},
    {"pop", "QUEUE [--wait]", "take the oldest item, and write it",
     .min_args = 1, .max_args = 1, .options = TAKES(OPTION_WAIT), .run = cli_pop},
    {"keys", "[PREFIX]", "list keys",
     .max_args = 1, .run = cli_keys},
    {"barrier", "NAME --rank R --size N", "wait until all N ranks have arrived",
     .min_args = 1, .max_args = 1, .options = TAKES(OPTION_RANK) | TAKES(OPTION_SIZE),
     .prepare = cli_prepare_barrier, .run = cli_barrier},

    {"status", "", "describe the daemon",
     .is_admin = true, .run = cli_status},
    {"jobs", "[--all [--since TIME]] [--watch]",
     "list jobs, and with no endpoint your launches; --all adds ended jobs",
     .options = TAKES(OPTION_ALL) | TAKES(OPTION_SINCE) | TAKES(OPTION_WATCH),
     .is_admin = true, .runs_unconnected = true, .prepare = cli_prepare_jobs, .run = cli_jobs},
    {"job create", "NAME [--child] [--owner USER] [--torch] [--allow CIDR]... [--ttl D] "
                   "[--peer-timeout D] [--resume-grace D]",
     "create a job or its next child, and print its variables",
     JOB_COMMAND, .max_args = 1, .prints_exports = true, .run = cli_job_create,
     .options = TAKES(OPTION_OWNER) | TAKES(OPTION_TTL) | TAKES(OPTION_PEER_TIMEOUT) |
                TAKES(OPTION_RESUME_GRACE) | TAKES(OPTION_TORCH) | TAKES(OPTION_ALLOW) |
                TAKES(OPTION_CHILD)},
    {"job env", "NAME", "print a job's variables, for eval",
     EXISTING_JOB_COMMAND, .max_args = 1, .prints_exports = true, .run = cli_job_env},
    {"job show", "[NAME] [--stacks] [--watch]", "say why a job is stuck, or how it ended",
     .max_args = 1, .is_admin = true, .prepare = cli_prepare_job, .locate = cli_locate_anywhere,
     .options = TAKES(OPTION_STACKS) | TAKES(OPTION_WATCH), .run = cli_job_show},
    {"job log", "[NAME] [--since TIME] [--host HOST] [--follow | --by-host]",
     "print a job's history, or all; --by-host counts first failures",
     .max_args = 1, .is_admin = true, .prepare = cli_prepare_job_log, .locate = cli_locate_exactly,
     .options = TAKES(OPTION_SINCE) | TAKES(OPTION_HOST) | TAKES(OPTION_FOLLOW) |
                TAKES(OPTION_BY_HOST), .run = cli_job_log},
    {"job abort", "NAME [REASON]", "fail a job's waits, rounds and collectives",
     EXISTING_JOB_COMMAND, .max_args = 2, .run = cli_job_abort},
    {"job reset", "NAME [--force]", "empty a job; --force expels its clients",
     EXISTING_JOB_COMMAND, .max_args = 1, .options = TAKES(OPTION_FORCE), .run = cli_job_reset},
    {"job destroy", "NAME", "remove a job, and expel its clients",
     EXISTING_JOB_COMMAND, .max_args = 1, .run = cli_job_destroy},
    {"keygen", "[--node] FILE", "make a cluster key, or from one a node's credential",
     .min_args = 1, .max_args = 1, .options = TAKES(OPTION_NODE), .runs_unconnected = true,
     .run = cli_keygen},
    {0},
};
/* clang-format on */
