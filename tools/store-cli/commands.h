/* SPDX-License-Identifier: MIT */
/* The table of commands, and its handlers. */
#pragma once

#include "tools/store-cli/cli.h"

/** Ends with a NULL name. */
extern const struct cli_command cli_commands[];

/* store.c */
enum rdzv_status cli_set(struct cli *cli);
enum rdzv_status cli_get(struct cli *cli);
enum rdzv_status cli_prepare_add(struct cli *cli);
enum rdzv_status cli_add(struct cli *cli);
enum rdzv_status cli_wait(struct cli *cli);
enum rdzv_status cli_check(struct cli *cli);
enum rdzv_status cli_del(struct cli *cli);
enum rdzv_status cli_append(struct cli *cli);
enum rdzv_status cli_prepare_cas(struct cli *cli);
enum rdzv_status cli_cas(struct cli *cli);
enum rdzv_status cli_push(struct cli *cli);
enum rdzv_status cli_pop(struct cli *cli);
enum rdzv_status cli_keys(struct cli *cli);
enum rdzv_status cli_prepare_barrier(struct cli *cli);
enum rdzv_status cli_barrier(struct cli *cli);

/* keygen.c */
enum rdzv_status cli_keygen(struct cli *cli);

/* locate.c */
/** Whether @p text is PID/NAME or PID/, which mean a job of one of the user's launches. */
bool cli_split_job_name(const char *text, pid_t *launch, const char **name);
/** For a command that changes a job, and so reaches a launch only by its pid. */
enum rdzv_status cli_locate_exactly(struct cli *cli);
/** Also looks for a plain name in the launches, and with no name finds the only job. */
enum rdzv_status cli_locate_anywhere(struct cli *cli);

/* show.c */
enum rdzv_status cli_job_show(struct cli *cli);

/* history.c */
enum rdzv_status cli_job_log(struct cli *cli);

/* jobs.c */
enum rdzv_status cli_status(struct cli *cli);
enum rdzv_status cli_jobs(struct cli *cli);
enum rdzv_status cli_prepare_job(struct cli *cli);
enum rdzv_status cli_prepare_job_log(struct cli *cli);
enum rdzv_status cli_prepare_jobs(struct cli *cli);
enum rdzv_status cli_job_create(struct cli *cli);
enum rdzv_status cli_job_env(struct cli *cli);
enum rdzv_status cli_job_abort(struct cli *cli);
enum rdzv_status cli_job_reset(struct cli *cli);
enum rdzv_status cli_job_destroy(struct cli *cli);
