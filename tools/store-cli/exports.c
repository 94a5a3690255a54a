/* SPDX-License-Identifier: MIT */
/* Keeps a job's token out of files that others can read, and makes an eval fail when we do. */
#include "tools/store-cli/exports.h"

#include <sys/stat.h>
#include <unistd.h>

#include "common/error.h"

static bool is_file_open_to_others(struct stat *file)
{
    return fstat(STDOUT_FILENO, file) == 0 && S_ISREG(file->st_mode) &&
           (file->st_mode & (S_IRWXG | S_IRWXO));
}

enum rdzv_status exports_keep_private(const struct cli *cli)
{
    struct stat file;

    if (!json_object_get(json_object_get(cli->document, "env"), "RDZV_TOKEN") ||
        !is_file_open_to_others(&file))
        return RDZV_OK;
    /* Some file systems accept a mode and ignore it. */
    if (fchmod(STDOUT_FILENO, file.st_mode & S_IRWXU) == 0 && !is_file_open_to_others(&file))
        return RDZV_OK;
    return rdzv_fail(RDZV_ERR_INVALID,
                     "%s: the job's token would go into a file of mode %04o, which cannot be made "
                     "private; redirect it to a new file of your own, or into a pipe",
                     cli->command->name, (unsigned)file.st_mode & ALLPERMS);
}

/* A mistake in the command line may have hidden which command was meant. */
static bool may_be_for_eval(const struct cli *cli, char **argv)
{
    if (cli->command)
        return cli->command->prints_exports;
    for (; *argv; argv++) {
        if (strcmp(*argv, "job") == 0 || strcmp(*argv, "create") == 0 || strcmp(*argv, "env") == 0)
            return true;
    }
    return false;
}

/* An eval of empty text succeeds, even if the command that should have printed the text failed. */
void exports_fail(struct cli *cli, char **argv, int exit_status)
{
    if (!cli->json && may_be_for_eval(cli, argv) && !isatty(STDOUT_FILENO))
        rdzv_buffer_printf(&cli->text, "(exit %d)\n", exit_status);
}
